//! A client that shows a watch the traffic which kube's watcher hides, and gives each request a deadline.
//!
//! It runs inside the watcher's own poll. Each report waits until the watch has taken it, so the watch
//! always knows what happened before the watcher acts on it, and can hold the watcher back by not polling.

use super::{
    connection::{LONG_POLL, SHORT_POLL, TIME_TO_SHORT_POLL},
    page::Page,
    throttling::Throttling,
};
use crate::object::Raw;
use bytes::Bytes;
use futures::{
    SinkExt, Stream, StreamExt, TryStreamExt,
    channel::{mpsc, oneshot},
    future::pending,
    stream::{self, AbortHandle, BoxStream},
};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use kube::{Client, client::Body};
use kube_lockfree_core::{ResourceVersion, coverage::PATIENCE, monitor::MonitorSlot};
use std::{convert::Infallible, fmt::Display, time::Duration};
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

/// Bytes are reported no more often than this.
const REPORT_PERIOD: Duration = Duration::from_secs(1);

/// How long a list may go without a byte. The server itself gives up after 60 s.
pub(super) const LIST_PATIENCE: Duration = Duration::from_secs(65);

pub(super) enum Traffic {
    /// A watch request is about to be sent, and waits to be told how.
    Opening(oneshot::Sender<Plan>),
    /// The server accepted it.
    Opened {
        /// It ends the response, which makes the watcher open another.
        hang_up: AbortHandle,
        /// When the request was sent, if the answer has come only at its timeout.
        held_since: Option<Instant>,
    },
    /// Bytes of a successful response have come.
    Heard,
    /// Some items of a list. The watcher gets its pages empty, as kube logs any page that it cannot read.
    Items(Vec<Raw>),
    /// A page of a list is complete, and has this version.
    Page(Option<ResourceVersion>),
    /// The server closed the watch, or its connection broke for this reason.
    Closed(Option<kube::Error>),
}

/// How a watch request that resumes differs from kube's.
#[derive(Default)]
pub(super) struct Plan {
    /// The version to resume from.
    pub(super) version: Option<u64>,
    /// Whether it is a [long poll](super::connection).
    pub(super) is_long_poll: bool,
}

type Frames = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

/// Wraps `client`. This spawns a task, which ends when the result is dropped.
pub(super) fn observe(
    client: Client,
    throttling: Throttling,
    monitor: MonitorSlot,
) -> (Client, mpsc::Receiver<Traffic>) {
    let (reports, traffic) = mpsc::channel(0);
    let service = tower::service_fn(move |mut request: Request<Body>| {
        request.extensions_mut().insert(monitor.clone());
        let reporter = Reporter { reports: reports.clone(), reported_at: None };
        Exchange { client: client.clone(), throttling: throttling.clone(), reporter }.run(request.map(drop))
    });
    (Client::new(service, ""), traffic)
}

/// One request and its response.
struct Exchange {
    client: Client,
    throttling: Throttling,
    reporter: Reporter,
}

