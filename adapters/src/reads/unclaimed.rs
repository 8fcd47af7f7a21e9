//! The causes of the requests that kube has been given, until a reconcile takes them.
//!
//! Neither snapshots nor prompt freeing matter here, so this is an scc map, which locks one bucket for each call.

use crate::observe::Causes;
use kube_lockfree_core::ledger::ObjectKey;
use scc::hash_map::{Entry, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Unclaimed {
    causes: HashMap<ObjectKey, Causes>,
    is_asked: AtomicBool,
}

impl Unclaimed {
    pub(crate) fn add(&self, object: ObjectKey, causes: Causes) {
        match self.causes.entry_sync(object) {
            Entry::Occupied(mut earlier) if self.is_asked.load(Relaxed) => {
                earlier.get_mut().0.merge(&causes.0)
            }
            // A program that never asks pays for the latest request alone.
            entry => drop(entry.insert_entry(causes)),
        }
    }

    pub(super) fn take(&self, object: &ObjectKey) -> Causes {
        self.is_asked.store(true, Relaxed);
        self.causes.remove_sync(object).map(|(_, causes)| causes).unwrap_or_default()
    }

    pub(super) fn forget(&self, object: &ObjectKey) {
        self.causes.remove_sync(object);
    }

    pub(crate) fn objects(&self) -> Vec<ObjectKey> {
        let mut objects = Vec::new();
        self.causes.iter_sync(|object, _| {
            objects.push(object.clone());
            true
        });
        objects
    }
}
