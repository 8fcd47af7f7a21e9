//! The server as kube's client sees it: HTTP, with the faults that the test has asked for.

use crate::{
    Answer, Cluster, Request, Verb, Write, lock,
    server::{Chunks, Failure, Object, Reading},
};
use bytes::Bytes;
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, pending},
    stream::{self, BoxStream},
};
use http::{Response, header};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::client::Body;
use kube_lockfree_core::monitor::MonitorSlot;
use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use tokio::time::sleep;
use tower::{BoxError, Service};

type Frames = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

impl Service<http::Request<Body>> for Cluster {
    type Response = Response<Frames>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Frames>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.clone().exchange(request).boxed()
    }
}

impl Cluster {
    async fn exchange(self, request: http::Request<Body>) -> Result<Response<Frames>, BoxError> {
        let (head, body) = request.into_parts();
        if let Some(slot) = head.extensions.get::<MonitorSlot>() {
            slot.fill(Arc::clone(&self.0.activity) as _);
        }
        let mut response = Response::builder().header(header::CONTENT_TYPE, "application/json");
        let (code, chunks) = match Request::parse(&head) {
            Ok(request) => {
                let body = body.collect_bytes().await?;
                let answer = self.answer_to(&request).await;
                if let Answer::RetryAfter(_, seconds) = answer {
                    response = response.header(header::RETRY_AFTER, seconds);
                }
                self.respond(&request, &body, answer).await?
            }
            Err(failure) => self.refusal(&failure),
        };
        Ok(response.status(code).body(StreamBody::new(chunks.map_ok(Frame::data).boxed()))?)
    }

    /// Waits out its delays.
    async fn answer_to(&self, request: &Request) -> Answer {
        self.0.activity.note_request(request);
        let mut answer = lock(&self.0.faults).answer_to(request);
        loop {
            answer = match answer {
                Answer::After(delay, next) => {
                    self.0.activity.delay(request, sleep(delay)).map(|()| *next).await
                }
                Answer::Hang => self.0.activity.delay(request, pending()).await,
                answer => return answer,
            };
        }
    }

    async fn respond(&self, request: &Request, body: &[u8], answer: Answer) -> io::Result<(u16, Chunks)> {
        let reading = match &answer {
            Answer::From(backup) => Reading::From(backup.storage()),
            Answer::Outdated => Reading::Outdated,
            _ => Reading::Current,
        };
        let note_unserved = |code: Option<u16>| self.0.activity.note_write(Write::new(request, code, false));
        let (code, text) = match &answer {
            Answer::Unreachable => {
                note_unserved(None);
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            Answer::Status(code) | Answer::RetryAfter(code, _) => {
                note_unserved(Some(*code));
                (*code, Failure::injected(*code).status().to_string())
            }
            Answer::Text(text) | Answer::Stall(text) => {
                note_unserved(Some(200));
                (200, text.clone())
            }
            _ if request.verb() == Verb::Watch => {
                let opened = self.server().watch(request, reading, !matches!(answer, Answer::EndlessList));
                return match (opened, answer) {
                    (Err(failure), _) => Ok(self.refusal(&failure)),
                    (_, Answer::Lost) => Err(io::ErrorKind::ConnectionReset.into()),
                    (Ok(chunks), Answer::Buffered) => {
                        let (first, rest) = chunks.fuse().into_future().await;
                        Ok((200, stream::iter(first).chain(rest).boxed()))
                    }
                    (Ok(chunks), _) => Ok((200, chunks)),
                };
            }
            _ => self.serve(request, body, reading, matches!(answer, Answer::Lost)),
        };
        match answer {
            Answer::Lost => Err(io::ErrorKind::ConnectionReset.into()),
            Answer::Stall(_) => Ok((code, whole(text).chain(stream::pending()).boxed())),
            Answer::Trickle(pause) => Ok((code, in_ten_parts(&text, pause))),
            _ => Ok((code, whole(text))),
        }
    }

    fn serve(&self, request: &Request, body: &[u8], reading: Reading<'_>, is_lost: bool) -> (u16, String) {
        let mut server = self.server();
        let before = server.storage.revision;
        let (code, answer) = server.serve(request, body, reading).unwrap_or_else(|failure| {
            self.0.activity.note_failure(&failure);
            (failure.code, failure.status())
        });
        let mut write = Write::new(request, (!is_lost).then_some(code), server.storage.revision != before);
        // The name of what is created is in the body, or is made by the server.
        let created =
            [answer.meta("name"), answer["details"]["name"].text()].into_iter().find(|it| !it.is_empty());
        if request.verb() == Verb::Create && request.name().is_none() {
            write.request.name = created.map(Into::into);
        }
        // Under the server's lock, so that writes are noted in their order.
        self.0.activity.note_write(write);
        (code, answer.to_string())
    }

    fn refusal(&self, failure: &Failure) -> (u16, Chunks) {
        self.0.activity.note_failure(failure);
        (failure.code, whole(failure.status().to_string()))
    }
}

fn whole(text: String) -> Chunks {
    stream::iter([Ok(text.into())]).boxed()
}

fn in_ten_parts(text: &str, pause: Duration) -> Chunks {
    let parts = Vec::from_iter(text.as_bytes().chunks(text.len().div_ceil(10)).map(Bytes::copy_from_slice));
    stream::iter(parts).then(move |part| sleep(pause).map(|()| Ok(part))).boxed()
}
