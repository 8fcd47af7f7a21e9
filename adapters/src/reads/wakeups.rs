//! One controller's scheduler, and how the updates of a collection reach it.

use crate::{
    cache::{RowUpdate, object_named_by},
    collection::Collection,
    error::Error,
    observe::{Cause, CauseKind},
};
use futures::{Stream, StreamExt};
use kube_lockfree_core::{
    ObjectKey,
    schedule::{Scheduler, State, Transition},
    table::{RowChange, Term},
};
use std::{
    sync::Arc,
    task::{Context, Poll},
};

/// One source of a controller. Each call deals with one update. An error says that a collection has stopped.
pub(crate) type Triggers =
    Box<dyn FnMut(&mut Context<'_>, &mut Wakeups) -> Poll<Option<Result<(), Error>>> + Send>;

type Everybody = Box<dyn Iterator<Item = ObjectKey> + Send>;

pub(crate) struct Wakeups {
    pub(crate) scheduler: Scheduler<Cause>,
    /// Names the controller's objects, as they are when it is first advanced.
    pub(crate) everybody: Box<dyn Fn() -> Everybody + Send>,
    /// Objects that are gone, of which the controller has yet to drop what it knows.
    pub(crate) deleted: Vec<ObjectKey>,
    pub(crate) has_missed_deletes: bool,
}

impl Wakeups {
    pub(crate) fn wake_all(&mut self, source: &Arc<str>, kind: CauseKind) {
        tracing::debug!(source = &**source, "reconciling every object");
        self.scheduler.queue().add_all((self.everybody)(), Cause::new(kind, source));
    }

    pub(crate) fn forget(&mut self, object: &ObjectKey) {
        self.scheduler.forget(object);
        self.deleted.push(object.clone());
    }
}

/// The collection that some updates come from. It does not keep that running.
pub(crate) struct Origin<Row> {
    pub(crate) name: Arc<str>,
    resource: Option<Term>,
    state_of: fn(&Row) -> Option<State>,
}

impl<Row: Clone + Send + Sync + 'static> Origin<Row> {
    pub(crate) fn of<C: Collection<Row = Row>>(input: &C) -> Self {
        let probe = input.probe();
        let resource = probe.cache().map(|cache| cache.resource());
        Self { name: Arc::clone(probe.name()), resource, state_of: C::state_of }
    }

    /// `None` unless the collection is a cache.
    pub(crate) fn transition<Key: 'static>(&self, change: &RowChange<Key, Row>) -> Option<Transition> {
        Some(Transition {
            resource: self.resource?,
            key: object_named_by(change.key())?.clone(),
            old: change.old_value().and_then(self.state_of),
            new: change.new_value().and_then(self.state_of),
        })
    }

    /// Deals with a resync and a stop, and leaves the other updates to `on_update`.
    pub(crate) fn follow<Key>(
        self,
        mut updates: impl Stream<Item = RowUpdate<Key, Row>> + Send + Unpin + 'static,
        mut on_update: impl FnMut(&mut Wakeups, &Self, RowUpdate<Key, Row>) + Send + 'static,
    ) -> Triggers {
        Box::new(move |cx, wakeups| {
            updates.poll_next_unpin(cx).map(|update| {
                match update? {
                    RowUpdate::Stopped(error) => return Some(Err(error)),
                    // Changes were missed, and any object may have read them.
                    resync @ RowUpdate::Resync(_) => {
                        wakeups.wake_all(&self.name, CauseKind::Resync);
                        on_update(wakeups, &self, resync);
                    }
                    update => on_update(wakeups, &self, update),
                }
                Some(Ok(()))
            })
        })
    }
}
