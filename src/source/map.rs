//! A source with each event turned into another.

use super::EventSource;
use futures_core::Stream;
use pin_project_lite::pin_project;
use std::{
    fmt::Display,
    pin::Pin,
    task::{Context, Poll},
};

pin_project! {
    /// The source that [`EventSource::map_events`] returns.
    #[must_use = "a source does nothing unless polled"]
    pub struct Map<S, F> {
        #[pin]
        source: S,
        map: F,
    }
}

impl<S, F> Map<S, F> {
    pub(super) fn new(source: S, map: F) -> Self {
        Self { source, map }
    }
}

impl<S: EventSource, T, F: FnMut(S::Event) -> T> Stream for Map<S, F> {
    type Item = Result<T, S::Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        this.source.poll_next(cx).map_ok(this.map)
    }
}

super::display_as!(Map<S: Display, F>, source);
