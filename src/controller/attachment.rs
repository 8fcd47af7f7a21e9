//! What a controller shares with its reconciles, and how it comes to follow the collections that they read.

use super::triggers::{Origin, Triggers};
use crate::{
    Cause, CauseKind, FeedEvent, SnapshotSet,
    collection::{Collection, Node},
    coverage::CoverageChange,
    mpsc::Producer,
    table::{TermSpace, Update},
};
use futures::{
    StreamExt,
    future::{BoxFuture, lazy},
    stream,
};
use std::{sync::Arc, time::Duration};

/// How a controller behaves.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long an object must go without a trigger before it runs.
    pub debounce: Duration,
    /// Whether the echoes of an object's own writes are skipped.
    pub skips_own_writes: bool,
    /// The runtime's timer.
    pub sleep: fn(Duration) -> BoxFuture<'static, ()>,
}

pub(super) struct Attachment {
    /// Its inputs are all the collections that the controller follows, for whatever reason.
    pub(super) node: Arc<Node>,
    pub(super) options: Options,
    /// Those whose changes wake their readers.
    read: Arc<SnapshotSet<TermSpace>>,
    to_controller: Producer<Triggers>,
}

impl Attachment {
    pub(super) fn new(node: &Arc<Node>, options: Options, to_controller: Producer<Triggers>) -> Self {
        Self { node: Arc::clone(node), options, read: Arc::default(), to_controller }
    }

    pub(super) fn subscribe_to(&self, collection: &impl Collection) {
        let input = collection.as_collection();
        let id = input.table.term_space();
        if self.read.contains(&id) {
            return;
        }
        // Subscribe before saying so: whoever finds the input in the set reads it at once.
        let updates = input.table.updates();
        self.node.inputs.insert(id, input.node());
        if !self.read.insert(id) {
            return;
        }
        let (node, read) = (Arc::clone(&self.node), Arc::clone(&self.read));
        // The readers of a collection that was dropped may have another to read in its place.
        let updates = updates.chain(stream::once(lazy(move |_| {
            node.inputs.remove(&id);
            read.remove(&id);
            Ok(FeedEvent::Change(Update::Coverage(CoverageChange::for_all(CauseKind::Failure))))
        })));
        self.to_controller.push(Origin::of(collection).follow(updates, move |wakeups, origin, event| {
            match event {
                FeedEvent::Change(Update::Row(change)) => {
                    wakeups.scheduler.wake(&change, || origin.transition(&change), || origin.cause(&change));
                }
                FeedEvent::Change(update) => {
                    let dependencies = &mut wakeups.scheduler.dependencies;
                    dependencies.wake_because(id, &update, |kind, object| {
                        Cause::of_object(kind, &origin.name, object)
                    });
                }
                FeedEvent::Initial(_) | FeedEvent::Resync(_) => {}
            }
        }));
    }
}
