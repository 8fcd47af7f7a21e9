//! The reading end of a feed.

use super::inbox::{Collected, Published, Subscriber};
use crate::root::{Root, order_across_roots};
use futures::Stream;
use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

/// What a [`Subscription`] delivers. Ignoring a variant would lose changes, so the enum is closed.
#[derive(Clone, Debug)]
pub enum FeedEvent<S, C> {
    /// Always first: the state when the subscription began.
    Initial(S),
    /// The next change after the last event.
    Change(C),
    /// The subscriber passed its lag limit and missed changes. They go on from this state.
    Resync(S),
}

/// A stream of a feed's state and then of its changes, in commit order.
///
/// Reading it neither delays a writer nor does a writer's work. It holds at most twice its lag limit in
/// changes: those that it has collected but not yet yielded, and those that wait for it. It ends when
/// its feed or collection is dropped. To block a thread on it, use `futures::executor::block_on_stream`.
///
/// `U` is what the feed carries, if the subscription gives only some of that.
#[must_use = "a subscription queues changes until it is read or dropped"]
pub struct Subscription<S: Clone, C, U = C> {
    root: Arc<Root<Published<S, U>>>,
    /// Picks out the changes to give.
    select: fn(U) -> Option<C>,
    subscriber: Arc<Subscriber>,
    id: u64,
    initial: Option<S>,
    collected: VecDeque<Arc<[U]>>,
    /// Changes already yielded from the first collected commit.
    yielded: usize,
}

impl<S: Clone, C, U> Subscription<S, C, U> {
    /// The feed's state now, whatever has been delivered.
    pub(crate) fn current(&self) -> S {
        self.root.read(|published| published.state.clone())
    }

    pub(super) fn open(
        root: Arc<Root<Published<S, U>>>,
        lag_limit: usize,
        select: fn(U) -> Option<C>,
    ) -> Self {
        let subscriber = Arc::new(Subscriber::new(lag_limit));
        let (id, initial) = root.update(|published| published.subscribed(&subscriber));
        Self { root, select, subscriber, id, initial: Some(initial), collected: VecDeque::new(), yielded: 0 }
    }
}

impl<S: Clone, C, U: Clone> Subscription<S, C, U> {
    /// The next event, or `None` if none is ready or the feed has ended.
    pub fn try_next(&mut self) -> Option<FeedEvent<S, C>> {
        match self.advance() {
            Poll::Ready(event) => event,
            Poll::Pending => None,
        }
    }

    fn advance(&mut self) -> Poll<Option<FeedEvent<S, C>>> {
        if let Some(state) = self.initial.take() {
            return Poll::Ready(Some(FeedEvent::Initial(state)));
        }
        loop {
            if let Some(commit) = self.collected.front() {
                let change = (self.select)(commit[self.yielded].clone());
                self.yielded += 1;
                if self.yielded == commit.len() {
                    self.yielded = 0;
                    self.collected.pop_front();
                }
                match change {
                    Some(change) => return Poll::Ready(Some(FeedEvent::Change(change))),
                    None => continue,
                }
            }
            let resync = match self.root.read(|published| published.collect(self.id)) {
                Collected::Nothing => return Poll::Pending,
                Collected::Closed => return Poll::Ready(None),
                Collected::Resync(state) => Some(state),
                Collected::Commits(commits) => {
                    self.collected = commits;
                    None
                }
            };
            // The subscriber may now look up, in another structure, whom these changes concern.
            order_across_roots();
            if let Some(state) = resync {
                return Poll::Ready(Some(FeedEvent::Resync(state)));
            }
        }
    }
}

impl<S: Clone, C, U: Clone> Stream for Subscription<S, C, U> {
    type Item = FeedEvent<S, C>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let ready @ Poll::Ready(_) = self.advance() {
            return ready;
        }
        self.subscriber.waker.register(cx.waker());
        self.advance()
    }
}

impl<S: Clone, C, U> Unpin for Subscription<S, C, U> {}

impl<S: Clone, C, U> Drop for Subscription<S, C, U> {
    fn drop(&mut self) {
        self.root.update(|published| (Some(published.unsubscribed(self.id)), ()));
    }
}

opaque_debug!(Subscription<S: Clone, C, U>, lag_limit: |it| it.subscriber.lag_limit);
