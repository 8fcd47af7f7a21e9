//! Storeless watches of kinds that are chosen at run time.

use super::sighting::Sighting;
use crate::{
    error::{Error, ErrorKind},
    object::{Named, Watchable},
    observe::{Health, Stats},
    watch::{Consumer, Notice, Periods, Server, Status, Supervisor, WatchId, WatchInfo, Watches},
};
use futures::stream;
use kube::{
    Api,
    core::{ApiResource, DynamicObject},
};
use kube_lockfree_core::{
    EventSource,
    ledger::{Outcome, Record, StorelessLedger},
    source::{self, BoxSource},
};
use kube_runtime::watcher;
use std::{
    collections::VecDeque,
    convert::Infallible,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// Watches any number of kinds as one source of news, keeping only each object's UID and version.
///
/// `K` is `DynamicObject`, or `PartialObjectMeta` for metadata alone; `types` has the true kind.
/// Watches of one kind and selector share what they know, so adding one repeats nothing that another
/// has reported. They back off and notice a rewound cluster as a [`Cache`](crate::Cache)'s do.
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
    watches: Arc<Watches<K, Infallible>>,
    objects: Arc<AtomicUsize>,
}

impl<K: Watchable<DynamicType = ApiResource>> DynamicWatches<K> {
    /// A handle with no watches yet, and the source, named `name`, that runs them while it is polled.
    ///
    /// Dropping the source stops every watch. It ends when no watch and no handle is left.
    #[must_use]
    pub fn new(name: &str) -> (Self, BoxSource<Sighting<K>, Error>) {
        let (watches, commands) = Watches::new(name, Periods::default());
        let objects: Arc<AtomicUsize> = Arc::default();
        let outbox = Outbox {
            ledger: StorelessLedger::default(),
            sightings: VecDeque::new(),
            objects: Arc::clone(&objects),
            status: Arc::clone(&watches.status),
        };
        let sightings =
            stream::unfold(Supervisor::new(outbox, &watches.status, commands), |mut supervisor| async {
                while supervisor.consumer.sightings.is_empty()
                    && (supervisor.has_handles() || supervisor.has_watches())
                {
                    supervisor.step().await;
                }
                Some((supervisor.consumer.sightings.pop_front()?, supervisor))
            });
        (Self { watches: Arc::new(watches), objects }, source::named(name, sightings).boxed_source())
    }

    /// Starts a watch. `resource` must be the one that `api` was made with.
    ///
    /// A kind that the server does not serve is retried for ever, as its CRD may be on its way.
    pub fn add(&self, api: Api<K>, resource: &ApiResource, config: watcher::Config) -> WatchId {
        self.watches.add(Server { api, config, dyntype: resource.clone() })
    }

    /// Stops a watch, and silently forgets the objects that no other covers. An unknown id does nothing.
    ///
    /// A watch that takes over an object which it has yet to see itself lists again, to confirm it.
    pub fn remove(&self, watch: WatchId) {
        self.watches.remove(watch);
    }

    /// Whether every watch has listed, and which of them fail. It moves only while the source is polled.
    #[must_use]
    pub fn health(&self) -> Health {
        self.watches.status.coverage.health()
    }

    /// The sizes and counters of all watches together.
    #[must_use]
    pub fn stats(&self) -> Stats {
        Stats { objects: self.objects.load(Relaxed), ..self.watches.status.stats() }
    }
}

impl<K: Watchable> fmt::Debug for DynamicWatches<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DynamicWatches({})", self.watches.status.name)
    }
}

/// Turns records into the sightings that the source has yet to yield.
struct Outbox<K: Watchable> {
    ledger: StorelessLedger<WatchId>,
    sightings: VecDeque<Result<Sighting<K>, Error>>,
    objects: Arc<AtomicUsize>,
    status: Arc<Status<K>>,
}

impl<K: Watchable> Consumer<K> for Outbox<K> {
    type Command = Infallible;

    /// So that the watches go no faster than the source is polled.
    const EVENTS_PER_COMMIT: usize = 1;

    fn add_watch(&mut self, watch: WatchId, info: &WatchInfo<K>) {
        self.ledger.add_watch(watch, &info.scope);
    }

    fn remove_watch(&mut self, watch: WatchId) {
        let watches = self.status.coverage.watches();
        self.ledger
            .remove_watch(watch)
            .iter()
            .filter_map(|heir| watches.get(heir))
            .for_each(|heir| heir.relist());
    }

    fn record(&mut self, watch: WatchId, record: Record<Named<K>>) -> Outcome {
        let (outcome, vanished) = self.ledger.record(watch, &record);
        if let Some(scope) = self.ledger.scope(watch) {
            self.sightings.extend(Sighting::all_in(record, scope, (outcome, vanished)).map(Ok));
        }
        outcome
    }

    fn age_floors(&mut self) {
        self.ledger.age_floors();
    }

    fn commit(&mut self) {
        self.objects.store(self.ledger.objects(), Relaxed);
    }

    fn notify(&mut self, notice: Notice) {
        if let Notice::Failed(error) = notice {
            self.sightings.push_back(Err(error));
        }
    }

    fn run(&mut self, _: Infallible) {}

    fn stats(&self, counted: Stats) -> Stats {
        Stats { objects: self.ledger.objects(), ..counted }
    }
}

impl<K: Watchable> Drop for Outbox<K> {
    fn drop(&mut self) {
        self.status.coverage.mark_stopped(Error::new(
            ErrorKind::Stopped,
            &self.status.name,
            "its source is gone",
        ));
    }
}
