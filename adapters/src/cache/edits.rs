//! The ledger's differences on their way to a cache's table.

use crate::{
    object::{Contents, Objects, Stored, Watchable},
    query::facts_in,
    runtime::{ROWS_FREED_IN_PLACE, Tokio},
};
use kube_lockfree_core::{
    Error, ObjectKey, Observation,
    ledger::Sink,
    table::{Commit, RowError, Update},
};
use std::{mem, sync::Arc};

#[derive_where::derive_where(Default)]
pub(super) struct Edits<K> {
    pub(super) commit: Commit<ObjectKey, Arc<K>>,
    /// One for each bad state.
    errors: Vec<Error>,
    /// The table before the last commit, kept until the next one or until the task rests.
    ///
    /// Otherwise a subscriber would free the old objects while this task allocates new ones. In a burst the two would
    /// then spend much of their time on the allocator's lock.
    pub(super) retired: Option<Contents<K>>,
}

impl<K: Watchable> Edits<K> {
    /// Makes the edits visible, and returns an error for each bad state among them.
    pub(super) async fn commit_to(&mut self, objects: &Objects<K>, source: &str) -> Vec<Error> {
        if !self.commit.is_empty() {
            tracing::trace!(source, edits = self.commit.len(), "commit");
            // A large commit has its old objects freed on another thread.
            self.retired = (self.commit.len() <= ROWS_FREED_IN_PLACE).then(|| objects.snapshot());
            objects.commit::<Tokio>(mem::take(&mut self.commit)).await;
        }
        mem::take(&mut self.errors)
    }
}

impl<K: Watchable> Sink<Stored<K>> for Edits<K> {
    fn show(&mut self, key: &ObjectKey, state: &Stored<K>, observation: Observation) {
        if observation == Observation::Recreated {
            self.commit.set(key.clone(), None);
        }
        match state.object.clone() {
            Ok(object) => self.commit.set(key.clone(), Some(object)),
            Err(bad) => {
                let error = bad.error.clone();
                self.errors.push(error.clone());
                self.commit.notify(Update::Failed(error.clone()));
                let error = match bad.has_labels_and_owners {
                    true => RowError::with_facts(error, move |add| facts_in(&bad.meta, add)),
                    false => error.into(),
                };
                self.commit.set_error(key.clone(), Some(error));
            }
        }
    }

    fn hide(&mut self, key: &ObjectKey, _: &Stored<K>) {
        self.commit.set(key.clone(), None);
    }
}
