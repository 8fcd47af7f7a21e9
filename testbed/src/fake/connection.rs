//! The server's end of an open watch.

use super::{Chunks, Request};
use bytes::Bytes;
use futures::{StreamExt, channel::mpsc, future::pending};
use serde_json::{Value, json};
use std::{
    collections::VecDeque,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

/// An open watch, to inflict faults on.
#[derive(Debug)]
pub struct Connection {
    /// The request that opened it.
    pub request: Request,
    /// Events that the server has sent, and that have yet to arrive.
    in_flight: VecDeque<Bytes>,
    is_held: bool,
    is_silent: Arc<AtomicBool>,
    client: mpsc::UnboundedSender<io::Result<Bytes>>,
}

impl Connection {
    /// The response ends when the request's timeout says so, unless it has gone silent.
    pub(super) fn open(request: Request) -> (Self, Chunks) {
        let ((client, chunks), is_silent) = (mpsc::unbounded(), Arc::<AtomicBool>::default());
        let lifetime = Duration::from_secs(request.parameter("timeoutSeconds").parse().unwrap_or(290));
        let (expiry, has_gone_silent) = (tokio::time::sleep(lifetime), Arc::clone(&is_silent));
        let end = async move {
            expiry.await;
            if has_gone_silent.load(Relaxed) {
                pending::<()>().await;
            }
        };
        let connection = Self { request, in_flight: VecDeque::new(), is_held: false, is_silent, client };
        (connection, chunks.take_until(end).boxed())
    }

    pub(super) fn is_open(&self) -> bool {
        !self.client.is_closed()
    }

    /// Whether it has [gone silent](Self::go_silent).
    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Relaxed)
    }

    /// Sends an event, with its fields in the real server's order.
    pub fn send(&mut self, kind: &str, object: &Value) {
        let object = self.request.view(object);
        self.send_text(format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"));
    }

    /// Sends any text.
    pub fn send_text(&mut self, text: String) {
        self.in_flight.push_back(text.into());
        if !self.is_held {
            self.deliver(usize::MAX);
        }
    }

    /// Sends an error event, and closes the watch.
    pub fn fail(&mut self, code: u16) {
        self.send("ERROR", &status(code));
        self.deliver(usize::MAX);
        self.close();
    }

    /// Keeps events in flight until they are delivered, or for `false` delivers them all from now on.
    pub fn hold(&mut self, is_held: bool) {
        self.is_held = is_held;
        self.deliver(if is_held { 0 } else { usize::MAX });
    }

    /// Lets up to `events` of those in flight arrive.
    pub fn deliver(&mut self, events: usize) {
        for event in self.in_flight.drain(..events.min(self.in_flight.len())) {
            if !self.is_silent.load(Relaxed) {
                self.client.unbounded_send(Ok(event)).ok();
            }
        }
    }

    /// Sends the last event in flight twice.
    pub fn repeat(&mut self) {
        self.in_flight.extend(self.in_flight.back().cloned());
    }

    /// From now on nothing arrives, not even the end.
    pub fn go_silent(&mut self) {
        self.is_silent.store(true, Relaxed);
    }

    /// Ends the response in good order. Events in flight are lost.
    pub fn close(&mut self) {
        if !self.is_silent() {
            self.client.close_channel();
        }
    }

    /// Resets the connection. Events in flight are lost.
    pub fn reset(&mut self) {
        if !self.is_silent() {
            self.client.unbounded_send(Err(io::ErrorKind::ConnectionReset.into())).ok();
        }
        self.close();
    }
}

pub(super) fn status(code: u16) -> Value {
    json!({ "kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "a fake fault", "code": code })
}
