//! A shared state together with the ordered record of its changes.
//!
//! The state and every subscriber's inbox are one value behind one root. An inbox holds a *backlog* of
//! commits and counts the changes published to it. The subscriber counts those that it has collected, in
//! an atomic *cursor* of its own. The difference is its *lag*.
//!
//! # Publishing
//!
//! 1. Edit the state, and push the changes onto each backlog. If that would take a subscriber's lag past
//!    its limit, drop its backlog instead.
//! 2. Commit, and then wake the subscribers.
//!
//! # Collecting
//!
//! 3. Load the root, and take the backlog's commits out of their links. The root is not written, so a
//!    subscriber makes no writer retry, and never has to finish a writer's edit.
//! 4. If the commits add up to the lag, deliver them. Otherwise some were dropped: deliver the loaded state.
//! 5. Move the cursor up to the inbox's count, and run the fence that the committer ran.
//! 6. With nothing to collect, register the waker and look again, as a commit in between woke nobody.
//!
//! # Invariants
//!
//! - A backlog holds the latest commits, in commit order and with no gap. So step 4 notices every loss.
//! - A writer may read an old cursor, and so overestimate a lag. That can cost a resync, and nothing else,
//!   so the cursor needs no ordering.
//! - A state is written in place only while nobody subscribes, as only the root gives the changes an order. Subscribing
//!   closes it, so each write is in the subscriber's first state or in its backlog.
//! - A link that was taken is empty. A delivered change is freed without waiting for another write.

mod backlog;
mod inbox;
mod subscription;

pub use subscription::{FeedEvent, Subscription};

use crate::{
    root::{Edited, Root},
    trie::{Pinned, Transaction},
};
use inbox::Published;
use std::sync::Arc;

/// Changes that a subscriber may fall behind by, unless it chooses its own limit.
pub(crate) const DEFAULT_LAG_LIMIT: usize = 65_536;

/// A state `S` that threads replace without a lock, and subscribers to the changes `C` that they make.
///
/// [`SnapshotMap`](crate::SnapshotMap) is a `Feed` of one map. Use `Feed` itself when several
/// collections must change in one step. `S` is cloned often, so build it from snapshots and `Arc`s.
/// Dropping the feed ends its subscriptions, once they have delivered what is queued.
///
/// ```
/// use kube_lockfree_core::{Feed, FeedEvent};
///
/// let total: Feed<u32, &str> = Feed::new(0);
/// let mut subscription = total.subscribe();
/// total.update(|total| Some((total + 5, vec!["added five"])));
///
/// assert!(matches!(subscription.try_next(), Some(FeedEvent::Initial(0))));
/// assert!(matches!(subscription.try_next(), Some(FeedEvent::Change("added five"))));
/// assert_eq!(total.snapshot(), 5);
/// ```
pub struct Feed<S: Clone, C> {
    root: Arc<Root<Published<S, C>>>,
}

impl<S: Clone, C> Feed<S, C> {
    /// A feed with no subscribers.
    pub fn new(state: S) -> Self {
        Self { root: Arc::new(Root::new(Published::new(state))) }
    }

    /// Looks at the current state without cloning it. A slow `read` delays nobody.
    #[inline]
    pub fn read<R>(&self, read: impl FnOnce(&S) -> R) -> R {
        self.root.read(|published| read(&published.state))
    }

    /// A clone of the current state.
    #[must_use]
    pub fn snapshot(&self) -> S {
        self.read(S::clone)
    }

    /// Replaces the state and queues the changes in one step, and says whether it did.
    ///
    /// `edit` returns `None` to write nothing. It may run more than once, and on other writers'
    /// threads, so it must be a pure function of the state and must not write to this feed.
    pub fn update(&self, edit: impl Fn(&S) -> Option<(S, Vec<C>)> + Send + Sync + 'static) -> bool {
        self.write_fairly(move |state, _| {
            let next = edit(state);
            let wrote = next.is_some();
            (next, wrote)
        })
    }

    /// Subscribes with a lag limit of 65,536 changes.
    pub fn subscribe(&self) -> Subscription<S, C> {
        self.subscribe_with_limit(DEFAULT_LAG_LIMIT)
    }

    /// Subscribes. Once more than `lag_limit` changes wait for this subscriber, they are freed, and
    /// it gets [`FeedEvent::Resync`] in their place.
    pub fn subscribe_with_limit(&self, lag_limit: usize) -> Subscription<S, C> {
        self.subscribe_to(lag_limit, Some)
    }

    /// Subscribes to the changes that `select` picks out.
    pub(crate) fn subscribe_to<D>(
        &self,
        lag_limit: usize,
        select: fn(C) -> Option<D>,
    ) -> Subscription<S, D, C> {
        Subscription::open(Arc::clone(&self.root), lag_limit, select)
    }

    /// How many changes the slowest subscriber has yet to collect.
    #[must_use]
    pub fn max_lag(&self) -> usize {
        self.root.peek(|published, _| published.max_lag())
    }

    /// Ends every subscription, later ones too, once it has delivered what is queued.
    pub(crate) fn close(&self) {
        self.root.update(|published| (Some(published.closed()), ()));
    }

    /// As [`Root::peek`].
    #[inline]
    pub(crate) fn peek<R>(&self, peek: impl FnOnce(&S, Option<&Pinned>) -> R) -> R {
        self.root.peek(|published, pinned| peek(&published.state, pinned))
    }

    /// As [`Root::update_in_place`].
    #[inline]
    pub(crate) fn write_in_place<R>(
        &self,
        open: impl Fn(&S) -> Option<S>,
        edit: impl for<'g> Fn(&'g S, &Transaction<'g>) -> R,
    ) -> Option<R> {
        self.root.update_in_place(
            |published| {
                Some(
                    published
                        .publishing((!published.has_subscribers()).then(|| open(&published.state))??, &[]),
                )
            },
            |published, transaction| edit(&published.state, transaction),
        )
    }

    pub(crate) fn write<I, R>(&self, edit: impl Fn(&S) -> Edited<(S, I), R>) -> R
    where
        I: IntoIterator<Item = C>,
    {
        self.root.update(|published| published.edited(edit(&published.state)))
    }

    /// `edit` is also told whether anybody would get its changes.
    pub(crate) fn write_fairly<I, R>(
        &self,
        edit: impl Fn(&S, bool) -> Edited<(S, I), R> + Send + Sync + 'static,
    ) -> R
    where
        I: IntoIterator<Item = C>,
    {
        self.root.update_fairly(move |published| {
            published.edited(edit(&published.state, published.has_subscribers()))
        })
    }

    /// Says whether it wrote. No part may be empty, and a subscriber frees the changes part by part.
    pub(crate) fn write_in_parts(&self, edit: impl Fn(&S) -> Option<(S, Vec<Arc<[C]>>)>) -> bool {
        self.root.update(|published| match edit(&published.state) {
            Some((next, parts)) => (Some(published.publishing(next, &parts)), true),
            None => (None, false),
        })
    }
}

impl<S: Clone + Default, C> Default for Feed<S, C> {
    fn default() -> Self {
        Self::new(S::default())
    }
}

impl<S: Clone, C> Drop for Feed<S, C> {
    fn drop(&mut self) {
        if self.root.peek(|published, _| published.has_subscribers()) {
            self.close();
        }
    }
}

opaque_debug!(Feed<S: Clone, C>, max_lag: |it| it.max_lag());
