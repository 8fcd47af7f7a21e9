//! A source that other threads feed.
//!
//! One atomic *state* counts the events that were accepted and not yet collected, and says whether the channel is closed.
//!
//! 1. A sender counts its event, unless the channel is full or closed.
//! 2. It pushes the event, and wakes the receiver.
//! 3. The receiver collects what was pushed, and takes that off the count.
//!
//! The source ends only once the channel is closed and the count is zero, so no accepted event is lost.

use crate::{
    mpsc::{Consumer, Producer},
    primitives::AtomicU64,
};
use derive_more::{Debug, Display};
use derive_where::derive_where;
use futures::Stream;
use std::{
    convert::Infallible,
    error::Error,
    pin::Pin,
    sync::{
        Arc,
        atomic::Ordering::{AcqRel, Acquire},
    },
    task::{Context, Poll},
    vec,
};

/// The bit of the state that is no part of the count.
const CLOSED: u64 = 1 << 63;

/// A lock-free channel whose receiving end is an [`EventSource`](super::EventSource).
///
/// At most `capacity` events wait in it, besides as many that the receiver has collected but not yet
/// yielded. The source ends after the last event, once every sender is dropped or the receiver is closed.
///
/// ```
/// use futures::{StreamExt, executor::block_on};
/// use kube_lockfree_core::source;
///
/// let (sender, mut webhooks) = source::channel("webhooks", 100);
/// sender.send("push")?;
/// assert_eq!(block_on(webhooks.next()), Some(Ok("push")));
/// # Ok::<(), source::SendError<&str>>(())
/// ```
pub fn channel<T>(name: impl Into<String>, capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (name, events) = (name.into(), Consumer::default());
    let shared = Arc::new(Shared { name, state: AtomicU64::new(0), events: events.producer(), capacity });
    let sender = Sender(Arc::new(Closer(Arc::clone(&shared))));
    (sender, Receiver { closer: Closer(shared), events, collected: vec::IntoIter::default() })
}

struct Shared<T> {
    name: String,
    state: AtomicU64,
    events: Producer<T>,
    capacity: usize,
}

/// Closes the channel when it is dropped. The receiver has one, and the senders share one.
struct Closer<T>(Arc<Shared<T>>);

impl<T> Closer<T> {
    fn close(&self) {
        self.0.state.fetch_or(CLOSED, AcqRel);
        self.0.events.wake();
    }
}

impl<T> Drop for Closer<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// The sending end of a [`channel`].
#[derive_where(Clone)]
#[derive(Debug, Display)]
#[display("{}", self.0.0.name)]
#[debug("Sender({self})")]
pub struct Sender<T>(Arc<Closer<T>>);

impl<T> Sender<T> {
    /// Queues `event` without waiting.
    ///
    /// # Errors
    /// Hands the event back if the channel is full or closed.
    pub fn send(&self, event: T) -> Result<(), SendError<T>> {
        let Shared { state, events, capacity, .. } = &*self.0.0;
        let count = |state: u64| (state < CLOSED.min(*capacity as u64)).then(|| state + 1);
        match state.fetch_update(AcqRel, Acquire, count) {
            Err(CLOSED..) => return Err(SendError::Closed(event)),
            Err(_) => return Err(SendError::Full(event)),
            // Each sender wakes the receiver itself, so one that stalls delays no other's event.
            Ok(_) => events.push_quietly(event),
        };
        events.wake();
        Ok(())
    }
}

/// The receiving end of a [`channel`].
#[derive(Debug, Display)]
#[display("{}", self.closer.0.name)]
#[debug("Receiver({self})")]
#[must_use = "a source does nothing unless polled"]
pub struct Receiver<T> {
    closer: Closer<T>,
    events: Consumer<T>,
    collected: vec::IntoIter<T>,
}

impl<T> Receiver<T> {
    /// Refuses further sends. Every event that was accepted can still be received.
    pub fn close(&mut self) {
        self.closer.close();
    }
}

impl<T> Unpin for Receiver<T> {}

impl<T> Stream for Receiver<T> {
    type Item = Result<T, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.collected.len() == 0 {
            let mut collected: Vec<T> = Vec::new();
            self.events.register(cx.waker());
            self.events.take_all(&mut collected);
            let state = self.closer.0.state.fetch_sub(collected.len() as u64, AcqRel);
            if collected.is_empty() && state != CLOSED {
                return Poll::Pending;
            }
            self.collected = collected.into_iter();
        }
        Poll::Ready(self.collected.next().map(Ok))
    }
}

/// Why [`Sender::send`] refused an event, with that event.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError<T> {
    /// The channel is at its capacity.
    #[display("the channel is full")]
    Full(#[debug(skip)] T),
    /// The receiver was closed or dropped.
    #[display("the channel is closed")]
    Closed(#[debug(skip)] T),
}

impl<T> SendError<T> {
    /// The event that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Full(event) | Self::Closed(event)) = self;
        event
    }
}

impl<T> Error for SendError<T> {}
