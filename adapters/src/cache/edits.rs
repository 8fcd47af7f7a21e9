//! The ledger's differences on their way to a cache's tables.

use super::{
    undecodable::{Undecodables, Upset},
    update::{Contents, Objects, Update},
};
use crate::{
    error::Error,
    object::{Stored, Undecodable, Watchable, built_in_terms},
    pace::apply_in_slices,
};
use kube_lockfree_core::{
    Observation,
    ledger::{ObjectKey, Sink},
    table::SLICE,
};
use std::{collections::HashMap, mem, sync::Arc};

pub(super) struct Edits<K> {
    pub(super) objects: Arc<Objects<K>>,
    pub(super) undecodables: Arc<Undecodables>,
    /// In order and never merged: an object that came and went must still be reported.
    rows: Vec<(ObjectKey, Option<Arc<K>>)>,
    upsets: HashMap<ObjectKey, Option<Arc<Undecodable>>>,
    errors: Vec<Error>,
    /// The table before the last commit, kept until the next one or until the task rests.
    ///
    /// Otherwise a subscriber would free the old objects while this task allocates new ones. In a burst the two would
    /// then spend much of their time on the allocator's lock.
    pub(super) retired: Option<Contents<K>>,
}

impl<K: Watchable> Edits<K> {
    pub(super) fn new(objects: Arc<Objects<K>>, undecodables: Arc<Undecodables>) -> Self {
        let (rows, upsets, errors) = Default::default();
        Self { objects, undecodables, rows, upsets, errors, retired: None }
    }

    /// Makes the edits visible, and returns an error for each bad state among them.
    pub(super) async fn commit(&mut self, source: &str) -> Vec<Error> {
        let upsets = mem::take(&mut self.upsets);
        let earlier = (!upsets.is_empty()).then(|| self.undecodables.snapshot());
        // Marks come before the rows change and go after, so that no bad object passes for absent.
        let mark = |is_bad: bool| {
            if !upsets.is_empty() {
                let marks = upsets.iter().filter(|(_, state)| state.is_some() == is_bad);
                self.undecodables.apply(marks.map(|(key, state)| (key.clone(), state.clone())));
            }
        };
        mark(true);
        if !self.rows.is_empty() {
            tracing::trace!(source, edits = self.rows.len(), "commit");
            // A large commit has its old objects freed on another thread.
            self.retired = (self.rows.len() <= SLICE).then(|| self.objects.snapshot());
            apply_in_slices(&self.objects, mem::take(&mut self.rows)).await;
        }
        mark(false);
        for (key, state) in upsets {
            let bad = earlier.iter().filter_map(|earlier| earlier.get(&key)).chain(&state);
            let bad = bad.map(|bad| bad.has_labels_and_owners.then(|| built_in_terms(&bad.meta).collect()));
            let good = self.objects.get(&key).map(|good| Some(built_in_terms(good.meta()).collect()));
            let states = bad.chain(good).collect();
            self.objects.publish(Update::Upset(Arc::new(Upset { key, states })));
        }
        mem::take(&mut self.errors)
    }

    fn unmark(&mut self, key: &ObjectKey) {
        if self.upsets.contains_key(key) || self.undecodables.read(|all| all.get(key).is_some()) {
            self.upsets.insert(key.clone(), None);
        }
    }
}

impl<K: Watchable> Sink<Stored<K>> for Edits<K> {
    fn show(&mut self, key: &ObjectKey, state: &Stored<K>, observation: Observation) {
        if observation == Observation::Recreated {
            self.rows.push((key.clone(), None));
        }
        match &state.object {
            Ok(object) => {
                self.rows.push((key.clone(), Some(Arc::clone(object))));
                if observation != Observation::New {
                    self.unmark(key);
                }
            }
            Err(undecodable) => {
                self.upsets.insert(key.clone(), Some(Arc::clone(undecodable)));
                self.errors.push(undecodable.error.clone());
            }
        }
    }

    fn hide(&mut self, key: &ObjectKey, _: &Stored<K>) {
        self.rows.push((key.clone(), None));
        self.unmark(key);
    }
}
