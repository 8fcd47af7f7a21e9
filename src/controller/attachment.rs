//! What a controller shares with its reconciles, and how it comes to follow the collections that they read.

use super::triggers::{Origin, Triggers};
use crate::{
    Cause, CauseKind, FeedEvent, SnapshotSet,
    collection::{Collection, Node},
    coverage::CoverageChange,
    mpsc::Producer,
    schedule::Run,
    table::{TermSpace, Update},
};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared, lazy, ready},
    stream,
};
use std::{
    sync::{Arc, Weak},
    time::Duration,
};

/// A collection that is dropped within this time after the reconcile that first read it has not outlived that.
const TIME_TO_DROP: Duration = Duration::from_secs(1);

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

    pub(super) fn subscribe_to(&self, collection: &impl Collection, run: &Arc<Run<Cause>>) {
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
        let (node, read, name) =
            (Arc::clone(&self.node), Arc::clone(&self.read), Arc::clone(input.node().name()));
        let follows_a_drop =
            run.causes.named().iter().any(|it| it.kind() == CauseKind::Failure && it.origin() == &*name);
        let outlives_its_run =
            if follows_a_drop { self.after(Arc::downgrade(run)) } else { ready(()).boxed().shared() };
        let mut timer = outlives_its_run.clone().fuse();
        // The readers of a collection that was dropped may have another to read in its place. But if each reconcile makes
        // its own, to wake them again would never end.
        let on_drop = stream::once(lazy(move |_| {
            node.inputs.remove(&id);
            read.remove(&id);
            if outlives_its_run.now_or_never().is_none() {
                let hint = "make caches and derived collections at start-up, and not in a reconcile";
                tracing::warn!(source = %node.name(), input = %name, hint, "an input is dropped with each reconcile, so its changes trigger nothing");
                return None;
            }
            Some(Ok(FeedEvent::Change(Update::Coverage(CoverageChange::for_all(CauseKind::Failure)))))
        }));
        let mut updates = updates.chain(on_drop.filter_map(ready));
        let updates = stream::poll_fn(move |cx| {
            // It runs only while it is polled.
            let _ = timer.poll_unpin(cx);
            updates.poll_next_unpin(cx)
        });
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

    /// Resolves some time after `run` has ended.
    fn after(&self, run: Weak<Run<Cause>>) -> Shared<BoxFuture<'static, ()>> {
        let sleep = self.options.sleep;
        let wait = async move {
            while run.strong_count() > 0 {
                sleep(TIME_TO_DROP).await;
            }
            sleep(TIME_TO_DROP).await;
        };
        wait.boxed().shared()
    }
}
