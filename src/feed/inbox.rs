//! A feed's state and its subscribers' inboxes, as one immutable value.

use super::backlog::Backlog;
use crate::{
    primitives::{AtomicU64, AtomicWaker},
    root::{Edited, State},
    trie::Trie,
};
use derive_where::derive_where;
use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
};

pub(super) struct Subscriber {
    pub(super) waker: AtomicWaker,
    pub(super) lag_limit: usize,
    /// The changes collected or skipped so far. Only the subscriber writes it.
    cursor: AtomicU64,
}

impl Subscriber {
    pub(super) fn new(lag_limit: usize) -> Self {
        Self { waker: AtomicWaker::new(), lag_limit, cursor: AtomicU64::new(0) }
    }

    fn lag_behind(&self, published: u64) -> usize {
        published.saturating_sub(self.cursor.load(Relaxed)).try_into().unwrap_or(usize::MAX)
    }
}

#[derive_where(Clone)]
struct Inbox<C> {
    subscriber: Arc<Subscriber>,
    backlog: Backlog<Arc<[C]>>,
    /// The changes committed since the subscription began.
    published: u64,
    /// Spreads the inboxes over the trie.
    id: u64,
}

impl<C> Inbox<C> {
    fn lag(&self) -> usize {
        self.subscriber.lag_behind(self.published)
    }

    fn with(&self, parts: &[Arc<[C]>]) -> Self {
        let published = self.published + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        let backlog = if self.subscriber.lag_behind(published) > self.subscriber.lag_limit {
            Backlog::EMPTY
        } else {
            parts.iter().fold(self.backlog.clone(), |backlog, part| backlog.pushed(Arc::clone(part)))
        };
        Self { subscriber: Arc::clone(&self.subscriber), backlog, published, id: self.id }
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
pub(super) enum Collected<S, C> {
    Nothing,
    Closed,
    /// Oldest first. None is empty.
    Commits(VecDeque<Arc<[C]>>),
    Resync(S),
}

impl<S: Clone, C> Published<S, C> {
    pub(super) fn new(state: S) -> Self {
        Self { state, inboxes: Trie::EMPTY, next_id: 0, is_closed: false, has_news: false }
    }

    pub(super) fn edited<R>(&self, edit: Edited<(S, impl IntoIterator<Item = C>), R>) -> Edited<Self, R> {
        let (next, result) = edit;
        let publish = |(state, changes): (S, _)| {
            let commit = self.has_subscribers().then(|| Arc::<[C]>::from_iter(changes));
            self.publishing(state, commit.filter(|commit| !commit.is_empty()).as_slice())
        };
        (next.map(publish), result)
    }

    /// The changes of one commit may come in several parts, of which none is empty.
    pub(super) fn publishing(&self, state: S, parts: &[Arc<[C]>]) -> Self {
        let has_news = !parts.is_empty();
        let inboxes =
            if has_news { self.inboxes.map(&|inbox| inbox.with(parts)) } else { self.inboxes.clone() };
        Self { state, inboxes, next_id: self.next_id, is_closed: self.is_closed, has_news }
    }

    pub(super) fn has_subscribers(&self) -> bool {
        !self.inboxes.is_empty()
    }

    pub(super) fn closed(&self) -> Self {
        Self { is_closed: true, has_news: true, ..self.clone() }
    }

    pub(super) fn subscribed(&self, subscriber: &Arc<Subscriber>) -> Edited<Self, (u64, S)> {
        let id = self.next_id;
        let mut next = Self { next_id: id + 1, ..self.clone() };
        let inbox = Inbox { subscriber: Arc::clone(subscriber), backlog: Backlog::EMPTY, published: 0, id };
        next.inboxes.whole().add(id, inbox, &|inbox| inbox.id);
        (Some(next), (id, self.state.clone()))
    }

    pub(super) fn unsubscribed(&self, id: u64) -> Self {
        let mut next = self.clone();
        next.inboxes.whole().replace(id, |inbox| inbox.id == id, None);
        next
    }

    /// Empties an inbox in place. Only its own subscriber may call this.
    pub(super) fn collect(&self, id: u64) -> Collected<S, C> {
        let Some(inbox) = self.inboxes.find(id, |inbox| inbox.id == id).filter(|inbox| inbox.lag() > 0)
        else {
            return if self.is_closed { Collected::Closed } else { Collected::Nothing };
        };
        let commits = inbox.backlog.take();
        let is_whole = commits.iter().map(|commit| commit.len()).sum::<usize>() == inbox.lag();
        let collected =
            if is_whole { Collected::Commits(commits) } else { Collected::Resync(self.state.clone()) };
        inbox.subscriber.cursor.store(inbox.published, Relaxed);
        collected
    }

    pub(super) fn max_lag(&self) -> usize {
        self.inboxes.iter().map(Inbox::lag).max().unwrap_or(0)
    }
}

impl<S: Clone, C> Clone for Published<S, C> {
    fn clone(&self) -> Self {
        self.publishing(self.state.clone(), &[])
    }
}

impl<S: Clone, C> State for Published<S, C> {
    fn on_commit(&self) {
        if self.has_news {
            self.inboxes.iter().for_each(|inbox| inbox.subscriber.waker.wake());
        }
    }
}
