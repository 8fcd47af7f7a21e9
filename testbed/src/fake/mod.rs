//! An API server for one kind, in this process and on Tokio's clock, with faults that a real one cannot show.
//!
//! It speaks HTTP to a real kube `Client`, but through no socket.

mod connection;
mod request;
mod storage;
mod write;

pub use connection::Connection;
pub use request::{Answer, Request, Verb};
pub use storage::Storage;

use bytes::Bytes;
use connection::status;
use futures::{
    StreamExt, TryStreamExt,
    future::pending,
    stream::{self, BoxStream},
};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::{
    Client,
    client::{Body, retry::RetryPolicy},
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    fmt, io,
    sync::{Arc, Mutex, MutexGuard},
};
use tokio::time::sleep;
use tower::{BoxError, ServiceBuilder, retry::RetryLayer};

type Chunks = BoxStream<'static, io::Result<Bytes>>;

struct State {
    storage: Storage,
    connections: Vec<Connection>,
    requests: Vec<Request>,
    policy: Box<dyn FnMut(&Request) -> Answer + Send>,
}

/// The server. Clones are handles to the same one.
#[derive(Clone)]
pub struct FakeServer(Arc<Mutex<State>>);

impl Default for FakeServer {
    fn default() -> Self {
        let (connections, requests) = Default::default();
        let state =
            State { storage: Storage::new(), connections, requests, policy: Box::new(|_| Answer::Serve) };
        Self(Arc::new(Mutex::new(state)))
    }
}

impl FakeServer {
    /// A client that retries 429, 503 and 504 as kube's default one does.
    pub fn client(&self) -> Client {
        self.client_with(Some(RetryPolicy::server_retry()))
    }

    /// A client with this policy for retries, or with none.
    pub fn client_with(&self, retries: Option<RetryPolicy>) -> Client {
        let server = self.clone();
        let serve = move |request: http::Request<Body>| {
            let (server, parsed) = (server.clone(), Request::parse(&request));
            async move {
                let body = request.into_body().collect_bytes().await?;
                let mut response = http::Response::builder();
                let answer = server.answer_to(&parsed).await;
                if let Answer::RetryAfter(_, seconds) = answer {
                    response = response.header(http::header::RETRY_AFTER, seconds);
                }
                let (code, chunks) = server.respond(parsed, &body, answer).await?;
                Ok::<_, BoxError>(response.status(code).body(StreamBody::new(chunks.map_ok(Frame::data)))?)
            }
        };
        Client::new(
            ServiceBuilder::new().option_layer(retries.map(RetryLayer::new)).service_fn(serve),
            "default",
        )
    }

    /// Decides from now on how each request is answered.
    pub fn answer(&self, policy: impl FnMut(&Request) -> Answer + Send + 'static) {
        self.state().policy = Box::new(policy);
    }

    /// From now on answers each request with this verb so, and serves the rest.
    pub fn answer_each(&self, verb: Verb, answer: Answer) {
        self.answer(move |request| if request.verb == verb { answer.clone() } else { Answer::Serve });
    }

    /// Serves every request from now on.
    pub fn mend(&self) {
        self.answer(|_| Answer::Serve);
    }

    /// The requests with this verb so far.
    pub fn requests(&self, verb: Verb) -> Vec<Request> {
        self.state().requests.iter().filter(|request| request.verb == verb).cloned().collect()
    }

    /// Works on the open watches, oldest first.
    pub fn with_watches<R>(&self, work: impl FnOnce(&mut [Connection]) -> R) -> R {
        let mut state = self.state();
        state.connections.retain(Connection::is_open);
        work(&mut state.connections)
    }

    /// Does the same to each open watch.
    pub fn each_watch(&self, work: impl FnMut(&mut Connection)) {
        self.with_watches(|watches| watches.iter_mut().for_each(work));
    }

    /// Creates or replaces the object `NAMESPACE/NAME`, and returns it with its name, UID and version.
    pub fn put(&self, path: &str, object: Value) -> Value {
        self.write([(path, Some(object))]);
        Value::clone(&self.state().storage.objects[path])
    }

    /// The object `NAMESPACE/NAME`, as it is stored.
    pub fn get(&self, path: &str) -> Option<Value> {
        self.state().storage.get(path, false)
    }

    /// Every object, by its path.
    pub fn objects(&self) -> BTreeMap<String, Arc<Value>> {
        self.state().storage.objects.clone()
    }

    /// Deletes objects, all at one version.
    pub fn delete(&self, paths: &[&str]) {
        self.write(paths.iter().map(|path| (*path, None)));
    }

    /// Changes what lists show of an object, with no new version and no event, as a new CRD default does.
    pub fn alter(&self, path: &str, edit: impl FnOnce(&mut Value)) {
        edit(Arc::make_mut(self.state().storage.objects.get_mut(path).expect("the object exists")));
    }

    /// Forgets the history, so that a watch which resumes or a list which continues gets 410.
    pub fn compact(&self) {
        self.state().storage.compact();
    }

    /// A copy of all that is stored.
    pub fn back_up(&self) -> Storage {
        self.state().storage.clone()
    }

    /// Goes back to a backup, which resets every connection.
    pub fn restore(&self, backup: Storage) {
        self.state().storage = backup;
        self.each_watch(Connection::reset);
    }

