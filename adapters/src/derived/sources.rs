//! Follows the collections whose rows a function is run for, and makes those rows due.

use super::wiring::{TURN, Wiring};
use crate::{
    cache::RowUpdate,
    collection::{Collection, Keys, RowKey},
    error::Error,
    pace::TimeSlice,
    watch::{Notice, Readers},
};
use futures::{StreamExt, stream::BoxStream};
use kube_lockfree_core::derivation::Derivation;
use std::{
    mem,
    task::{Context, Poll},
};

/// The position of a source among those that are merged, and a key in it.
pub(super) type SourceKey<Key> = (usize, Key);

/// Source rows that are due. They may be many, so they are gone through in slices.
struct Sweep<Key> {
    source: usize,
    keys: Keys<Key>,
    only_failed: bool,
}

pub(super) struct Sources<C: Collection> {
    pub(super) collections: Vec<C>,
    updates: Vec<BoxStream<'static, RowUpdate<C::Key, C::Row>>>,
    /// Until then no row is due.
    pub(super) have_listed: bool,
    sweeps: Vec<Sweep<C::Key>>,
}

impl<C: Collection> Sources<C> {
    /// Subscribes now, which is before any row is read.
    pub(super) fn new(collections: Vec<C>) -> Self {
        let updates = collections.iter().map(|source| source.filtered_updates().boxed()).collect();
        Self { collections, updates, have_listed: false, sweeps: Vec::new() }
    }

    /// Gives each source a turn, and says whether any had something.
    pub(super) fn take_turns<K: RowKey, V: PartialEq>(
        &mut self,
        cx: &mut Context<'_>,
        derivation: &mut Derivation<SourceKey<C::Key>, K, V, Error>,
        wiring: &mut Wiring,
    ) -> bool {
        let mut took_any = !self.have_listed && self.start(wiring);
        for source in 0..self.updates.len() {
            for _ in 0..TURN {
                let Poll::Ready(Some(update)) = self.updates[source].poll_next_unpin(cx) else { break };
                wiring.notes.note(&update);
                took_any = true;
                match update {
                    _ if !self.have_listed => {}
                    RowUpdate::Changed(change) => derivation.request((source, change.key().clone())),
                    RowUpdate::Upset(upset) => derivation.request((source, upset.key.clone())),
                    RowUpdate::Resync(_) => self.plan_sweep(source),
                    RowUpdate::Notice(Notice::Outdated(readers, _)) => {
                        readers.iter().for_each(|readers| self.plan_sweep_of(source, readers));
                    }
                    _ => {}
                }
            }
        }
        took_any
    }

    pub(super) async fn sweep<K: RowKey, V: PartialEq>(
        &mut self,
        derivation: &mut Derivation<SourceKey<C::Key>, K, V, Error>,
        slice: &mut TimeSlice,
    ) {
        for Sweep { source, keys, only_failed } in mem::take(&mut self.sweeps) {
            for key in keys.map(move |key| (source, key)) {
                if !only_failed || derivation.has_failed(&key) {
                    derivation.request(key);
                }
                slice.step().await;
            }
        }
    }

    /// Says whether all have listed now. One that is refused gives notice when it is no longer.
    fn start(&mut self, wiring: &mut Wiring) -> bool {
        self.have_listed = true;
        for source in &self.collections {
            let verdict = source.verdict(None);
            if verdict.is_pending() {
                wiring.wait_for(source, None);
            }
            self.have_listed &= matches!(verdict, Poll::Ready(Ok(_)));
        }
        if self.have_listed {
            (0..self.collections.len()).for_each(|source| self.plan_sweep(source));
        }
        self.have_listed
    }

    fn plan_sweep(&mut self, source: usize) {
        self.sweeps.push(Sweep { source, keys: self.collections[source].keys(), only_failed: false });
    }

    /// A source row is in doubt whenever a tracked read of it would fail, so the same notices concern it.
    fn plan_sweep_of(&mut self, source: usize, readers: &Readers) {
        let (Readers::In { were_answered, .. } | Readers::Anywhere { were_answered }) = readers;
        let keys = self.collections[source].keys_read_by(readers);
        self.sweeps.push(Sweep { source, keys, only_failed: !were_answered });
    }
}
