//! The server's end of an open watch.

use super::{
    failure::Failure,
    request::Request,
    selection::Selection,
    storage::{Change, Storage},
};
use bytes::Bytes;
use futures::{StreamExt, channel::mpsc, future::pending, stream::BoxStream};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

/// The least after which a real server ends a watch that has no timeout of its own.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(30 * 60);

pub(crate) type Chunks = BoxStream<'static, io::Result<Bytes>>;

/// An open watch, to inflict faults on. [`Cluster::each_watch`](crate::Cluster::each_watch) has them.
#[derive(derive_more::Debug)]
#[debug("Connection({request})")]
pub struct Connection {
    request: Request,
    pub(crate) selection: Selection,
    /// It gets no change up to this revision.
    resumes_at: u64,
    /// Events that the server has sent, and that have yet to arrive.
    in_flight: VecDeque<Bytes>,
    is_held: bool,
    is_silent: Arc<AtomicBool>,
    client: mpsc::UnboundedSender<io::Result<Bytes>>,
}

impl Connection {
    /// The response ends when the request's timeout says so, unless it has gone silent.
    fn new(request: &Request, selection: Selection, resumes_at: u64) -> Result<(Self, Chunks), Failure> {
        let ((client, chunks), is_silent) = (mpsc::unbounded(), Arc::<AtomicBool>::default());
        let timeout = request.number("timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let expiry = tokio::time::sleep(timeout.map_or(DEFAULT_LIFETIME, Duration::from_secs));
        let has_gone_silent = Arc::clone(&is_silent);
        let end = async move {
            expiry.await;
            if has_gone_silent.load(Relaxed) {
                pending::<()>().await;
            }
        };
        let (request, in_flight) = (request.clone(), VecDeque::new());
        let connection =
            Self { request, selection, resumes_at, in_flight, is_held: false, is_silent, client };
        Ok((connection, chunks.take_until(end).boxed()))
    }

    /// Opens a watch. With `marks_end`, a streaming list has the bookmark that ends it.
    pub(super) fn open(
        selection: Selection,
        request: &Request,
        storage: &Storage,
        is_lagging: bool,
        marks_end: bool,
    ) -> Result<(Self, Chunks), Failure> {
        let resumes_at =
            request.number("resourceVersion")?.filter(|it| *it > 0 && !request.is_streaming_list());
        let initial = if resumes_at.is_none() { selection.at(storage, u64::MAX) } else { BTreeMap::new() };
        let (mut connection, chunks) = Self::new(request, selection, resumes_at.unwrap_or_default())?;
        for object in initial.values() {
            connection.send("ADDED", object);
        }
        if request.is_streaming_list() && marks_end {
            let annotations = json!({ "k8s.io/initial-events-end": "true" });
            let metadata =
                json!({ "resourceVersion": storage.revision.to_string(), "annotations": annotations });
            connection
                .send("BOOKMARK", &json!({ "kind": connection.selection.kind.name, "metadata": metadata }));
        }
        connection.hold(is_lagging);
        match resumes_at {
            Some(revision) if revision < storage.compacted => connection.fail(410),
            Some(revision) => storage.since(revision).iter().for_each(|change| connection.announce(change)),
            None => {}
        }
        Ok((connection, chunks))
    }

    pub(super) fn announce(&mut self, change: &Change) {
        if change.revision > self.resumes_at
            && let Some((event, object)) = self.selection.event(change)
        {
            self.send_as_it_is(event, &object);
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.client.is_closed()
    }

    /// Whether events are kept from its client.
    pub(crate) fn is_behind(&self) -> bool {
        self.is_open() && (!self.in_flight.is_empty() || self.is_silent())
    }

    /// The request that opened it.
    #[must_use]
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Whether it has [gone silent](Self::go_silent).
    #[must_use]
    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Relaxed)
    }

    /// Sends an event of any type, such as `BOOKMARK`, with as much of `object` as the watch has asked for.
    pub fn send(&mut self, event: &str, object: &Value) {
        self.send_as_it_is(event, &self.selection.view(object));
    }

    /// The fields are in a real server's order.
    fn send_as_it_is(&mut self, event: &str, object: &Value) {
        self.send_text(format!("{{\"type\":{},\"object\":{object}}}\n", Value::from(event)));
    }

    /// Sends any text.
    pub fn send_text(&mut self, text: String) {
        self.in_flight.push_back(text.into());
        if !self.is_held {
            self.deliver(usize::MAX);
        }
    }

    /// Sends an error event with this HTTP status, and closes the watch.
    pub fn fail(&mut self, code: u16) {
        self.send("ERROR", &Failure::injected(code).status());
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
