//! A source with some events left out.

use super::EventSource;
use futures::Stream;
use pin_project_lite::pin_project;
use std::{
    fmt::Display,
    pin::Pin,
    task::{Context, Poll, ready},
};

/// Rejections in one poll, after which other tasks get a turn.
const REJECTIONS_PER_POLL: usize = 128;

pin_project! {
    /// The source that [`EventSource::filter_events`] returns.
    #[derive(derive_more::Display)]
    #[display("{source}")]
    #[must_use = "a source does nothing unless polled"]
    pub struct Filter<S, F> {
        #[pin]
        pub(super) source: S,
        pub(super) keep: F,
    }
}

impl<S: EventSource, F: FnMut(&S::Event) -> bool> Stream for Filter<S, F> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let mut this = self.project();
        for _ in 0..REJECTIONS_PER_POLL {
            match ready!(this.source.as_mut().poll_next(cx)) {
                Some(Ok(event)) if !(this.keep)(&event) => {}
                passed => return Poll::Ready(passed),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

opaque_debug!(Filter<S: Display, F>, source: |it| it.source.to_string());
