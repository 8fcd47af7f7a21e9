//! Storeless watches of kinds that are chosen at run time.

use super::{
    outbox::{Holdings, Outbox},
    sighting::Sighting,
};
use crate::{
    object::Watchable,
    observe::Stats,
    watch::{Options, Server, Supervisor, Watches},
};
use futures::stream;
use kube::{
    Api,
    core::{ApiResource, DynamicObject},
};
use kube_lockfree_core::{
    Error, EventSource, Health, WatchId,
    source::{self, BoxSource},
};
use kube_runtime::watcher;
use std::{convert::Infallible, sync::Arc};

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
#[derive(Clone, derive_more::Debug)]
#[debug("DynamicWatches({})", self.watches.status.name)]
pub struct DynamicWatches<K: Watchable = DynamicObject> {
    watches: Arc<Watches<K, Infallible>>,
    holdings: Arc<Holdings>,
}

impl<K: Watchable<DynamicType = ApiResource>> DynamicWatches<K> {
    /// A handle with no watches yet, and the source, named `name`, that runs them while it is polled.
    ///
    /// Dropping the source stops every watch. It ends when no watch and no handle is left.
    #[must_use]
    pub fn new(name: &str) -> (Self, BoxSource<Sighting<K>, Error>) {
        let (watches, commands) = Watches::new(name, Options::default());
        let holdings: Arc<Holdings> = Arc::default();
        let outbox = Outbox::new(Arc::clone(&holdings), Arc::clone(&watches.status));
        let sightings =
            stream::unfold(Supervisor::new(outbox, &watches.status, commands), |mut supervisor| async {
                while supervisor.consumer.sightings.is_empty()
                    && (supervisor.has_handles() || supervisor.has_watches())
                {
                    supervisor.step().await;
                }
                Some((supervisor.consumer.sightings.pop_front()?, supervisor))
            });
        (Self { watches: Arc::new(watches), holdings }, source::named(name, sightings).boxed_source())
    }

    /// Starts a watch. `resource` must be the one that `api` was made with, or health reports
    /// [`WrongKind`](crate::ErrorKind::WrongKind).
    ///
    /// A kind that the server does not serve is retried for ever, as its CRD may be on its way.
    pub fn add(&self, api: Api<K>, resource: &ApiResource, config: watcher::Config) -> WatchId {
        self.watches.add(Server::new(api, config, resource))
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
        let undecodable = self.holdings.undecodable.snapshot();
        self.watches.status.health().with_errors_of_objects(undecodable.values().map(|(error, _)| error))
    }

    /// An error for each object that does not deserialize now, in no particular order.
    ///
    /// The source yielded each as an `Err`, in place of the object's news. That news comes when it is mended.
    #[must_use]
    pub fn undecodable(&self) -> Vec<Error> {
        self.holdings.undecodable.snapshot().values().map(|(error, _)| error.clone()).collect()
    }

    /// The sizes and counters of all watches together.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.holdings.stats(self.watches.status.stats())
    }
}
