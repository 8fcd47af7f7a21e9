//! A feed's state and its subscribers' queues, as one immutable value.
//!
//! Because they change together, every subscriber sees the changes in the order of their commits.

use crate::{
    primitives::AtomicWaker,
    root::{Edited, State},
    stack::Stack,
    trie::Trie,
};
use std::sync::Arc;

pub(super) struct Subscriber {
    pub(super) waker: AtomicWaker,
    pub(super) lag_limit: usize,
}

pub(super) struct Inbox<C> {
    subscriber: Arc<Subscriber>,
    /// Empty once `lag` has passed the subscriber's limit.
    pub(super) commits: Stack<Arc<[C]>>,
    lag: usize,
    /// Spreads the inboxes over the trie.
    id: u64,
}

impl<C> Inbox<C> {
    pub(super) fn has_overflowed(&self) -> bool {
        self.lag > self.subscriber.lag_limit
    }

    fn emptied(&self) -> Self {
        Self { subscriber: Arc::clone(&self.subscriber), commits: Stack::new(), lag: 0, id: self.id }
    }

    fn with(&self, commit: &Arc<[C]>) -> Self {
        let mut next = Self { lag: self.lag.saturating_add(commit.len()), ..self.emptied() };
        if !next.has_overflowed() {
            next.commits = self.commits.pushed(Arc::clone(commit));
        }
        next
    }
}

impl<C> Clone for Inbox<C> {
    fn clone(&self) -> Self {
        Self { commits: self.commits.clone(), lag: self.lag, ..self.emptied() }
    }
}

pub(super) struct Published<S, C> {
    pub(super) state: S,
    inboxes: Trie<Inbox<C>>,
    next_id: u64,
    is_closed: bool,
    /// Whether the write that made this value gave the subscribers something to wake for.
    has_news: bool,
}

/// What a subscriber finds in its inbox.
pub(super) enum Mail<S, C> {
    Nothing,
    Closed,
    Commits(Stack<Arc<[C]>>),
    Overflowed(S),
}

impl<S: Clone, C> Published<S, C> {
    pub(super) fn new(state: S) -> Self {
        Self { state, inboxes: Trie::Empty, next_id: 0, is_closed: false, has_news: false }
    }

    pub(super) fn edited<R>(&self, edit: Edited<(S, impl IntoIterator<Item = C>), R>) -> Edited<Self, R> {
        let (next, result) = edit;
        (next.map(|(state, changes)| self.publishing(state, changes)), result)
    }

    fn publishing(&self, state: S, changes: impl IntoIterator<Item = C>) -> Self {
        let commit: Option<Arc<[C]>> = (!self.inboxes.is_empty()).then(|| changes.into_iter().collect());
        let (inboxes, has_news) = match commit {
            Some(commit) if !commit.is_empty() => (self.inboxes.map(&|inbox| inbox.with(&commit)), true),
            _ => (self.inboxes.clone(), false),
        };
        Self { state, inboxes, next_id: self.next_id, is_closed: self.is_closed, has_news }
    }

    pub(super) fn closed(&self) -> Option<Self> {
        (!self.inboxes.is_empty()).then(|| Self { is_closed: true, has_news: true, ..self.clone() })
    }

    pub(super) fn subscribed(&self, subscriber: &Arc<Subscriber>) -> Edited<Self, (u64, S)> {
        let id = self.next_id;
        let mut next = Self { next_id: id + 1, ..self.clone() };
        let inbox = Inbox { subscriber: Arc::clone(subscriber), commits: Stack::new(), lag: 0, id };
        next.inboxes.add(id, inbox, &|inbox| inbox.id);
        (Some(next), (id, self.state.clone()))
    }

    pub(super) fn with_inbox(&self, id: u64, inbox: Option<Inbox<C>>) -> Self {
        let mut next = self.clone();
        next.inboxes.replace(id, |inbox| inbox.id == id, inbox);
        next
    }

    pub(super) fn collected(&self, id: u64) -> Edited<Self, Mail<S, C>> {
        match self.inboxes.find(id, |inbox| inbox.id == id) {
            Some(inbox) if inbox.lag > 0 => {
                let mail = if inbox.has_overflowed() {
                    Mail::Overflowed(self.state.clone())
                } else {
                    Mail::Commits(inbox.commits.clone())
                };
                (Some(self.with_inbox(id, Some(inbox.emptied()))), mail)
            }
            _ => (None, if self.is_closed { Mail::Closed } else { Mail::Nothing }),
        }
    }

    pub(super) fn max_lag(&self) -> usize {
        self.inboxes.iter().map(|inbox| inbox.lag).max().unwrap_or(0)
    }
}

impl<S: Clone, C> Clone for Published<S, C> {
    fn clone(&self) -> Self {
        self.publishing(self.state.clone(), [])
    }
}

impl<S: Clone, C> State for Published<S, C> {
    fn on_commit(&self) {
        if self.has_news {
            self.inboxes.iter().for_each(|inbox| inbox.subscriber.waker.wake());
        }
    }
}
