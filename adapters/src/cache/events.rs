//! A cache's changes as an event source.

use super::{Cache, snapshot::Snapshot};
use crate::object::{Watchable, brief};
use futures::{TryStreamExt, future::ready};
use kube::Resource;
use kube_lockfree_core::{
    Collection, Error, EventSource, FeedEvent, ObjectKey,
    source::{self, BoxSource},
    table::{TableEvent, Update},
};
use std::{fmt, sync::Arc};

/// What [`Cache::subscribe`] delivers. `Debug` shows names, never contents.
///
/// Ignoring a variant would lose changes, so the enum is closed.
#[derive(Clone)]
pub enum CacheEvent<K> {
    /// Always first: the cache when the subscription began. It may not be ready yet.
    Initial(Snapshot<K>),
    /// An object appeared. A re-creation is a `Deleted` and then an `Added`.
    Added(Arc<K>),
    /// An object changed and kept its UID.
    Updated {
        /// The state that the cache showed before.
        old: Arc<K>,
        /// The state that it shows now.
        new: Arc<K>,
    },
    /// An object was deleted or left the watches. This is the last state that the cache showed.
    Deleted(Arc<K>),
    /// The subscriber passed the [lag limit](crate::CacheBuilder::lag_limit) and missed changes.
    /// They go on from this snapshot.
    Resync(Snapshot<K>),
}

impl<K: Watchable> Cache<K> {
    /// The current state and then every change, each after the cache shows it.
    ///
    /// Watch errors, and objects that do not deserialize, come as `Err` and the source goes on.
    /// It ends, after an error of kind [`Stopped`](crate::ErrorKind::Stopped), when the cache stops.
    /// It keeps the cache running.
    #[must_use = "a subscription queues changes until it is read or dropped"]
    pub fn subscribe(&self) -> BoxSource<CacheEvent<K>, Error> {
        let cache = self.clone();
        let events = self.objects().updates().try_filter_map(move |event| ready(cache.event_for(event)));
        source::named(self.to_string(), events).boxed_source()
    }

    fn event_for(&self, event: TableEvent<ObjectKey, Arc<K>, K>) -> Result<Option<CacheEvent<K>>, Error> {
        Ok(match event {
            FeedEvent::Initial(contents) => Some(CacheEvent::Initial(Snapshot(contents))),
            FeedEvent::Resync(contents) => Some(CacheEvent::Resync(Snapshot(contents))),
            FeedEvent::Change(Update::Row(change)) if self.as_collection().passes(&change) => {
                match (change.old_value().cloned(), change.new_value().cloned()) {
                    (Some(old), Some(new)) => Some(CacheEvent::Updated { old, new }),
                    (Some(old), None) => Some(CacheEvent::Deleted(old)),
                    (None, new) => new.map(CacheEvent::Added),
                }
            }
            FeedEvent::Change(Update::Failed(error)) => return Err(error),
            FeedEvent::Change(_) => None,
        })
    }
}

impl<K: Resource> fmt::Debug for CacheEvent<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Initial(snapshot) => write!(f, "Initial({snapshot:?})"),
            Self::Added(object) => write!(f, "Added({})", brief(&**object)),
            Self::Updated { old, new } => write!(f, "Updated({} -> {})", brief(&**old), brief(&**new)),
            Self::Deleted(object) => write!(f, "Deleted({})", brief(&**object)),
            Self::Resync(snapshot) => write!(f, "Resync({snapshot:?})"),
        }
    }
}
