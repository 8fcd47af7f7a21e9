//! Storeless watches of kinds that are chosen at run time.

use super::{Sighting, deduplicate::Deduplicator};
use crate::{
    Error, ErrorKind, Health, Stats, WatchId, Watchable,
    kind::KindFix,
    observe::{Counters, export},
    watch::{Coverage, Periods, Server, Signal, Watch, WatchInfo},
};
use futures::{
    StreamExt,
    stream::{self, AbortHandle, BoxStream, SelectAll},
};
use kube::{
    Api,
    core::{ApiResource, DynamicObject},
};
use kube_lockfree_core::{
    EventSource, ResourceVersionMap, Scope,
    source::{self, BoxSource, Receiver, Sender},
};
use kube_runtime::watcher::{self, Event};
use std::{collections::HashMap, fmt, sync::Arc};

/// Watches any number of kinds as one source of news, keeping only each object's UID and version.
///
/// `K` is `DynamicObject`, or `PartialObjectMeta` for metadata alone; `types` has the true kind.
/// All watches share one [`ResourceVersionMap`], so adding one repeats nothing that another has
/// reported. They back off and notice a rewound cluster as a [`Cache`](crate::Cache)'s do.
///
/// ```
/// # use futures::StreamExt;
/// # use kube::{Api, Client, core::{GroupVersionKind, PartialObjectMeta}, discovery, runtime::watcher};
/// # use kube_lockfree::DynamicWatches;
/// # async fn watch(client: Client) -> anyhow::Result<()> {
/// let (watches, mut sightings) = DynamicWatches::<PartialObjectMeta>::new("audit");
/// let kind = GroupVersionKind::gvk("apps", "v1", "Deployment");
/// let (resource, _) = discovery::pinned_kind(&client, &kind).await?;
/// watches.add(Api::all_with(client, &resource), &resource, watcher::Config::default());
/// while let Some(sighting) = sightings.next().await {
///     println!("{}", sighting?);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct DynamicWatches<K: Watchable = DynamicObject> {
    commands: Sender<Command<K>>,
    shared: Arc<Shared<K>>,
}

enum Command<K> {
    Add(WatchId, Box<Server<K>>, ApiResource),
    Remove(WatchId),
}

struct Shared<K: Watchable> {
    name: Arc<str>,
    versions: ResourceVersionMap,
    coverage: Coverage<K>,
    counters: Arc<Counters>,
}

impl<K: Watchable> Shared<K> {
    fn stats(&self) -> Stats {
        Stats {
            objects: self.versions.len(),
            watches: self.coverage.watches().len(),
            ..self.counters.stats()
        }
    }
}

impl<K: Watchable<DynamicType = ApiResource>> DynamicWatches<K> {
    /// A handle with no watches yet, and the source, named `name`, that runs them while it is polled.
    ///
    /// Dropping the source stops every watch. It ends when no watch and no handle is left.
    #[must_use]
    pub fn new(name: &str) -> (Self, BoxSource<Sighting<K>, Error>) {
        let (commands, inbox) = source::channel(name, usize::MAX);
        let shared = Arc::new(Shared {
            name: name.into(),
            versions: ResourceVersionMap::new(),
            coverage: Coverage::new(),
            counters: Arc::default(),
        });
        let runner = Runner {
            shared: Arc::clone(&shared),
            inbox: inbox.fuse(),
            running: HashMap::new(),
            sightings: SelectAll::new(),
            export_ticks: export::ticks(),
        };
        let sightings = stream::unfold(runner, |mut runner| async { Some((runner.next().await?, runner)) });
        (Self { commands, shared }, source::named(name, sightings).boxed_source())
    }

    /// Starts a watch. `resource` must be the one that `api` was made with.
    ///
    /// A kind that the server does not serve is retried for ever, as its CRD may be on its way.
    pub fn add(&self, api: Api<K>, resource: &ApiResource, config: watcher::Config) -> WatchId {
        let server = Server { api, config };
        let name = server.scope(resource).to_string().into();
        let id = self.shared.coverage.add(Arc::new(WatchInfo { name, server: None, relist_requests: None }));
        // If the source is gone, nobody would hear the watch.
        self.commands.send(Command::Add(id, Box::new(server), resource.clone())).ok();
        id
    }

    /// Stops a watch, and silently forgets the objects that no other covers. An unknown id does nothing.
    pub fn remove(&self, watch: WatchId) {
        self.commands.send(Command::Remove(watch)).ok();
    }

    /// Whether every watch has listed, and which of them fail. It moves only while the source is polled.
    #[must_use]
    pub fn health(&self) -> Health {
        self.shared.coverage.health()
    }

    /// The sizes and counters of all watches together.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }
}

impl<K: Watchable> fmt::Debug for DynamicWatches<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DynamicWatches({})", self.shared.name)
    }
}

struct Runner<K: Watchable> {
    shared: Arc<Shared<K>>,
    inbox: stream::Fuse<Receiver<Command<K>>>,
    running: HashMap<WatchId, (Scope, AbortHandle)>,
    sightings: SelectAll<BoxStream<'static, Result<Sighting<K>, Error>>>,
    export_ticks: BoxStream<'static, ()>,
}

impl<K: Watchable<DynamicType = ApiResource>> Runner<K> {
    async fn next(&mut self) -> Option<Result<Sighting<K>, Error>> {
        loop {
            tokio::select! {
                biased;
                command = self.inbox.next(), if !self.inbox.is_done() => match command {
                    Some(Ok(Command::Add(id, server, resource))) => self.add(id, *server, &resource),
                    Some(Ok(Command::Remove(id))) => self.remove(id),
                    None => {}
                },
                Some(()) = self.export_ticks.next() => export::watches(&self.shared.name, &self.shared.stats()),
                Some(sighting) = self.sightings.next() => return Some(sighting),
            }
            if self.inbox.is_done() && self.running.is_empty() {
                return None;
            }
        }
    }

    fn add(&mut self, id: WatchId, server: Server<K>, resource: &ApiResource) {
        let (scope, kind) = (server.scope(resource), KindFix::<K>::new(resource));
        let mut deduplicator =
            Deduplicator::new(self.shared.versions.clone(), scope.clone(), Arc::clone(&self.shared.counters));
        let watch = Watch::of_server(Arc::clone(&deduplicator.name), server, Periods::default(), None);
        let (signals, stop) = stream::abortable(watch);
        let shared = Arc::clone(&self.shared);
        let sightings = signals.flat_map(move |signal| {
            match &signal {
                Signal::Event(Event::InitDone) => shared.coverage.mark_listed(id),
                Signal::Failed(error) => shared.coverage.mark_failing(id, error.clone()),
                Signal::Recovered => shared.coverage.mark_recovered(id),
                _ => {}
            }
            stream::iter(deduplicator.hear(match signal {
                Signal::Event(event) => Signal::Event(event.modify(|object| kind.apply(object))),
                other => other,
            }))
        });
        self.sightings.push(sightings.boxed());
        self.running.insert(id, (scope, stop));
    }

    fn remove(&mut self, id: WatchId) {
        let Some((removed, stop)) = self.running.remove(&id) else { return };
        stop.abort();
        self.shared.coverage.remove(id);
        self.shared.versions.retain(|key| {
            !removed.contains(key) || self.running.values().any(|(scope, _)| scope.contains(key))
        });
    }
}

impl<K: Watchable> Drop for Runner<K> {
    fn drop(&mut self) {
        self.shared.coverage.mark_stopped(Error::new(
            ErrorKind::Stopped,
            &self.shared.name,
            "its source is gone",
        ));
    }
}
