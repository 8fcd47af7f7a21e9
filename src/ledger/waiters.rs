//! Those who wait for a ledger to catch up with a write, filed under what could end their wait.
//!
//! So an event costs the same however many wait for other objects.

use super::{KeyRef, Ledger, ObjectKey, catch_up::Write, record::Held};
use crate::{
    ResourceVersion,
    plain::{Groups, Map, Set, Trim},
};
use derive_where::derive_where;
use futures::channel::oneshot;
use std::{collections::BTreeSet, hash::Hash, mem};

/// Somebody who waits, for a ledger of watches `W` and states `V`.
pub struct Waiter<W, V> {
    /// What it waits for.
    pub write: Write<W>,
    /// Picks out a state that is too early whatever its version.
    pub is_too_early: Box<dyn Fn(&V) -> bool + Send>,
    /// Hears when the ledger has caught up. The waiter leaves by dropping the receiver.
    pub done: oneshot::Sender<()>,
}

type Id = u64;

/// A watch, and a version that it has yet to reach.
type Filing<W> = (W, u64);

type Filed<W, V> = (Waiter<W, V>, Option<Filing<W>>);

/// The waiters of one ledger. Tell it what the ledger is told, and then have it release them.
#[derive_where(Default)]
pub struct Waiters<W, V> {
    all: Map<Id, Filed<W, V>>,
    by_key: Groups<ObjectKey, Id>,
    by_namespace: Groups<Box<str>, Id>,
    by_laggard: Map<W, BTreeSet<(u64, Id)>>,
    to_check: Set<Id>,
    moved: Set<W>,
    next_id: Id,
    /// At this many waiters, those that have left are swept out.
    sweep_at: usize,
}

impl<W: Copy + Hash + Eq, V: Held> Waiters<W, V> {
    /// Adds one, for the next [`Self::release`] to check.
    pub fn add(&mut self, waiter: Waiter<W, V>) {
        if self.all.len() >= self.sweep_at {
            self.to_check.extend(
                self.all.iter().filter(|(_, (waiter, _))| waiter.done.is_canceled()).map(|(id, _)| *id),
            );
            self.sweep_at = 2 * self.all.len().saturating_sub(self.to_check.len()) + 16;
        }
        self.next_id += 1;
        let (id, key) = (self.next_id, &waiter.write.key);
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

    /// Releases those that `ledger` has caught up with, and drops some that have left.
    pub fn release(&mut self, ledger: &Ledger<W, V>) {
        let reached = |watch: W| ledger.watches.progress.get(&watch)?.reached.as_ref();
        for watch in mem::take(&mut self.moved) {
            if let Some((filed, reached)) = self.by_laggard.get(&watch).zip(reached(watch)) {
                self.to_check.extend(filed.range(..=(reached.rank(), Id::MAX)).map(|(_, id)| *id));
            }
        }
        for id in mem::take(&mut self.to_check) {
            let Some((waiter, filed)) = self.all.remove(&id) else { continue };
            if let Some((watch, rank)) = filed
                && let Some(filed) = self.by_laggard.get_mut(&watch)
                && filed.remove(&(rank, id))
                && filed.is_empty()
            {
                self.by_laggard.remove(&watch);
            }
            let Write { key, version, .. } = &waiter.write;
            match ledger.laggard(&waiter.write, &waiter.is_too_early) {
                Some(watch) if !waiter.done.is_canceled() => {
                    let is_ahead = |version: &&ResourceVersion| {
                        version.is_orderable() && Some(*version) > reached(watch)
                    };
                    let filed = version.as_ref().filter(is_ahead).map(|version| (watch, version.rank()));
                    if let Some((_, rank)) = filed {
                        self.by_laggard.entry(watch).or_default().insert((rank, id));
                    }
                    self.all.insert(id, (waiter, filed));
                }
                _ => {
                    self.by_key.remove(key, &id);
                    self.by_namespace.remove(key.as_key_ref().namespace, &id);
                    self.all.trim();
                    waiter.done.send(()).ok();
                }
            }
        }
    }
}

opaque_debug!(Waiters<W, V>, len: |it| it.all.len());
opaque_debug!(Waiter<W, V>);
