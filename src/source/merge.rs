//! Two sources as one.

use super::{EventSource, Named, named};
use futures_core::Stream;
use pin_project_lite::pin_project;
use std::{
    pin::Pin,
    task::{Context, Poll},
};

pin_project! {
    /// The source that [`EventSource::merge_with`] returns. It displays as `first + second`.
    #[must_use = "a source does nothing unless polled"]
    pub struct Merge<A, B> {
        name: String,
        #[pin]
        first: Named<A>,
        #[pin]
        second: Named<B>,
        is_firsts_turn: bool,
    }
}

impl<A: EventSource, B: EventSource> Merge<A, B> {
    pub(super) fn new(first: A, second: B) -> Self {
        // `Named` is here because it can be polled after its end.
        Self {
            name: format!("{first} + {second}"),
            first: named("", first),
            second: named("", second),
            is_firsts_turn: true,
        }
    }
}

impl<A: Stream, B: Stream<Item = A::Item>> Stream for Merge<A, B> {
    type Item = A::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<A::Item>> {
        let mut this = self.project();
        let mut have_all_ended = true;
        for _ in 0..2 {
            let polled = if *this.is_firsts_turn {
                this.first.as_mut().poll_next(cx)
            } else {
                this.second.as_mut().poll_next(cx)
            };
            *this.is_firsts_turn = !*this.is_firsts_turn;
            match polled {
                Poll::Ready(None) => {}
                Poll::Pending => have_all_ended = false,
                item => return item,
            }
        }
        if have_all_ended { Poll::Ready(None) } else { Poll::Pending }
    }
}

super::display_as!(Merge<A, B>, name);
