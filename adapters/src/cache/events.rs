//! A cache's changes as an event source.

use super::{Cache, snapshot::Snapshot, update::Update};
use crate::{
    error::Error,
    object::{Brief, Watchable},
    watch::Notice,
};
use futures::{StreamExt, future::ready};
use kube::Resource;
use kube_lockfree_core::{
    EventSource,
    source::{self, BoxSource},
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
        let events = self.filtered_updates().filter_map(|update| ready(event_for(update)));
        source::named(self.to_string(), events).boxed_source()
    }
}

fn event_for<K>(update: Update<K>) -> Option<Result<CacheEvent<K>, Error>> {
    Some(Ok(match update {
        Update::Initial(contents) => CacheEvent::Initial(Snapshot(contents)),
        Update::Resync(contents) => CacheEvent::Resync(Snapshot(contents)),
        Update::Changed(changed) => match (changed.old_value().cloned(), changed.new_value().cloned()) {
            (Some(old), Some(new)) => CacheEvent::Updated { old, new },
            (Some(old), None) => CacheEvent::Deleted(old),
            (None, new) => CacheEvent::Added(new?),
        },
        Update::Notice(Notice::Failed(error)) | Update::Stopped(error) => return Some(Err(error)),
        Update::Upset(_) | Update::Voided(_) | Update::Notice(_) => return None,
    }))
}

impl<K: Resource> fmt::Debug for CacheEvent<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Initial(snapshot) => write!(f, "Initial({snapshot:?})"),
            Self::Added(object) => write!(f, "Added({})", Brief(&**object)),
            Self::Updated { old, new } => write!(f, "Updated({} -> {})", Brief(&**old), Brief(&**new)),
            Self::Deleted(object) => write!(f, "Deleted({})", Brief(&**object)),
            Self::Resync(snapshot) => write!(f, "Resync({snapshot:?})"),
        }
    }
}
