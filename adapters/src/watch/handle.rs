//! The handle to a set of supervised watches.

use super::{
    info::WatchInfo,
    options::Options,
    rewind::CheckErrors,
    server::{Events, Server},
};
use crate::{
    object::{Objects, Watchable, scope_of},
    observe::{Counters, Stats},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    core::{PartialObjectMeta, Selector},
};
use kube_lockfree_core::{
    Error, ErrorKind, Health, MapSnapshot, ObjectKey, Query, SnapshotMap, WatchId,
    coverage::{Extent, WatchChange},
    monitor::MonitorSlot,
    source::{self, Receiver, Sender},
    table::Metadata,
};
use kube_runtime::watcher::Config;
use std::sync::{Arc, OnceLock};

/// What a supervisor writes and its handles read.
pub(crate) struct Status<K: Watchable> {
    pub(crate) name: Arc<str>,
    /// Its coverage is that of the watches. For storeless ones it has no rows.
    pub(crate) objects: Arc<Objects<K>>,
    pub(crate) watches: SnapshotMap<WatchId, Arc<WatchInfo<K>>>,
    pub(crate) counters: Counters,
    pub(super) options: Options,
    pub(super) check_errors: CheckErrors,
    pub(crate) monitor: MonitorSlot,
    pub(crate) fetching: OnceLock<Box<dyn Fetching>>,
}

/// An on-demand cache, as the watches of its metadata know it.
pub(crate) trait Fetching: Send + Sync {
    /// A watch of this namespace, or for `None` of all, has listed again.
    fn on_relist(&self, namespace: Option<&str>);
    fn errors(&self) -> MapSnapshot<ObjectKey, Error>;
    /// How many objects it holds whole.
    fn held(&self) -> usize;
}

impl<K: Watchable> Status<K> {
    /// That of the watches, with the objects that cannot be shown or fetched.
    pub(crate) fn health(&self) -> Health {
        let of_fetches = self.fetching.get().map(|fetching| fetching.errors()).unwrap_or_default();
        let of_checks = self.check_errors.snapshot();
        self.objects.snapshot().health().with_errors_of_objects(of_checks.values().chain(of_fetches.values()))
    }

    pub(crate) fn stats(&self) -> Stats {
        let (state, fetching) = (self.objects.snapshot(), self.fetching.get());
        let of_fetches = fetching.map(|fetching| fetching.errors()).unwrap_or_default();
        let undecodable = of_fetches.values().filter(|error| error.kind() == ErrorKind::Undecodable);
        Stats {
            objects: state.len(),
            held: fetching.map(|fetching| fetching.held()),
            undecodable: state.errors().len() + undecodable.count(),
            watches: self.watches.len(),
            subscriber_lag: self.objects.max_lag(),
            stale_since: state.coverage().stale_since(),
            ..self.counters.stats()
        }
    }

    /// The watches that may bring objects of `namespace`.
    pub(crate) fn covering(&self, namespace: &str) -> Vec<(WatchId, Arc<WatchInfo<K>>)> {
        let with_info = |id: WatchId| Some((id, self.watches.get(&id)?));
        self.objects.read(|state| state.coverage().covering(namespace).filter_map(with_info).collect())
    }

    /// From now on, readiness and the reads that the watch covers wait for its list.
    pub(super) fn add(&self, info: &Arc<WatchInfo<K>>) -> WatchId {
        let id = WatchId::unique();
        self.watches.insert(id, Arc::clone(info));
        self.objects.change_watch(id, WatchChange::Added(Arc::clone(&info.name), Arc::clone(&info.extent)));
        id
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
        let status = Status {
            objects: Arc::new(Objects::mirror(&name, Query::<K>::FACTS_OF, options.lag_limit)),
            name,
            watches: SnapshotMap::new(),
            counters: Counters::default(),
            options,
            check_errors: CheckErrors::default(),
            monitor: MonitorSlot::default(),
            fetching: OnceLock::new(),
        };
        (Self { status: Arc::new(status), commands }, inbox)
    }

    pub(crate) fn add(&self, server: Server<K>) -> WatchId {
        self.start(WatchInfo::of(server), None)
    }

    /// Keeps a watch like `server` in each namespace that matches `selector`.
    pub(crate) fn follow(&self, selector: &Selector, server: Server<K>) {
        let api: Api<NamespaceMeta> = Api::all(server.client.clone());
        let namespaces = WatchInfo::of(Server::new(api, Config::default().labels_from(selector), &()));
        let extent = Extent { is_follower: true, ..server.extent() };
        let info =
            Arc::new(WatchInfo::new(Arc::clone(&namespaces.name), namespaces.scope.clone(), extent, None));
        let id = self.status.add(&info);
        self.commands.send(Command::Follow(id, info, Box::new((namespaces, server)))).ok();
    }

    pub(crate) fn add_stream(&self, events: Events<K>, dyntype: &K::DynamicType) {
        self.start(
            WatchInfo::new(Arc::clone(&self.status.name), scope_of::<K>(dyntype), Extent::default(), None),
            Some(events),
        );
    }

    fn start(&self, info: WatchInfo<K>, stream: Option<Events<K>>) -> WatchId {
        let info = Arc::new(info);
        // Here and not in the supervisor, so that a `ready` that follows waits for this watch.
        let id = self.status.add(&info);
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
