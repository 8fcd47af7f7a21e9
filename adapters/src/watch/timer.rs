//! A deadline that may be unset.

use futures::FutureExt;
use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};
use tokio::time::{Instant, Sleep, sleep, sleep_until};

/// By Tokio's clock, which a test may have paused.
pub(crate) fn now() -> std::time::Instant {
    Instant::now().into_std()
}

#[derive(Default)]
pub(crate) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// `None` unsets it.
    pub(super) fn set(&mut self, after: impl Into<Option<Duration>>) {
        self.0 = after.into().map(|after| Box::pin(sleep(after)));
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// True once for each deadline that passes.
    pub(super) fn fires(&mut self, cx: &mut Context<'_>) -> bool {
        self.0.take_if(|sleep| sleep.poll_unpin(cx).is_ready()).is_some()
    }

    /// For a deadline that is worked out anew at each poll. Moving it later touches no timer.
    pub(crate) fn has_reached(&mut self, deadline: Option<Instant>, cx: &mut Context<'_>) -> bool {
        let Some(deadline) = deadline else {
            self.0 = None;
            return false;
        };
        while deadline > Instant::now() {
            if self.0.as_ref().is_none_or(|sleep| sleep.deadline() > deadline) {
                self.0 = Some(Box::pin(sleep_until(deadline)));
            }
            if !self.fires(cx) {
                return false;
            }
        }
        true
    }

    /// Whether `deadline` is set and still to come. If so, the task is woken then.
    pub(super) fn is_before(&mut self, deadline: Option<std::time::Instant>, cx: &mut Context<'_>) -> bool {
        !self.has_reached(deadline.map(Instant::from_std), cx) && deadline.is_some()
    }

    /// Never, while it is unset.
    pub(super) async fn fired(&mut self) {
        poll_fn(|cx| if self.fires(cx) { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}
