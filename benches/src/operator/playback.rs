//! A server in this process that plays back bytes made beforehand, so that it costs next to nothing.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::{Client, client::Body};
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::mpsc;

/// kube's default.
const PAGE: usize = 500;

/// That of every list, and later than any object's, so that no rewind check finds anything.
const REVISION: &str = "9000000000";

#[derive(Default)]
struct Kind {
    pages: Vec<Bytes>,
    watches: Vec<mpsc::UnboundedSender<Bytes>>,
}

/// Kinds go by their plural. One that was given no objects is empty, as is each single namespace.
#[derive(Clone, Default)]
pub(crate) struct Playback(Arc<Mutex<HashMap<String, Kind>>>);

/// A line of a watch. The type comes first, as from a real server.
pub(crate) fn event(kind: &str, object: &Value) -> Bytes {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n").into()
}

fn page(items: &[String], next: Option<usize>) -> Bytes {
    let metadata = json!({ "resourceVersion": REVISION, "continue": next.map(|next| next.to_string()) });
    format!("{{\"metadata\":{metadata},\"items\":[{}]}}", items.join(",")).into()
}

impl Playback {
    pub(crate) fn fill(&self, plural: &str, count: usize, object: impl Fn(usize) -> Value) {
        let page_from = |first: usize| {
            let items =
                Vec::from_iter((first..count.min(first + PAGE)).map(|number| object(number).to_string()));
            page(&items, (first + PAGE < count).then_some(first / PAGE + 1))
        };
        self.with(plural, |kind| kind.pages = (0..count).step_by(PAGE).map(page_from).collect());
    }

    /// Waits until the kind is watched, and sends each event as a frame of its own.
    pub(crate) async fn send(&self, plural: &str, events: &[Bytes]) {
        while self.watches(plural) == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let watch = self.with(plural, |kind| kind.watches.last().cloned()).unwrap();
        events.iter().for_each(|event| watch.send(event.clone()).unwrap());
    }

    /// Makes the kind's watcher list again.
    pub(crate) async fn expire(&self, plural: &str) {
        let status = json!({ "status": "Failure", "code": 410, "reason": "Expired", "message": "too old" });
        self.send(plural, &[event("ERROR", &status)]).await;
        self.with(plural, |kind| kind.watches.clear());
    }

    /// How many watches were opened since the last expiry.
    pub(crate) fn watches(&self, plural: &str) -> usize {
        self.with(plural, |kind| kind.watches.len())
    }

    pub(crate) fn client(&self) -> Client {
        let server = self.clone();
        let serve = move |request: http::Request<Body>| {
            let mut chunks = server.answer(request.uri());
            let frames = stream::poll_fn(move |cx| chunks.poll_recv(cx))
                .map(|it| Ok::<_, Infallible>(Frame::data(it)));
            async { Ok::<_, Infallible>(http::Response::new(StreamBody::new(frames))) }
        };
        Client::new(tower::service_fn(serve), "default")
    }

    fn answer(&self, uri: &http::Uri) -> mpsc::UnboundedReceiver<Bytes> {
        let (body, chunks) = mpsc::unbounded_channel();
        let parameter =
            |name: &str| uri.query()?.split('&').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        self.with(uri.path().rsplit('/').next().unwrap(), |kind| {
            if parameter("watch").is_some() {
                return kind.watches.push(body);
            }
            let is_whole = parameter("fieldSelector").is_none() && !uri.path().contains("/namespaces/");
            let wanted = kind.pages.get(parameter("continue").map_or(0, |token| token.parse().unwrap()));
            body.send(wanted.filter(|_| is_whole).cloned().unwrap_or_else(|| page(&[], None))).unwrap();
        });
        chunks
    }

    fn with<R>(&self, plural: &str, work: impl FnOnce(&mut Kind) -> R) -> R {
        work(self.0.lock().unwrap().entry(plural.into()).or_default())
    }
}
