//! The handle to a set of supervised watches.

use super::{
    coverage::Coverage,
    info::{WatchId, WatchInfo},
    options::Options,
    server::{Events, Server},
};
use crate::{
    error::Error,
    object::{Watchable, scope_of},
    observe::{Counters, Stats},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    core::{PartialObjectMeta, Selector},
};
use kube_lockfree_core::{
    MapSnapshot,
    ledger::ObjectKey,
    source::{self, Receiver, Sender},
};
use kube_runtime::watcher::Config;
use std::sync::{Arc, OnceLock};

/// What a supervisor writes and its handles read.
pub(crate) struct Status<K: Watchable> {
    pub(crate) name: Arc<str>,
    pub(crate) coverage: Coverage<K>,
    pub(crate) counters: Counters,
    pub(super) options: Options,
    pub(crate) fetching: OnceLock<Box<dyn Fetching>>,
}

/// An on-demand cache, as the watches of its metadata know it.
pub(crate) trait Fetching: Send + Sync {
    /// A watch of this namespace, or for `None` of all, has listed again.
    fn on_relist(&self, namespace: Option<&str>);
    fn errors(&self) -> MapSnapshot<ObjectKey, Error>;
    /// Its own figures. The others are left at their defaults.
    fn stats(&self) -> Stats;
}

impl<K: Watchable> Status<K> {
    pub(crate) fn stats(&self) -> Stats {
        let (watches, stale_since) = (self.coverage.watches().len(), self.coverage.stale_since());
        let Stats { held, fetches, undecodable, .. } =
            self.fetching.get().map(|it| it.stats()).unwrap_or_default();
        Stats { watches, stale_since, held, fetches, undecodable, ..self.counters.stats() }
    }

    /// Logs and counts an object that has no name or does not deserialize.
    pub(crate) fn note_bad_object(&self, error: &Error) {
        tracing::warn!(source = error.origin(), %error, "object skipped");
        self.counters.count_error(error);
    }
}

pub(super) type NamespaceMeta = PartialObjectMeta<Namespace>;

pub(crate) enum Command<K: Watchable, C> {
    /// With the caller's stream, if it has no server.
    Add(WatchId, Arc<WatchInfo<K>>, Option<Events<K>>),
    /// A follower, its watch of Namespaces, and the watch that it makes in each.
    Follow(WatchId, Arc<WatchInfo<K>>, Box<(WatchInfo<NamespaceMeta>, Server<K>)>),
    Remove(WatchId),
    /// In the same queue, so that it sees every watch that was added before it.
    ForConsumer(C),
}

/// Manages watches, and sends commands `C` to their consumer. A stopped supervisor drops every command.
pub(crate) struct Watches<K: Watchable, C> {
    pub(crate) status: Arc<Status<K>>,
    commands: Sender<Command<K, C>>,
}

impl<K: Watchable, C> Watches<K, C> {
    pub(crate) fn new(name: &str, options: Options) -> (Self, Receiver<Command<K, C>>) {
        let (commands, inbox) = source::channel(name, usize::MAX);
        let name: Arc<str> = name.into();
        let (counters, fetching) = Default::default();
        let status = Status { coverage: Coverage::new(&name), name, counters, options, fetching };
        (Self { status: Arc::new(status), commands }, inbox)
    }

    pub(crate) fn add(&self, server: Server<K>) -> WatchId {
        self.start(WatchInfo::of(server), None)
    }

    /// Keeps a watch like `server` in each namespace that matches `selector`.
    pub(crate) fn follow(&self, selector: &Selector, server: Server<K>) {
        let api: Api<NamespaceMeta> = Api::all(server.client.clone());
        let namespaces = WatchInfo::of(Server::new(api, Config::default().labels_from(selector), &()));
        let info = WatchInfo::new(Arc::clone(&namespaces.name), namespaces.scope.clone(), None);
        let info = Arc::new(WatchInfo { is_follower: true, ..info });
        let id = self.status.coverage.add(Arc::clone(&info));
        self.commands.send(Command::Follow(id, info, Box::new((namespaces, server)))).ok();
    }

    pub(crate) fn add_stream(&self, events: Events<K>, dyntype: &K::DynamicType) {
        self.start(WatchInfo::new(Arc::clone(&self.status.name), scope_of::<K>(dyntype), None), Some(events));
    }

    fn start(&self, info: WatchInfo<K>, stream: Option<Events<K>>) -> WatchId {
        let info = Arc::new(info);
        // Here and not in the supervisor, so that a `ready` that follows waits for this watch.
        let id = self.status.coverage.add(Arc::clone(&info));
        self.commands.send(Command::Add(id, info, stream)).ok();
        id
    }

    pub(crate) fn remove(&self, watch: WatchId) {
        self.commands.send(Command::Remove(watch)).ok();
    }

    pub(crate) fn send(&self, command: C) {
        self.commands.send(Command::ForConsumer(command)).ok();
    }
}
