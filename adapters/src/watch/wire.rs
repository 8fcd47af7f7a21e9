//! A client that shows a watch the traffic which kube's watcher hides, and gives each request a deadline.
//!
//! It runs inside the watcher's own poll. Each report waits until the watch has taken it, so the watch
//! always knows what happened before the watcher acts on it, and can hold the watcher back by not polling.

use crate::{object::Raw, redact};
use bytes::Bytes;
use futures::{
    SinkExt, Stream, StreamExt,
    channel::mpsc,
    stream::{self, AbortHandle, BoxStream},
};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use kube::{Client, client::Body, core::ObjectList};
use kube_lockfree_core::{ResourceVersion, coverage::PATIENCE};
use std::{
    convert::Infallible,
    mem,
    pin::pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tower::BoxError;

/// Bytes are reported no more often than this.
const REPORT_PERIOD: Duration = Duration::from_secs(1);

/// A server may answer a list in one page of any size. One of more bytes is read on a blocking thread.
const LONGEST_PAGE_IN_ONE_POLL: usize = 8 << 20;

pub(super) enum Traffic {
    /// A watch request is about to be sent.
    Opening,
    /// The server accepted it. The handle ends the response, which makes the watcher open another.
    Opened(AbortHandle),
    /// Bytes of a successful response have come.
    Heard,
    /// A page of a list has come, with its version. The watcher gets it empty, as kube logs any page that it cannot read.
    Page(Vec<Raw>, Option<ResourceVersion>),
    /// The server closed the watch, or its connection broke for this reason.
    Closed(Option<kube::Error>),
}

/// A version from which no watch may resume, as the server may have more to say about it. Zero for none.
pub(super) type Unfinished = Arc<AtomicU64>;

/// One buffer for all pages of a list. An allocator tends to keep large blocks that are freed and asked for again.
///
/// A watcher has one request under way at a time, so nobody waits for the lock.
#[derive(Clone, Default)]
struct PageBuffer(Arc<Mutex<Vec<u8>>>);

impl PageBuffer {
    fn replace(&self, mut buffer: Vec<u8>) -> Vec<u8> {
        buffer.clear();
        mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), buffer)
    }
}

type Frames = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

/// Wraps `client`. This spawns a task, which ends when the result is dropped.
pub(super) fn observe(client: Client, unfinished: Unfinished) -> (Client, mpsc::Receiver<Traffic>) {
    let (reports, traffic) = mpsc::channel(0);
    let page_buffer = PageBuffer::default();
    let service = tower::service_fn(move |request: Request<Body>| {
        let exchange = Exchange { client: client.clone(), reports: reports.clone(), reported_at: None };
        exchange.run(request, Arc::clone(&unfinished), page_buffer.clone())
    });
    (Client::new(service, ""), traffic)
}

/// One request and its response.
struct Exchange {
    client: Client,
    reports: mpsc::Sender<Traffic>,
    reported_at: Option<Instant>,
}

impl Exchange {
    async fn run(
        mut self,
        mut request: Request<Body>,
        unfinished: Unfinished,
        page_buffer: PageBuffer,
    ) -> Result<Response<Frames>, BoxError> {
        // Whatever becomes of this request, the buffer is kept only if another page follows.
        let buffer = page_buffer.replace(Vec::new());
        let is_watch =
            request.uri().query().is_some_and(|query| query.split('&').any(|it| it == "watch=true"));
        if is_watch {
            self.report(Traffic::Opening).await;
            resume_before(unfinished.load(Relaxed), &mut request)?;
        }
        let (head, body) = patiently(self.client.send(request)).await??.into_parts();
        let chunks = if head.status.is_client_error() || head.status.is_server_error() {
            whole(self.collect(body, Vec::new(), false).await?)
        } else if is_watch {
            let (chunks, hang_up) = stream::abortable(body.into_data_stream());
            self.report(Traffic::Opened(hang_up)).await;
            self.relay(chunks).boxed()
        } else {
            let page = self.collect(body, buffer, true).await?;
            whole(self.take_items(page, &page_buffer).await?)
        };
        Ok(Response::from_parts(head, StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))).boxed())))
    }

    async fn collect(
        &mut self,
        body: Body,
        mut bytes: Vec<u8>,
        is_progress: bool,
    ) -> Result<Vec<u8>, BoxError> {
        let mut chunks = pin!(body.into_data_stream());
        while let Some(chunk) = patiently(chunks.next()).await? {
            bytes.extend_from_slice(&chunk?);
            if is_progress {
                self.report_bytes().await;
            }
        }
        Ok(bytes)
    }

    async fn take_items(&mut self, page: Vec<u8>, page_buffer: &PageBuffer) -> Result<Vec<u8>, BoxError> {
        let is_long = page.len() > LONGEST_PAGE_IN_ONE_POLL;
        let read = move || (serde_json::from_slice::<ObjectList<Raw>>(&page), page);
        let (list, page) = if is_long { spawn_blocking(read).await? } else { read() };
        let ObjectList { metadata, items, .. } =
            list.map_err(|cause| format!("the answer is not a list: {}", redact::decode_error(&cause)))?;
        let has_more = metadata.continue_.as_ref().is_some_and(|token| !token.is_empty());
        page_buffer.replace(Some(page).filter(|_| has_more).unwrap_or_default());
        self.report(Traffic::Page(items, metadata.resource_version.as_deref().map(ResourceVersion::new)))
            .await;
        Ok(serde_json::to_vec(&serde_json::json!({ "metadata": metadata, "items": [] }))?)
    }

    /// A break becomes a plain end, and is reported to the watch, as kube would swallow some kinds.
    fn relay(self, chunks: impl Stream<Item = kube::Result<Bytes>> + Unpin) -> impl Stream<Item = Bytes> {
        stream::unfold((self, chunks), async |(mut exchange, mut chunks)| match chunks.next().await {
            Some(Ok(chunk)) => {
                exchange.report_bytes().await;
                Some((chunk, (exchange, chunks)))
            }
            end => {
                exchange.report(Traffic::Closed(end.and_then(Result::err))).await;
                None
            }
        })
        .fuse()
    }

    async fn report_bytes(&mut self) {
        if self.reported_at.is_none_or(|last| last.elapsed() >= REPORT_PERIOD) {
            self.reported_at = Some(Instant::now());
            self.report(Traffic::Heard).await;
        }
    }

    async fn report(&mut self, traffic: Traffic) {
        self.reports.send(traffic).await.ok();
    }
}

fn whole(bytes: Vec<u8>) -> BoxStream<'static, Bytes> {
    stream::iter([bytes.into()]).boxed()
}

async fn patiently<T>(answer: impl Future<Output = T>) -> Result<T, BoxError> {
    timeout(PATIENCE, answer).await.map_err(|_| format!("the server was silent for {PATIENCE:?}").into())
}

/// Makes a request that resumes from `version` begin just before it.
fn resume_before(version: u64, request: &mut Request<Body>) -> Result<(), BoxError> {
    if let Some(earlier) = version.checked_sub(1) {
        let [from, to] = [version, earlier].map(|version| format!("resourceVersion={version}"));
        let uri = request.uri().to_string();
        let parts = Vec::from_iter(uri.split('&').map(|part| if part == from { &to } else { part }));
        *request.uri_mut() = parts.join("&").parse()?;
    }
    Ok(())
}
