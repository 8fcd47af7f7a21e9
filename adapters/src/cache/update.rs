//! A cache's table, and what it tells its subscribers.

use super::undecodable::{Undecodables, Upset};
use crate::{
    error::Error,
    object::Watchable,
    observe::{Cause, CauseKind, Health, Stats},
    watch::{Notice, Status},
};
use futures::{Stream, StreamExt, future::ready, stream};
use kube_lockfree_core::{
    FeedEvent,
    ledger::ObjectKey,
    table::{RowChange, Table, TableSnapshot, Term},
};
use std::{any::Any, sync::Arc};

pub(crate) type Objects<K> = Table<ObjectKey, Arc<K>, Update<K>>;
pub(crate) type Contents<K> = TableSnapshot<ObjectKey, Arc<K>>;

/// An addition, an update or a deletion. Both sides of an update have the same UID.
pub(crate) type Changed<K> = RowChange<ObjectKey, Arc<K>>;

/// `key`, if it is an object's. Any other key may come from an object's contents, and so is never shown.
pub(crate) fn object_named_by(key: &impl Any) -> Option<&ObjectKey> {
    (key as &dyn Any).downcast_ref()
}

pub(crate) fn cause_of<Key: 'static, Row>(changed: &RowChange<Key, Row>, origin: &Arc<str>) -> Cause {
    let kind = match (changed.old_value(), changed.new_value()) {
        (None, _) => CauseKind::Added,
        (_, None) => CauseKind::Deleted,
        _ => CauseKind::Changed,
    };
    Cause::of_object(kind, origin, object_named_by(changed.key()))
}

pub(crate) type Update<K> = RowUpdate<ObjectKey, Arc<K>>;

/// What a cache, or any other collection, tells those who follow it.
#[derive(Clone)]
pub(crate) enum RowUpdate<Key, Row> {
    Initial(TableSnapshot<Key, Row>),
    Resync(TableSnapshot<Key, Row>),
    Changed(RowChange<Key, Row>),
    Upset(Arc<Upset<Key>>),
    Notice(Notice),
    /// From the on-demand cache whose metadata this is: the holders of this lease must read again.
    Voided(Term),
    /// Always last.
    Stopped(Error),
}

impl<Key, Row> From<RowChange<Key, Row>> for RowUpdate<Key, Row> {
    fn from(changed: RowChange<Key, Row>) -> Self {
        Self::Changed(changed)
    }
}

impl<Key, Row, C: Into<Self>> From<FeedEvent<TableSnapshot<Key, Row>, C>> for RowUpdate<Key, Row> {
    fn from(event: FeedEvent<TableSnapshot<Key, Row>, C>) -> Self {
        match event {
            FeedEvent::Initial(contents) => Self::Initial(contents),
            FeedEvent::Resync(contents) => Self::Resync(contents),
            FeedEvent::Change(update) => update.into(),
        }
    }
}

/// Subscribes now. The stream ends after `Stopped`, or when the cache is dropped.
pub(super) fn updates<K: Watchable>(
    objects: &Objects<K>,
    lag_limit: usize,
    status: Arc<Status<K>>,
) -> impl Stream<Item = Update<K>> + Send + Unpin + use<K> {
    let updates = objects.subscribe_with_limit(lag_limit).map(Update::from);
    let reason = stream::iter([status]).filter_map(|status| match status.coverage.health() {
        Health::Stopped(error) => ready(Some(Update::Stopped(error))),
        _ => ready(None),
    });
    updates.chain(reason)
}

pub(super) fn with_sizes<K>(counted: Stats, objects: &Objects<K>, undecodables: &Undecodables) -> Stats {
    Stats {
        objects: objects.len(),
        undecodable: counted.undecodable + undecodables.len(),
        subscriber_lag: objects.max_lag(),
        ..counted
    }
}