impl Exchange {
    async fn run(mut self, request: Request<()>) -> Result<Response<Frames>, BoxError> {
        let is_watch = parameter(&request, "watch").is_some();
        let (response, held_since) = match is_watch {
            true => self.open(request).await?,
            false => (self.throttling.send(&self.client, request, LIST_PATIENCE).await?, None),
        };
        let (head, body) = response.into_parts();
        let chunks = if head.status.is_client_error() || head.status.is_server_error() {
            whole(patiently(body.collect()).await??.to_bytes())
        } else if is_watch {
            let (chunks, hang_up) = stream::abortable(body.into_data_stream());
            self.reporter.report(Traffic::Opened { hang_up, held_since }).await;
            self.reporter.relay(chunks).boxed()
        } else {
            whole(self.reporter.take_items(body).await?.into())
        };
        Ok(Response::from_parts(head, StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))).boxed())))
    }

    async fn open(
        &mut self,
        mut request: Request<()>,
    ) -> Result<(Response<Body>, Option<Instant>), BoxError> {
        let (planned, plan) = oneshot::channel();
        self.reporter.report(Traffic::Opening(planned)).await;
        let Plan { version, is_long_poll } = plan.await.unwrap_or_default();
        if parameter(&request, "sendInitialEvents").is_some() {
            // kube asks for version 0, which a lagging server may answer with a state older than the cache's.
            set_parameter(&mut request, "resourceVersion", "")?;
            return self.send_watch(request, None).await;
        }
        if let Some(version) = version {
            set_parameter(&mut request, "resourceVersion", version)?;
        }
        if is_long_poll {
            return self.send_watch(request, Some(LONG_POLL)).await;
        }
        let short_poll = async {
            sleep(TIME_TO_SHORT_POLL).await;
            if self.throttling.is_put_off() {
                return pending().await;
            }
            self.send_watch(request.clone(), Some(SHORT_POLL)).await
        };
        tokio::select! {
            biased;
            answer = self.send_watch(request.clone(), None) => answer,
            Ok(answer) = short_poll => Ok(answer),
        }
    }

    /// Asks the server to end the watch after `lifetime` at the latest.
    async fn send_watch(
        &self,
        mut request: Request<()>,
        lifetime: Option<Duration>,
    ) -> Result<(Response<Body>, Option<Instant>), BoxError> {
        let configured = parameter(&request, "timeoutSeconds").and_then(|seconds| seconds.parse().ok());
        let lifetime = configured
            .filter(|seconds| *seconds > 0)
            .map(Duration::from_secs)
            .into_iter()
            .chain(lifetime)
            .min();
        if let Some(lifetime) = lifetime {
            set_parameter(&mut request, "timeoutSeconds", lifetime.as_secs())?;
        }
        let sent_at = Instant::now();
        let response = self.throttling.send(&self.client, request, PATIENCE).await?;
        Ok((response, lifetime.filter(|lifetime| sent_at.elapsed() >= *lifetime).map(|_| sent_at)))
    }
}

#[derive(Clone)]
struct Reporter {
    reports: mpsc::Sender<Traffic>,
    reported_at: Option<Instant>,
}

impl Reporter {
    /// Returns the page without them.
    async fn take_items(mut self, body: Body) -> Result<Vec<u8>, BoxError> {
        let chunks = stream::try_unfold(
            (self.clone(), body.into_data_stream()),
            async |(mut reporter, mut chunks)| {
                let Some(chunk) = patiently(chunks.try_next()).await?? else { return Ok(None) };
                reporter.report_bytes().await;
                Ok(Some((chunk, (reporter, chunks))))
            },
        );
        let pass_on = |items: Vec<Raw>| {
            let mut reporter = self.clone();
            async move { reporter.report(Traffic::Items(items)).await }
        };
        let metadata = Page::new(chunks.boxed()).read(pass_on).await?;
        self.report(Traffic::Page(metadata.resource_version.as_deref().map(ResourceVersion::new))).await;
        Ok(serde_json::to_vec(&serde_json::json!({ "metadata": metadata, "items": [] }))?)
    }

    /// A break becomes a plain end, and is reported to the watch, as kube would swallow some kinds.
    fn relay(self, chunks: impl Stream<Item = kube::Result<Bytes>> + Unpin) -> impl Stream<Item = Bytes> {
        stream::unfold((self, chunks), async |(mut reporter, mut chunks)| match chunks.next().await {
            Some(Ok(chunk)) => {
                reporter.report_bytes().await;
                Some((chunk, (reporter, chunks)))
            }
            end => {
                reporter.report(Traffic::Closed(end.and_then(Result::err))).await;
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

fn whole(bytes: Bytes) -> BoxStream<'static, Bytes> {
    stream::iter([bytes]).boxed()
}

async fn patiently<T>(bytes: impl Future<Output = T>) -> Result<T, BoxError> {
    timeout(LIST_PATIENCE, bytes)
        .await
        .map_err(|_| format!("the server was silent for {LIST_PATIENCE:?}").into())
}

fn parameter<'a>(request: &'a Request<()>, name: &str) -> Option<&'a str> {
    request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// Replaces a parameter that kube has given. `value` must need no escapes.
fn set_parameter(request: &mut Request<()>, name: &str, value: impl Display) -> Result<(), BoxError> {
    let (uri, pair) = (request.uri().to_string(), format!("{name}={value}"));
    let is_old = |part: &str| part.split_once('=').is_some_and(|(key, _)| key == name);
    let parts = Vec::from_iter(uri.split('&').map(|part| if is_old(part) { &pair } else { part }));
    *request.uri_mut() = parts.join("&").parse()?;
    Ok(())
}
