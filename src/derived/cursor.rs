//! A subscription that is read only as far as one edition, however many updates wait behind that.

use crate::{
    FeedEvent, Subscription,
    table::{Table, TableEvent, TableSnapshot, Update},
};
use futures::StreamExt;
use std::{
    mem,
    task::{Context, Poll},
};

pub(super) struct Cursor<K, V, T> {
    updates: Subscription<TableSnapshot<K, V, T>, Update<K, V>>,
    peeked: Option<TableEvent<K, V, T>>,
    /// The edition that the last event has led to.
    taken: u64,
    /// The updates up to this edition were dropped, as it fell behind.
    missed_until: u64,
    /// The edition of the last round.
    used: u64,
}

impl<K: Clone, V: Clone, T> Cursor<K, V, T> {
    /// Also returns the state from which it goes on.
    pub(super) fn open(table: &Table<K, V, T>) -> (Self, TableSnapshot<K, V, T>) {
        let mut updates = table.subscribe_to_updates();
        let Some(FeedEvent::Initial(state)) = updates.try_next() else {
            unreachable!("that is always the first event")
        };
        (Self { updates, peeked: None, taken: state.edition, missed_until: 0, used: state.edition }, state)
    }

    /// Whether the table has gone on since the last round, or has ended. If not, it wakes the task when it does.
    pub(super) fn has_updates(&mut self, cx: &mut Context<'_>) -> bool {
        if self.peeked.is_some() || self.taken > self.used {
            return true;
        }
        let Poll::Ready(event) = self.updates.poll_next_unpin(cx) else { return false };
        self.peeked = event;
        true
    }

    /// The next update that the state at `edition` shows.
    pub(super) fn next_until(&mut self, edition: u64) -> Option<Update<K, V>> {
        while self.taken < edition {
            match self.peeked.take().or_else(|| self.updates.try_next())? {
                FeedEvent::Change(update) => {
                    self.taken += 1;
                    return Some(update);
                }
                FeedEvent::Initial(state) | FeedEvent::Resync(state) => {
                    (self.taken, self.missed_until) = (state.edition, state.edition);
                }
            }
        }
        None
    }

    /// Says that a round uses `edition`. The result says whether any update since the last one was missed.
    pub(super) fn stop_at(&mut self, edition: u64) -> bool {
        mem::replace(&mut self.used, edition) < self.missed_until.min(edition)
    }
}
