//! A request that any thread can raise, and one task takes.

use futures::task::AtomicWaker;
use std::{
    sync::atomic::{AtomicBool, Ordering},
    task::Context,
};

/// Requests that are made before one is taken count as one.
#[derive(Default)]
pub(super) struct Flag {
    is_raised: AtomicBool,
    taker: AtomicWaker,
}

impl Flag {
    pub(super) fn raise(&self) {
        self.is_raised.store(true, Ordering::Release);
        self.taker.wake();
    }

    pub(super) fn take(&self, cx: &Context<'_>) -> bool {
        self.taker.register(cx.waker());
        self.is_raised.swap(false, Ordering::Acquire)
    }
}
