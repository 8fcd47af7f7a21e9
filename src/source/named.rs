//! A name for a plain stream.

use derive_more::{Debug, Display};
use futures::Stream;
use pin_project_lite::pin_project;
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

/// Makes an [`EventSource`](super::EventSource) of a stream of `Result`s.
pub fn named<S: Stream>(name: impl Into<String>, stream: S) -> Named<S> {
    Named { name: name.into(), stream: Some(stream) }
}

pin_project! {
    /// The source that [`named`] returns. It drops its stream as soon as that ends.
    #[derive(Debug, Display)]
    #[display("{}", self.name)]
    #[debug("Named({self})")]
    #[must_use = "a source does nothing unless polled"]
    pub struct Named<S> {
        name: String,
        #[pin]
        stream: Option<S>,
    }
}

impl<S: Stream> Stream for Named<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let mut slot = self.project().stream;
        let Some(stream) = slot.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let item = ready!(stream.poll_next(cx));
        if item.is_none() {
            slot.set(None);
        }
        Poll::Ready(item)
    }
}
