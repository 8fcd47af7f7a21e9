//! The reading end of a feed.

use super::inbox::{Collected, Published, Subscriber};
use crate::root::{Root, order_across_roots};
use futures_core::Stream;
use std::{
    collections::VecDeque,
    fmt,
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
#[must_use = "a subscription queues changes until it is read or dropped"]
pub struct Subscription<S: Clone, C> {
    root: Arc<Root<Published<S, C>>>,
    subscriber: Arc<Subscriber>,
    id: u64,
    initial: Option<S>,
    collected: VecDeque<Arc<[C]>>,
    /// Changes already yielded from the first collected commit.
    yielded: usize,
}

impl<S: Clone, C> Subscription<S, C> {
    pub(super) fn open(root: Arc<Root<Published<S, C>>>, lag_limit: usize) -> Self {
        let subscriber = Arc::new(Subscriber::new(lag_limit));
        let (id, initial) = root.update(|published| published.subscribed(&subscriber));
        Self { root, subscriber, id, initial: Some(initial), collected: VecDeque::new(), yielded: 0 }
    }
}

impl<S: Clone, C: Clone> Subscription<S, C> {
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
                let change = commit[self.yielded].clone();
                self.yielded += 1;
                if self.yielded == commit.len() {
                    self.yielded = 0;
                    self.collected.pop_front();
                }
                return Poll::Ready(Some(FeedEvent::Change(change)));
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

impl<S: Clone, C: Clone> Stream for Subscription<S, C> {
    type Item = FeedEvent<S, C>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let ready @ Poll::Ready(_) = self.advance() {
            return ready;
        }
        self.subscriber.waker.register(cx.waker());
        self.advance()
    }
}

impl<S: Clone, C> Unpin for Subscription<S, C> {}

impl<S: Clone, C> Drop for Subscription<S, C> {
    fn drop(&mut self) {
        self.root.update(|published| (Some(published.unsubscribed(self.id)), ()));
    }
}

impl<S: Clone, C> fmt::Debug for Subscription<S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("lag_limit", &self.subscriber.lag_limit).finish_non_exhaustive()
    }
}
