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
use std::sync::Arc;

pub(crate) type Objects<K> = Table<ObjectKey, Arc<K>, Update<K>>;
pub(crate) type Contents<K> = TableSnapshot<ObjectKey, Arc<K>>;

/// An addition, an update or a deletion. Both sides of an update have the same UID.
pub(crate) type Changed<K> = RowChange<ObjectKey, Arc<K>>;

pub(crate) fn cause_of<K>(changed: &Changed<K>, cache: &Arc<str>) -> Cause {
    let kind = match (changed.old_value(), changed.new_value()) {
        (None, _) => CauseKind::Added,
        (_, None) => CauseKind::Deleted,
        _ => CauseKind::Changed,
    };
    Cause::of_object(kind, cache, changed.key())
}

#[derive(Clone)]
pub(crate) enum Update<K> {
    Initial(Contents<K>),
    Resync(Contents<K>),
    Changed(Changed<K>),
    Upset(Arc<Upset>),
    Notice(Notice),
    /// From the on-demand cache whose metadata this is: the holders of this lease must read again.
    Voided(Term),
    /// Always last.
    Stopped(Error),
}

impl<K> From<Changed<K>> for Update<K> {
    fn from(changed: Changed<K>) -> Self {
        Self::Changed(changed)
    }
}

/// Subscribes now. The stream ends after `Stopped`, or when the cache is dropped.
pub(super) fn updates<K: Watchable>(
    objects: &Objects<K>,
    lag_limit: usize,
    status: Arc<Status<K>>,
) -> impl Stream<Item = Update<K>> + Send + use<K> {
    let updates = objects.subscribe_with_limit(lag_limit).map(|event| match event {
        FeedEvent::Initial(contents) => Update::Initial(contents),
        FeedEvent::Resync(contents) => Update::Resync(contents),
        FeedEvent::Change(update) => update,
    });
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
