//! What a derived collection shows, and how a round's results become one commit.

use super::derivation::{Derivation, Resolved, RowId};
use crate::{
    Error, ErrorKind, Health, SnapshotMap,
    collection::{Node, Request, Role, RowKey},
    coverage::{Coverage, Progress},
    runtime::{Runtime, TimeSlice},
    source::{self, Receiver},
    table::{Commit, MOST_REPORTED, RowError, Table, Update},
};
use derive_where::derive_where;
use std::{hash::Hash, sync::Arc};

/// The errors that subscribers have yet to hear of.
#[derive(Default)]
pub(super) struct NewErrors(Vec<Error>);

impl NewErrors {
    pub(super) fn add(&mut self, error: &Error) {
        if self.0.len() < MOST_REPORTED && error.kind() != ErrorKind::Unlisted && !self.0.contains(error) {
            self.0.push(error.clone());
        }
    }

    /// Adds the error of an input, if that is what `update` is.
    pub(super) fn pass_on<K, V>(&mut self, update: &Update<K, V>) {
        if let Update::Failed(error) = update {
            self.add(error);
        }
    }
}

/// For health and for people. Reads go by the errors in the table.
pub(super) struct Faults<K> {
    pub(super) failures: SnapshotMap<RowId, Error>,
    pub(super) conflicts: SnapshotMap<K, Error>,
}

pub(super) fn set<K: Hash + Eq + Send + Sync + 'static>(
    errors: &SnapshotMap<K, Error>,
    key: K,
    error: Option<Error>,
) {
    match error {
        Some(error) => errors.insert(key, error),
        None => errors.remove(&key),
    };
}

#[derive_where(Clone)]
pub(super) struct Output<K, V> {
    pub(super) table: Arc<Table<K, Arc<V>, V>>,
    pub(super) node: Arc<Node>,
    pub(super) faults: Arc<Faults<K>>,
}

impl<K: RowKey, V: PartialEq + Send + Sync + 'static> Output<K, V> {
    pub(super) fn new(name: &str) -> (Self, Receiver<Request>) {
        let ((requests, inbox), name) = (source::channel(name, usize::MAX), Arc::from(name));
        let mut coverage = Coverage::default();
        coverage.progress = Some(Progress::default());
        coverage.gaps.add(&Error::unlisted(&name, None));
        let table = Arc::new(Table::derived(&name, coverage));
        let faults = Arc::new(Faults { failures: SnapshotMap::new(), conflicts: SnapshotMap::new() });
        let (weak_table, of_health) = (Arc::downgrade(&table), Arc::clone(&faults));
        let health = move || {
            let Some(state) = weak_table.upgrade().map(|table| table.snapshot()) else {
                return Health::Healthy;
            };
            let (failures, conflicts) = (of_health.failures.snapshot(), of_health.conflicts.snapshot());
            // With no failures, any errors of rows are those of indexes.
            let health = if failures.is_empty() { state.health() } else { state.coverage().health() };
            health.with_errors_of_objects(failures.values().chain(conflicts.values()))
        };
        let node = Node::of_table(&name, &table, Role::Derived(requests, Box::new(health)));
        (Self { table, node, faults }, inbox)
    }

    /// Adds to `commit` what each key whose claims were touched must now show, and then `report`.
    pub(super) async fn resolve<S: RowKey, R: Runtime>(
        &self,
        derivation: &mut Derivation<(usize, S), K, V>,
        commit: &mut Commit<K, Arc<V>>,
        report: &mut NewErrors,
        slice: &mut TimeSlice,
    ) {
        let (name, shown) = (self.node.name(), self.table.snapshot());
        for key in derivation.take_touched() {
            let Resolved { write, error, rivals } = derivation.resolve(&key, shown.get(&key));
            let conflict = rivals.map(|[(_, winner), (_, loser)]| Error::conflict(name, winner, loser));
            if conflict != self.faults.conflicts.get(&key) {
                if let Some(conflict) = &conflict {
                    report.add(conflict);
                }
                set(&self.faults.conflicts, key.clone(), conflict);
            }
            if let Some(row) = write {
                commit.set(key.clone(), row);
            }
            if error.is_some() || shown.error(&key).is_some() {
                commit.set_error(key, error.map(RowError::from));
            }
            slice.step::<R>().await;
        }
        for error in report.0.drain(..) {
            // An input has logged its own errors.
            if error.origin() == &**name {
                tracing::warn!(source = %name, %error, "a derived row has failed or conflicts");
            }
            commit.notify(Update::Failed(error));
        }
    }
}
