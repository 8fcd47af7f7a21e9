//! A source that other threads feed.

use crate::{
    primitives::AtomicWaker,
    root::{Root, State},
    stack::Stack,
    take_cell::TakeCell,
};
use futures_core::Stream;
use std::{
    collections::VecDeque,
    convert::Infallible,
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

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
    let name: Arc<str> = name.into().into();
    let queue = Queue { events: Stack::new(), len: 0, is_closed: false };
    let shared = Arc::new(Shared { queue: Root::new(queue), receiver: AtomicWaker::new(), capacity });
    let sender = Sender { name: Arc::clone(&name), open: Arc::new(Open(Arc::clone(&shared))) };
    (sender, Receiver { name, shared, collected: VecDeque::new() })
}

/// The receiver takes an event out if the send succeeded, and else the sender does.
fn take<T>(event: &TakeCell<T>) -> T {
    event.take().expect("an event is taken once")
}

struct Queue<T> {
    events: Stack<Arc<TakeCell<T>>>,
    len: usize,
    is_closed: bool,
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self { events: self.events.clone(), ..*self }
    }
}

impl<T> State for Queue<T> {}

struct Shared<T> {
    queue: Root<Queue<T>>,
    receiver: AtomicWaker,
    capacity: usize,
}

impl<T> Shared<T> {
    fn close(&self) {
        self.queue.update(|queue| (Some(Queue { is_closed: true, ..queue.clone() }), ()));
        self.receiver.wake();
    }

    /// Takes all that is queued, and says whether more may come.
    fn collect(&self) -> (VecDeque<Arc<TakeCell<T>>>, bool) {
        let taken = self.queue.update(|queue| {
            ((queue.len > 0).then(|| Queue { events: Stack::new(), len: 0, ..*queue }), queue.clone())
        });
        (taken.events.oldest_first(), !taken.is_closed)
    }
}

/// Closes the channel when the last sender lets go of it.
struct Open<T>(Arc<Shared<T>>);

impl<T> Drop for Open<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// The sending end of a [`channel`].
pub struct Sender<T> {
    name: Arc<str>,
    open: Arc<Open<T>>,
}

impl<T> Sender<T> {
    /// Queues `event` without waiting.
    ///
    /// # Errors
    /// Hands the event back if the channel is full or closed.
    pub fn send(&self, event: T) -> Result<(), SendError<T>> {
        let shared = &self.open.0;
        let event = Arc::new(TakeCell::new(event));
        let refusal: Option<fn(T) -> SendError<T>> = shared.queue.update(|queue| {
            if queue.is_closed {
                (None, Some(SendError::Closed as fn(T) -> _))
            } else if queue.len >= shared.capacity {
                (None, Some(SendError::Full))
            } else {
                let events = queue.events.pushed(Arc::clone(&event));
                (Some(Queue { events, len: queue.len + 1, is_closed: false }), None)
            }
        });
        if let Some(refusal) = refusal {
            return Err(refusal(take(&event)));
        }
        shared.receiver.wake();
        Ok(())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { name: Arc::clone(&self.name), open: Arc::clone(&self.open) }
    }
}

super::display_as!(Sender<T>, name);

/// The receiving end of a [`channel`].
#[must_use = "a source does nothing unless polled"]
pub struct Receiver<T> {
    name: Arc<str>,
    shared: Arc<Shared<T>>,
    collected: VecDeque<Arc<TakeCell<T>>>,
}

impl<T> Receiver<T> {
    /// Refuses further sends. Every event that was accepted can still be received.
    pub fn close(&mut self) {
        self.shared.close();
    }
}

impl<T> Stream for Receiver<T> {
    type Item = Result<T, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.collected.is_empty() {
            self.shared.receiver.register(cx.waker());
            let (collected, is_open) = self.shared.collect();
            if collected.is_empty() && is_open {
                return Poll::Pending;
            }
            self.collected = collected;
        }
        Poll::Ready(self.collected.pop_front().map(|event| Ok(take(&event))))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.close();
        // A lingering sender must not keep the queued events alive.
        self.shared.collect();
    }
}

super::display_as!(Receiver<T>, name);

/// Why [`Sender::send`] refused an event, with that event.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError<T> {
    /// The channel is at its capacity.
    Full(T),
    /// The receiver was closed or dropped.
    Closed(T),
}

impl<T> SendError<T> {
    /// The event that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Full(event) | Self::Closed(event)) = self;
        event
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "the channel is full",
            Self::Closed(_) => "the channel is closed",
        })
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SendError({self})")
    }
}

impl<T> Error for SendError<T> {}
