//! Subscribes a controller to the caches that its reconciles read.

use super::trigger::{Trigger, Triggers};
use crate::{
    cache::{Cache, Update},
    object::Watchable,
    watch::Notice,
};
use futures::{StreamExt, future::ready, stream};
use kube_lockfree_core::{
    SnapshotSet,
    dependency::Dependencies,
    ledger::ObjectKey,
    source::Sender,
    table::{Term, TermSpace},
};
use std::sync::Arc;

/// What a read depends on when the server refuses it.
pub(super) fn coverage_term(cache: TermSpace) -> Term {
    cache.term("coverage")
}

#[derive(Clone)]
pub(super) struct Subscriptions {
    pub(super) dependencies: Dependencies<ObjectKey>,
    caches: Arc<SnapshotSet<TermSpace>>,
    to_controller: Sender<Triggers>,
}

impl Subscriptions {
    pub(super) fn new(to_controller: Sender<Triggers>) -> Self {
        Self { dependencies: Dependencies::new(), caches: Arc::default(), to_controller }
    }

    pub(super) fn add<Input: Watchable>(&self, input: &Cache<Input>) {
        let cache = input.objects().term_space();
        if self.caches.contains(&cache) {
            return;
        }
        // Subscribe before saying so: whoever finds the cache in the set reads it at once.
        let updates = input.updates();
        if !self.caches.insert(cache) {
            return;
        }
        let (dependencies, caches) = (self.dependencies.clone(), Arc::clone(&self.caches));
        let triggers = updates.filter_map(move |update| {
            ready(match update {
                Update::Notice(Notice::CoverageChanged) => {
                    Some(Trigger::Objects(dependencies.readers_of_topic(coverage_term(cache))))
                }
                other => Trigger::for_update(other, |changed| dependencies.readers_of(changed)),
            })
        });
        let unsubscribe = stream::once(async move {
            caches.remove(&cache);
            Trigger::Objects(Vec::new())
        });
        // If the controller is gone, there is nobody left to trigger.
        self.to_controller.send(Triggers::new(input.name(), triggers.chain(unsubscribe))).ok();
    }
}
