//! Those who wait for a ledger to catch up with a write, filed under what could end their wait.
//!
//! So an event costs the same however many wait for other objects.

use super::{KeyRef, Ledger, ObjectKey, catch_up::Write, record::Held};
use crate::{
    ResourceVersion,
    plain::{Groups, Map, Set, Trim},
};
use std::{collections::BTreeSet, fmt, hash::Hash, mem};

/// Somebody who waits, for a ledger of watches `W` and states `V`.
pub trait Waiter<W, V> {
    /// What it waits for.
    fn write(&self) -> &Write<W>;
    /// Picks out a state that is too early whatever its version.
    fn is_too_early(&self, state: &V) -> bool;
    /// Whether it has stopped waiting.
    fn has_left(&self) -> bool;
}

type Id = u64;

/// The waiters `T` of one ledger. Tell it what the ledger is told, and then ask whom to release.
pub struct Waiters<W, T> {
    /// With the watch and the version that each is filed under, if that has yet to be reached.
    all: Map<Id, (T, Option<(W, u64)>)>,
    by_key: Groups<ObjectKey, Id>,
    by_namespace: Groups<Box<str>, Id>,
    by_laggard: Map<W, BTreeSet<(u64, Id)>>,
    to_check: Set<Id>,
    moved: Set<W>,
    next_id: Id,
    /// At this many waiters, those that have left are swept out.
    sweep_at: usize,
}

impl<W: Copy + Hash + Eq, T> Waiters<W, T> {
    /// Adds one, for the next [`Self::release`] to check.
    pub fn add<V>(&mut self, waiter: T)
    where
        T: Waiter<W, V>,
    {
        if self.all.len() >= self.sweep_at {
            self.to_check
                .extend(self.all.iter().filter(|(_, (waiter, _))| waiter.has_left()).map(|(id, _)| *id));
            self.sweep_at = 2 * self.all.len().saturating_sub(self.to_check.len()) + 16;
        }
        self.next_id += 1;
        let (id, key) = (self.next_id, &waiter.write().key);
        self.by_key.insert(key.clone(), id);
        self.by_namespace.insert(key.as_key_ref().namespace.into(), id);
        self.all.insert(id, (waiter, None));
        self.to_check.insert(id);
    }

    /// Notes that `watch` has had an event for `key`.
    pub fn on_event(&mut self, watch: W, key: KeyRef<'_>) {
        if !self.all.is_empty() {
            self.to_check.extend(self.by_key.get(&key));
            self.moved.insert(watch);
        }
    }

    /// Notes that a watch of this namespace, or for `None` of all, has listed or was removed.
    pub fn on_changeover(&mut self, namespace: Option<&str>) {
        match namespace {
            Some(namespace) => self.to_check.extend(self.by_namespace.get(namespace)),
            None => self.to_check.extend(self.all.keys()),
        }
    }

    /// Takes out those that `ledger` has caught up with, and some that have left.
    pub fn release<V: Held>(&mut self, ledger: &Ledger<W, V>) -> Vec<T>
    where
        T: Waiter<W, V>,
    {
        let reached = |watch: W| ledger.watches.progress.get(&watch)?.reached.as_ref();
        for watch in mem::take(&mut self.moved) {
            if let Some((filed, reached)) = self.by_laggard.get(&watch).zip(reached(watch)) {
                self.to_check.extend(filed.range(..=(reached.rank(), Id::MAX)).map(|(_, id)| *id));
            }
        }
        let mut released: Vec<T> = Vec::new();
        for id in mem::take(&mut self.to_check) {
            let Some((waiter, filed)) = self.all.remove(&id) else { continue };
            if let Some((watch, rank)) = filed
                && let Some(filed) = self.by_laggard.get_mut(&watch)
                && filed.remove(&(rank, id))
                && filed.is_empty()
            {
                self.by_laggard.remove(&watch);
            }
            let Write { key, version, .. } = waiter.write();
            match ledger.laggard(waiter.write(), |state| waiter.is_too_early(state)) {
                Some(watch) if !waiter.has_left() => {
                    let is_ahead = |version: &&ResourceVersion| {
                        version.is_orderable() && Some(*version) > reached(watch)
                    };
                    let filed = version.as_ref().filter(is_ahead).map(|version| (watch, version.rank()));
                    filed.iter().for_each(|(_, rank)| {
                        _ = self.by_laggard.entry(watch).or_default().insert((*rank, id))
                    });
                    self.all.insert(id, (waiter, filed));
                }
                _ => {
                    self.by_key.remove(key, &id);
                    self.by_namespace.remove(key.as_key_ref().namespace, &id);
                    self.all.trim();
                    released.push(waiter);
                }
            }
        }
        released
    }
}

impl<W, T> Default for Waiters<W, T> {
    fn default() -> Self {
        let (all, by_key, by_namespace, by_laggard, to_check, moved) = Default::default();
        Self { all, by_key, by_namespace, by_laggard, to_check, moved, next_id: 0, sweep_at: 0 }
    }
}

impl<W, T> fmt::Debug for Waiters<W, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiters").field("len", &self.all.len()).finish_non_exhaustive()
    }
}