    fn write<'a>(&self, writes: impl IntoIterator<Item = (&'a str, Option<Value>)>) {
        let State { storage, connections, .. } = &mut *self.state();
        connections.retain(Connection::is_open);
        storage.revision += 1;
        for (path, object) in writes {
            let change = storage.write(path, object);
            for connection in &mut *connections {
                if let Some((kind, object)) = change.event_for(&connection.request) {
                    connection.send(kind, object);
                }
            }
        }
    }

    /// Waits out its delays.
    async fn answer_to(&self, request: &Request) -> Answer {
        let mut answer = {
            let mut state = self.state();
            state.requests.push(request.clone());
            (state.policy)(request)
        };
        while let Answer::After(delay, next) = answer {
            sleep(delay).await;
            answer = *next;
        }
        answer
    }

    async fn respond(&self, request: Request, body: &[u8], answer: Answer) -> io::Result<(u16, Chunks)> {
        Ok(match answer {
            Answer::Hang => pending().await,
            Answer::Unreachable => return Err(io::ErrorKind::ConnectionRefused.into()),
            Answer::Status(code) | Answer::RetryAfter(code, _) => (code, whole(status(code).to_string())),
            Answer::Text(text) => (200, whole(text)),
            Answer::Stall(text) => (200, whole(text).chain(stream::pending()).boxed()),
            Answer::Buffered if request.verb == Verb::Watch => {
                let (first, rest) = self.watch(request, &answer).fuse().into_future().await;
                (200, stream::iter(first).chain(rest).boxed())
            }
            _ if request.verb == Verb::Watch => (200, self.watch(request, &answer)),
            _ => match (self.serve(&request, body, &answer), answer) {
                (_, Answer::Lost) => return Err(io::ErrorKind::ConnectionReset.into()),
                ((code, page), Answer::Trickle(pause)) => {
                    let page = page.to_string();
                    let parts = Vec::from_iter(
                        page.as_bytes().chunks(page.len().div_ceil(10)).map(Bytes::copy_from_slice),
                    );
                    let slowly = move |part: Bytes| async move {
                        sleep(pause).await;
                        Ok(part)
                    };
                    (code, stream::iter(parts).then(slowly).boxed())
                }
                ((code, page), _) => (code, whole(page.to_string())),
            },
        })
    }

    /// The code and the body of the answer to anything but a watch.
    fn serve(&self, request: &Request, body: &[u8], answer: &Answer) -> (u16, Value) {
        let found = match request.verb {
            Verb::Write => {
                return self.serve_write(request, serde_json::from_slice(body).unwrap_or_default());
            }
            Verb::Get => {
                self.state().storage.get(&request.path(), matches!(answer, Answer::Outdated)).ok_or(404)
            }
            Verb::ExactProbe
                if request.parameter("resourceVersion").parse().unwrap_or(0)
                    > self.state().storage.revision =>
            {
                Err(504)
            }
            _ => match answer {
                Answer::From(earlier) => earlier.clone().page(request).ok_or(410),
                _ => self.state().storage.page(request).ok_or(410),
            },
        };
        found.map_or_else(|code| (code, status(code)), |found| (200, found))
    }

    fn serve_write(&self, request: &Request, body: Value) -> (u16, Value) {
        let mut path = request.path();
        if request.method == http::Method::POST && request.subresource.is_none() {
            let generated = || {
                format!(
                    "{}{}",
                    body["metadata"]["generateName"].as_str().unwrap_or_default(),
                    self.state().storage.revision
                )
            };
            let name = body["metadata"]["name"].as_str().map_or_else(generated, Into::into);
            path = format!("{path}/{name}").trim_start_matches('/').into();
        }
        let is_dry_run = request.parameter("dryRun") == "All" || body["dryRun"].is_array();
        match write::outcome_of(request, body, self.get(&path)) {
            write::Outcome::Answer(code, answer) => (code, answer),
            write::Outcome::Store(code, object) => {
                (code, if is_dry_run { object } else { self.put(&path, object) })
            }
            write::Outcome::Remove(answer) => {
                if !is_dry_run {
                    self.delete(&[&path]);
                }
                (200, answer)
            }
        }
    }

    fn watch(&self, request: Request, answer: &Answer) -> Chunks {
        let State { storage, connections, .. } = &mut *self.state();
        let storage: &Storage = if let Answer::From(earlier) = answer { earlier } else { storage };
        let (mut connection, chunks) = Connection::open(request.clone());
        if request.is_streaming_list() {
            storage.selected(&request).for_each(|object| connection.send("ADDED", object));
            if !matches!(answer, Answer::EndlessList) {
                let annotations = json!({ "k8s.io/initial-events-end": "true" });
                let metadata =
                    json!({ "resourceVersion": storage.revision.to_string(), "annotations": annotations });
                connection.send(
                    "BOOKMARK",
                    &json!({ "apiVersion": "v1", "kind": "Bookmark", "metadata": metadata }),
                );
            }
        } else if request.parameter("resourceVersion").parse().unwrap_or(0) < storage.compacted {
            connection.fail(410);
        } else {
            let missed = storage.history.iter().filter_map(|change| change.event_for(&request));
            missed.for_each(|(kind, object)| connection.send(kind, object));
        }
        connections.push(connection);
        chunks
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

fn whole(text: String) -> Chunks {
    stream::iter([Ok(text.into())]).boxed()
}

impl fmt::Debug for FakeServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeServer").finish_non_exhaustive()
    }
}
