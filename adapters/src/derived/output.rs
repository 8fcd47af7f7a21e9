//! Publishes what a round has computed.
//!
//! A doubt is set before the rows change, and lifted after. So an outdated or missing row never passes for a current
//! one.

use super::status::{Standing, Status};
use crate::{
    cache::{RowUpdate, Upset, object_named_by},
    collection::RowKey,
    error::{Error, ErrorKind},
    observe::CauseKind,
    pace::{TimeSlice, apply_in_slices},
    watch::{Notice, Readers},
};
use kube_lockfree_core::{
    SnapshotMap,
    derivation::{Derivation, Resolved},
    table::Table,
};
use std::{hash::Hash, sync::Arc};

/// For each commit, so that a refusal of many rows floods neither the log nor the subscribers.
const MOST_REPORTED: usize = 10;

/// The errors that are new in this round.
#[derive(Default)]
pub(super) struct Report(Vec<Error>);

impl Report {
    pub(super) fn add(&mut self, error: &Error) {
        if self.0.len() < MOST_REPORTED && error.kind() != ErrorKind::Unlisted && !self.0.contains(error) {
            self.0.push(error.clone());
        }
    }
}

type RowTable<K, V> = Table<K, Arc<V>, RowUpdate<K, Arc<V>>>;

pub(super) struct Output<K, V> {
    pub(super) rows: Arc<RowTable<K, V>>,
    pub(super) status: Arc<Status<K>>,
}

pub(super) fn set<Key: Hash + Eq + Clone>(errors: &SnapshotMap<Key, Error>, key: Key, error: Option<&Error>) {
    match error {
        Some(error) => errors.insert(key, error.clone()),
        None => errors.remove(&key),
    };
}

impl<K: RowKey, V: PartialEq + Send + Sync + 'static> Output<K, V> {
    pub(super) async fn commit<Key: RowKey>(
        &self,
        derivation: &mut Derivation<(usize, Key), K, V, Error>,
        report: &mut Report,
        slice: &mut TimeSlice,
    ) {
        let Status { name, doubts, conflicts, .. } = &*self.status;
        let (mut writes, mut upsets) = (Vec::new(), Vec::new());
        for key in derivation.take_touched() {
            let Resolved { write, doubt, rivals } = derivation.resolve(&key, self.rows.get(&key).as_ref());
            if doubt != doubts.get(&key).as_ref() {
                doubt.into_iter().for_each(|doubt| set(doubts, key.clone(), Some(doubt)));
                upsets.push((key.clone(), doubt.is_none()));
            }
            let conflict = rivals.map(|[(_, winner), (_, loser)]| {
                Error::conflict(name, object_named_by(winner), object_named_by(loser))
            });
            if conflict != conflicts.get(&key) {
                conflict.iter().for_each(|conflict| report.add(conflict));
                set(conflicts, key.clone(), conflict.as_ref());
            }
            writes.extend(write.map(|row| (key, row)));
            slice.step().await;
        }
        if !writes.is_empty() {
            tracing::trace!(source = %name, edits = writes.len(), "commit");
            apply_in_slices(&self.rows, writes).await;
        }
        for (key, is_lifted) in upsets {
            if is_lifted {
                doubts.remove(&key);
            }
            self.rows.publish(RowUpdate::Upset(Arc::new(Upset { key, states: Vec::new() })));
            slice.step().await;
        }
    }

    /// An input has logged its own errors.
    pub(super) fn announce(&self, report: &mut Report) {
        for error in report.0.drain(..) {
            if error.origin() == &*self.status.name {
                tracing::warn!(source = %self.status.name, %error, "a derived row has failed or conflicts");
            }
            self.rows.publish(RowUpdate::Notice(Notice::Failed(error)));
        }
    }

    pub(super) fn set_standing(&self, is_waiting: bool, lapse: Option<Error>) {
        let earlier = self.status.standing();
        let is_ready = earlier.is_ready || !is_waiting && lapse.is_none();
        let next = Standing { is_ready, is_waiting, lapse, stopped: None };
        if next == earlier {
            return;
        }
        let [was, is] = [&earlier, &next].map(|standing| standing.lapse.as_ref().map(Error::kind));
        self.status.set_standing(next);
        if was != is {
            let readers = [Readers::Anywhere { were_answered: was.is_none() }];
            let kind = if is.is_some() { CauseKind::Failure } else { CauseKind::Recovery };
            self.rows.publish(RowUpdate::Notice(Notice::Outdated(readers.into(), kind)));
        }
    }
}

impl<K, V> Clone for Output<K, V> {
    fn clone(&self) -> Self {
        Self { rows: Arc::clone(&self.rows), status: Arc::clone(&self.status) }
    }
}
