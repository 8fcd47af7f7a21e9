//! Ties a tracker to one controller, and subscribes that to the collections which its reconciles read.

use super::{
    follower::{dropped, wake},
    wakeups::{Triggers, Wakeups},
};
use crate::{cache::Cache, collection::Collection, object::Watchable};
use futures::{StreamExt, stream};
use kube_lockfree_core::{
    SnapshotSet,
    source::{self, Receiver, Sender},
    table::TermSpace,
};
use std::{
    convert::identity,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// What a tracker knows of its controller.
pub(super) struct Attachment {
    name: Arc<str>,
    pub(super) wakeups: Arc<Wakeups>,
    inputs: Arc<SnapshotSet<TermSpace>>,
    to_controller: Sender<Triggers>,
    keeps_graph: AtomicBool,
    has_ended: AtomicBool,
    has_logged_its_end: AtomicBool,
}

/// The controller's end of an attachment. Dropping it says that the controller has ended.
pub(crate) struct Inlet {
    /// The triggers of each collection that is read.
    pub(crate) sources: Receiver<Triggers>,
    attachment: Arc<Attachment>,
}

impl Inlet {
    pub(crate) fn wakeups(&self) -> &Arc<Wakeups> {
        &self.attachment.wakeups
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.attachment.has_ended.store(true, Relaxed);
        self.attachment.wakeups.lock().end_leases();
    }
}

impl Attachment {
    pub(super) fn new<K: Watchable>(owners: &Cache<K>) -> (Arc<Self>, Inlet) {
        let (name, owners) = (Arc::clone(owners.name()), owners.clone());
        let wakeups = Arc::new(Wakeups::new(move || Box::new(owners.keys())));
        let (to_controller, sources) = source::channel("tracked caches", usize::MAX);
        let (inputs, keeps_graph, has_ended, has_logged_its_end) = Default::default();
        let attachment = Arc::new(Self {
            name,
            wakeups,
            inputs,
            to_controller,
            keeps_graph,
            has_ended,
            has_logged_its_end,
        });
        (Arc::clone(&attachment), Inlet { sources, attachment })
    }

    pub(super) fn keep_graph(&self) {
        self.keeps_graph.store(true, Relaxed);
    }

    pub(super) fn keeps_graph(&self) -> bool {
        self.keeps_graph.load(Relaxed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Logs, once, if there is no controller.
    pub(super) fn check(&self) {
        if self.has_ended() && !self.has_logged_its_end.swap(true, Relaxed) {
            tracing::error!(
                source = %self.name,
                "this tracker's reads trigger nothing: its builder was dropped or its controller has ended. \
                 `Tracker::controller` gives it a new one"
            );
        }
    }

    pub(super) fn subscribe_to(&self, input: &impl Collection) {
        self.check();
        let space = input.table().term_space();
        if self.has_ended() || self.inputs.contains(&space) {
            return;
        }
        // Subscribe before saying so: whoever finds the input in the set reads it at once.
        let updates = input.updates();
        if !self.inputs.insert(space) {
            return;
        }
        let inputs = Arc::clone(&self.inputs);
        let updates = updates.chain(stream::once(async move {
            inputs.remove(&space);
            dropped()
        }));
        let triggers = self.wakeups.follow(input.probe().name(), updates, move |wakeups, name, update| {
            wake(&mut wakeups.lock(), (name, space), &update, identity);
        });
        self.to_controller.send(triggers).ok();
    }
}
