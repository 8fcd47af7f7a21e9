//! How the updates of a collection reach a controller's scheduler.

use crate::{
    Cause, CauseKind, Error, FeedEvent, KeyRef, ObjectKey,
    collection::Collection,
    key::object_named_by,
    queue::Priority,
    schedule::{Scheduler, State, Transition},
    table::{RowChange, TableEvent, Term, Update},
};
use futures::{Stream, StreamExt};
use std::{
    borrow::Borrow,
    panic::{AssertUnwindSafe, catch_unwind},
    slice,
    sync::Arc,
    task::{Context, Poll},
};

/// One source of a controller. Each call deals with one update. An error says that a collection has stopped.
pub(super) type Triggers =
    Box<dyn FnMut(&mut Context<'_>, &mut Wakeups) -> Poll<Option<Result<(), Error>>> + Send>;

type Everybody = Box<dyn Iterator<Item = ObjectKey> + Send>;

pub(super) struct Wakeups {
    pub(super) scheduler: Scheduler<Cause>,
    /// Names the controller's objects, as they are when it is first advanced.
    pub(super) everybody: Box<dyn Fn() -> Everybody + Send>,
    /// Objects that are gone, of which the controller has yet to drop what it knows.
    pub(super) deleted: Vec<ObjectKey>,
    pub(super) has_missed_deletes: bool,
}

impl Wakeups {
    pub(super) fn wake_all(&mut self, source: &Arc<str>, kind: CauseKind) {
        tracing::debug!(source = &**source, "reconciling every object");
        self.scheduler.queue().add_all((self.everybody)(), Cause::new(kind, source));
    }

    pub(super) fn forget(&mut self, object: &ObjectKey) {
        self.scheduler.forget(object);
        self.deleted.push(object.clone());
    }
}

/// The collection that some updates come from. It does not keep that running.
pub(super) struct Origin<T> {
    pub(super) name: Arc<str>,
    resource: Option<Term>,
    state_of: Option<fn(&T) -> State>,
}

impl<T: 'static> Origin<T> {
    pub(super) fn of(input: &impl Collection<Value = T>) -> Self {
        let (node, state_of) = (input.as_collection().node(), input.as_collection().state_of);
        Self { name: Arc::clone(node.name()), resource: node.mirror().map(|it| it.resource()), state_of }
    }

    pub(super) fn cause<K: 'static, V>(&self, change: &RowChange<K, V>) -> Cause {
        Cause::of_object(change.kind(), &self.name, object_named_by(change.key()))
    }

    /// `None` unless the collection is a mirror.
    pub(super) fn transition<K: 'static, V: Borrow<T>>(
        &self,
        change: &RowChange<K, V>,
    ) -> Option<Transition> {
        let [old, new] =
            [change.old_value(), change.new_value()].map(|row| Some(self.state_of?(row?.borrow())));
        Some(Transition { resource: self.resource?, key: object_named_by(change.key())?.clone(), old, new })
    }

    /// Deals with a resync and a stop, and passes each event to `on_event`.
    pub(super) fn follow<K, V>(
        self,
        mut updates: impl Stream<Item = Result<TableEvent<K, V, T>, Error>> + Send + Unpin + 'static,
        mut on_event: impl FnMut(&mut Wakeups, &Self, TableEvent<K, V, T>) + Send + 'static,
    ) -> Triggers {
        Box::new(move |cx, wakeups| {
            updates.poll_next_unpin(cx).map_ok(|event| {
                // Changes were missed, and any object may have read them.
                if let FeedEvent::Resync(_) = event {
                    wakeups.wake_all(&self.name, CauseKind::Resync);
                }
                on_event(wakeups, &self, event);
            })
        })
    }
}

/// Those of the controller's own objects.
pub(super) fn of_owners<C: Collection<Key = ObjectKey> + 'static>(owners: C) -> Triggers {
    let (origin, updates) = (Origin::of(&owners), owners.as_collection().table.updates());
    origin.follow(updates, move |wakeups, origin, event| {
        let (key, change) = match &event {
            FeedEvent::Initial(_) => return wakeups.wake_all(&origin.name, CauseKind::Start),
            FeedEvent::Resync(_) => return wakeups.has_missed_deletes = true,
            // If a new owner of that name loses dependencies too, its own addition is still to come.
            FeedEvent::Change(Update::Row(change)) if change.new_value().is_none() => {
                return wakeups.forget(change.key());
            }
            FeedEvent::Change(Update::Row(change)) if owners.as_collection().passes(change) => {
                (change.key(), Some(change))
            }
            // Whatever the filter says of the mended object, its requeues were lost while it was bad.
            FeedEvent::Change(Update::Error(change)) => (&change.key, None),
            FeedEvent::Change(_) => return,
        };
        let cause = || Cause::of_object(CauseKind::OwnChange, &origin.name, Some(key));
        wakeups.scheduler.trigger(
            slice::from_ref(key),
            Some(Priority::High),
            || origin.transition(change?),
            cause,
        );
    })
}

/// For the objects that `mapper` names for each side of a change of `input`.
pub(super) fn of_mapped<C: Collection + 'static>(
    owners: impl Collection<Key = ObjectKey> + 'static,
    input: C,
    mapper: impl Fn(&C::Key, &C::Value) -> Vec<ObjectKey> + Send + 'static,
) -> Triggers {
    let (origin, updates) = (Origin::of(&input), input.as_collection().table.updates());
    origin.follow(updates, move |wakeups, origin, event| match event {
        FeedEvent::Change(Update::Row(change)) if input.as_collection().passes(&change) => {
            let sides = change.old_value().into_iter().chain(change.new_value());
            let map = || Vec::from_iter(sides.map(|side| mapper(change.key(), side.borrow())));
            let Ok(mut named) = catch_unwind(AssertUnwindSafe(map)) else {
                let error = Error::panicked(&origin.name, "a mapper", change.key());
                tracing::warn!(source = %origin.name, %error, "any object may be concerned");
                return wakeups.wake_all(&origin.name, change.kind());
            };
            // Both sides mostly name the same objects, and a change must count once.
            named.dedup();
            let objects =
                Vec::from_iter(named.iter().flatten().filter_map(|key| resolve(&owners, key.as_key_ref())));
            wakeups.scheduler.trigger(
                &objects,
                None,
                || origin.transition(&change),
                || origin.cause(&change),
            );
        }
        // Any object may now be able to make children of this kind, or no longer.
        FeedEvent::Change(Update::Coverage(change))
            if matches!(change.kind, CauseKind::Installed | CauseKind::Uninstalled) =>
        {
            wakeups.wake_all(&origin.name, change.kind);
        }
        _ => {}
    })
}

/// For a stream of the caller's.
pub(super) fn of_stream<E>(
    events: impl Stream<Item = E> + Send + 'static,
    mut on_event: impl FnMut(&mut Wakeups, E) + Send + 'static,
) -> Triggers {
    let mut events = Box::pin(events);
    Box::new(move |cx, wakeups| {
        events.poll_next_unpin(cx).map(|event| event.map(|it| on_event(wakeups, it)).map(Ok))
    })
}

/// The key under which `owners` holds an object. Otherwise a cluster-scoped one that is triggered with a namespace
/// would have two. An absent one triggers itself when it comes.
pub(super) fn resolve(owners: &impl Collection<Key = ObjectKey>, key: KeyRef<'_>) -> Option<ObjectKey> {
    owners.as_collection().table.read(|state| Some(state.find(key)?.0.clone()))
}
