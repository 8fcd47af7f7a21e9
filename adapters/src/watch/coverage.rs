//! A set of watches, and whether they have listed: the basis of readiness and health.

use super::server::Server;
use crate::{error::Error, object::Watchable, observe::Health};
use futures::StreamExt;
use kube_lockfree_core::{Feed, MapSnapshot, Scope, SetSnapshot, source::Sender};
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

/// Names one watch of a [`Cache`](crate::Cache) or of [`DynamicWatches`](crate::DynamicWatches).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(u64);

/// What never changes about a watch.
pub(crate) struct WatchInfo<K: Watchable> {
    pub(crate) name: Arc<str>,
    pub(crate) scope: Scope,
    /// `None` for a caller's stream.
    pub(crate) server: Option<Server<K>>,
    pub(super) relist_requests: Option<Sender<()>>,
}

impl<K: Watchable> WatchInfo<K> {
    /// Asks for a relist, unless it is a caller's stream. A full channel already holds a request.
    pub(crate) fn relist(&self) {
        self.relist_requests.iter().for_each(|requests| _ = requests.send(()));
    }

    /// `None` for all of them.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.server.as_ref()?.api.namespace()
    }

    /// Whether the watch may bring objects of `namespace`, where `None` is any namespace.
    pub(crate) fn covers(&self, namespace: Option<&str>) -> bool {
        self.namespace().zip(namespace).is_none_or(|(watched, wanted)| watched == wanted)
    }
}

pub(crate) enum Readiness {
    Ready,
    Pending,
    /// Every watch that could answer is refused by the server.
    Refused(Error),
    Stopped(Error),
}

#[derive(Clone)]
struct WatchSet<K: Watchable> {
    watches: MapSnapshot<WatchId, Arc<WatchInfo<K>>>,
    unlisted: SetSnapshot<WatchId>,
    failing: MapSnapshot<WatchId, Error>,
    stopped: Option<Error>,
}

impl<K: Watchable> WatchSet<K> {
    fn readiness(&self, namespace: Option<&str>) -> Readiness {
        if let Some(error) = &self.stopped {
            return Readiness::Stopped(error.clone());
        }
        let covers = |id: &&WatchId| self.watches.get(*id).is_some_and(|watch| watch.covers(namespace));
        let mut refusal = None;
        for id in self.unlisted.iter().filter(covers) {
            refusal = self.failing.get(id).filter(|error| error.is_refusal());
            if refusal.is_none() {
                return Readiness::Pending;
            }
        }
        let has_listed_watch = || self.watches.keys().any(|id| !self.unlisted.contains(id) && covers(&id));
        match refusal {
            Some(error) if !has_listed_watch() => Readiness::Refused(error.clone()),
            _ => Readiness::Ready,
        }
    }
}

/// Its own feed, so that waiting for readiness queues no object changes.
pub(crate) struct Coverage<K: Watchable>(Feed<WatchSet<K>, ()>);

impl<K: Watchable> Coverage<K> {
    pub(super) fn new() -> Self {
        let (watches, unlisted, failing) = Default::default();
        Self(Feed::new(WatchSet { watches, unlisted, failing, stopped: None }))
    }

    pub(super) fn add(&self, info: Arc<WatchInfo<K>>) -> WatchId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = WatchId(NEXT.fetch_add(1, Ordering::Relaxed));
        self.edit(move |state| {
            state.watches.insert(id, Arc::clone(&info));
            state.unlisted.insert(id);
        });
        id
    }

    pub(super) fn remove(&self, id: WatchId) {
        self.edit(move |state| {
            state.watches.remove(&id);
            state.unlisted.remove(&id);
            state.failing.remove(&id);
        });
    }

    pub(super) fn mark_listed(&self, id: WatchId) {
        self.edit(move |state| {
            state.unlisted.remove(&id);
            state.failing.remove(&id);
        });
    }

    pub(super) fn mark_failing(&self, id: WatchId, error: Error) {
        self.edit(move |state| _ = state.failing.insert(id, error.clone()));
    }

    pub(super) fn mark_recovered(&self, id: WatchId) {
        self.edit(move |state| _ = state.failing.remove(&id));
    }

    pub(crate) fn mark_stopped(&self, error: Error) {
        self.edit(move |state| state.stopped = Some(error.clone()));
    }

    fn edit(&self, edit: impl Fn(&mut WatchSet<K>) + Send + Sync + 'static) {
        self.0.update(move |state| {
            let mut next = state.clone();
            edit(&mut next);
            Some((next, vec![()]))
        });
    }

    pub(crate) fn watches(&self) -> MapSnapshot<WatchId, Arc<WatchInfo<K>>> {
        self.0.read(|state| state.watches.clone())
    }

    /// The watch, if there is just one and it has neither listed nor failed.
    pub(crate) fn sole_starting_watch(&self) -> Option<WatchId> {
        self.0.read(|state| {
            state
                .unlisted
                .iter()
                .next()
                .copied()
                .filter(|_| state.watches.len() == 1 && state.failing.is_empty())
        })
    }

    pub(crate) fn health(&self) -> Health {
        let state = self.0.snapshot();
        let mut errors: Vec<Error> = state.failing.values().cloned().collect();
        errors.sort_by(|a, b| a.origin().cmp(b.origin()));
        match state.readiness(None) {
            Readiness::Stopped(error) => Health::Stopped(error),
            Readiness::Pending | Readiness::Refused(_) => Health::Starting(errors),
            Readiness::Ready if errors.is_empty() => Health::Healthy,
            Readiness::Ready if errors.len() < state.watches.len() => Health::Degraded(errors),
            Readiness::Ready => Health::Stale(errors),
        }
    }

    /// Waits until the readiness of `namespace` gives a verdict.
    pub(crate) async fn wait_for<T>(
        &self,
        namespace: Option<&str>,
        verdict: fn(Readiness) -> Option<T>,
    ) -> T {
        let mut changes = None;
        loop {
            if let Some(verdict) = verdict(self.0.read(|state| state.readiness(namespace))) {
                return verdict;
            }
            // The first event comes at once, so the check is repeated after subscribing.
            changes.get_or_insert_with(|| self.0.subscribe_with_limit(0)).next().await;
        }
    }
}
