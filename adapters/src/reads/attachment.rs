//! What a controller shares with its reconciles, and how it comes to follow the collections that they read.

use super::{
    follower::{dropped, wake},
    label::Graph,
    wakeups::{Origin, Triggers},
};
use crate::{
    cache::{RowUpdate, cause_of},
    collection::{Collection, Probe},
};
use futures::{StreamExt, future::lazy, stream};
use kube_lockfree_core::{SnapshotMap, SnapshotSet, schedule::Producer, table::TermSpace};
use std::{convert::identity, sync::Arc};

pub(crate) struct Attachment {
    /// Every collection that the controller follows, for whatever reason.
    pub(crate) inputs: Arc<SnapshotMap<TermSpace, Arc<dyn Probe>>>,
    /// Those whose changes wake their readers.
    read: Arc<SnapshotSet<TermSpace>>,
    to_controller: Producer<Triggers>,
    pub(crate) graph: Option<Arc<Graph>>,
    pub(crate) skips_own_writes: bool,
}

impl Attachment {
    pub(crate) fn new(
        to_controller: Producer<Triggers>,
        graph: Option<Arc<Graph>>,
        skips_own_writes: bool,
    ) -> Self {
        Self { inputs: Arc::default(), read: Arc::default(), to_controller, graph, skips_own_writes }
    }

    pub(super) fn keeps_graph(&self) -> bool {
        self.graph.is_some()
    }

    pub(crate) fn add_input(&self, input: Arc<dyn Probe>) {
        self.inputs.insert(input.space(), input);
    }

    pub(super) fn subscribe_to(&self, input: &impl Collection) {
        let space = input.table().term_space();
        if self.read.contains(&space) {
            return;
        }
        // Subscribe before saying so: whoever finds the input in the set reads it at once.
        let updates = input.updates();
        self.add_input(input.probe());
        if !self.read.insert(space) {
            return;
        }
        let (inputs, read) = (Arc::clone(&self.inputs), Arc::clone(&self.read));
        let updates = updates.chain(stream::once(lazy(move |_| {
            inputs.remove(&space);
            read.remove(&space);
            dropped()
        })));
        self.to_controller.push(Origin::of(input).follow(
            updates,
            move |wakeups, origin, update| match update {
                RowUpdate::Changed(change) => {
                    wakeups.scheduler.wake(
                        &change,
                        || origin.transition(&change),
                        || cause_of(&change, &origin.name),
                    );
                }
                other => wake(&mut wakeups.scheduler.dependencies, (&origin.name, space), &other, identity),
            },
        ));
    }
}
