//! One set of caches for a process.

use crate::{
    cache::{Cache, CacheBuilder},
    object::{Watchable, scope_of},
    on_demand::{OnDemandBuilder, OnDemandCache},
    writes::track_writes,
};
use futures::future::try_join_all;
use kube::Client;
use kube_lockfree_core::{Collection, Error, ErrorKind, Health, SnapshotMap, Source, collection::Node};
use std::{
    any::{Any, TypeId},
    sync::{Arc, LazyLock},
};
use tokio::runtime::Handle;

/// A cache of any kind.
trait Member: Any + Send + Sync {
    fn node(&self) -> Arc<Node>;
}

impl<S: Source + 'static> Member for S {
    fn node(&self) -> Arc<Node> {
        self.collection().as_collection().node()
    }
}

/// A cache's type, and its kind's URL.
type Key = (TypeId, String);

type Slot = LazyLock<Box<dyn Member>, Box<dyn FnOnce() -> Box<dyn Member> + Send>>;

fn key<K: Watchable, M: Member>(dyntype: &K::DynamicType) -> Key {
    (TypeId::of::<M>(), K::url_path(dyntype, None))
}

/// Gives everybody who asks for a kind the same cache, which starts when it is configured or first asked for.
///
/// Unless it was [configured](Caches::configure), a kind is watched in all namespaces. Each Rust type has a cache of its
/// own, so a `Secret` and a `PartialObjectMeta<Secret>` make two watches. The caches run for as long as the set lives.
/// Clones are handles to the same set.
///
/// Asking is lock-free once the cache has started. Until then, a caller may wait a moment for another that starts it.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Pod, Secret};
/// # use kube::Client;
/// use kube_lockfree::{Cache, Caches, Error};
///
/// async fn start(client: Client) -> Result<Caches, Error> {
///     let caches = Caches::new(client);
///     caches.configure(Cache::<Pod>::builder().strip_apply_metadata())?;
///     let pods: Cache<Pod> = caches.get();
///     let secrets: Cache<Secret> = caches.get();
///     caches.ready().await?;
///     Ok(caches)
/// }
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Caches({} kinds)", self.0.members.len())]
pub struct Caches(Arc<Set>);

struct Set {
    client: Client,
    /// The same, as reconciles get it.
    tracking_client: Client,
    runtime: Handle,
    members: SnapshotMap<Key, Arc<Slot>>,
}

impl Caches {
    /// An empty set. Its caches run on the current runtime, whichever thread asks for them. Make one at start-up, and none
    /// in a reconcile.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use]
    pub fn new(client: Client) -> Self {
        let tracking_client = track_writes(client.clone());
        Self(Arc::new(Set {
            client,
            tracking_client,
            runtime: Handle::current(),
            members: SnapshotMap::new(),
        }))
    }

    /// The client that the set was made with, [tracking](crate::track_writes) the writes of reconciles. Write through
    /// it, and each reconcile reads its own writes.
    #[must_use]
    pub fn client(&self) -> Client {
        self.0.tracking_client.clone()
    }

    /// The cache of `K`.
    #[must_use]
    pub fn get<K: Watchable<DynamicType: Default>>(&self) -> Cache<K> {
        self.get_with(&K::DynamicType::default())
    }

    /// As [`Caches::get`], for a kind that is known only at run time.
    #[must_use]
    pub fn get_with<K: Watchable>(&self, dyntype: &K::DynamicType) -> Cache<K> {
        self.member::<K, _>(dyntype, || _ = self.configure(Cache::<K>::builder_with(dyntype.clone())))
    }

    /// The on-demand cache of `K`.
    #[must_use]
    pub fn on_demand<K: Watchable<DynamicType: Default>>(&self) -> OnDemandCache<K> {
        self.on_demand_with(&K::DynamicType::default())
    }

    /// As [`Caches::on_demand`], for a kind that is known only at run time.
    #[must_use]
    pub fn on_demand_with<K: Watchable>(&self, dyntype: &K::DynamicType) -> OnDemandCache<K> {
        let builder = || OnDemandCache::<K>::builder_with(dyntype.clone());
        self.member::<K, _>(dyntype, || _ = self.configure_on_demand(builder()))
    }

    /// Starts a kind's cache from `builder`. With no watch of its own, it watches all namespaces.
    ///
    /// # Errors
    /// [`ErrorKind::AlreadyInSet`] if the kind has been configured or asked for. Its cache stays as it is.
    pub fn configure<K: Watchable>(&self, builder: CacheBuilder<K>) -> Result<(), Error> {
        let (dyntype, builder) = (builder.dyntype.clone(), builder.or_watch_all(self.0.client.clone()));
        self.add::<K, _>(&dyntype, || builder.build())
    }

    /// As [`Caches::configure`], for a kind's on-demand cache.
    ///
    /// # Errors
    /// As for [`Caches::configure`].
    pub fn configure_on_demand<K: Watchable>(&self, builder: OnDemandBuilder<K>) -> Result<(), Error> {
        let (dyntype, builder) = (builder.dyntype.clone(), builder.or_watch_all(self.0.client.clone()));
        self.add::<K, _>(&dyntype, || builder.build())
    }

    /// The [worst](Health#impl-FromIterator<Health>-for-Health) health of the caches, of the derived collections and
    /// controllers that run on them, and of all that those read. Answer `/readyz` by its [`is_ready`](Health::is_ready),
    /// and `/livez` by its [`is_live`](Health::is_live).
    #[must_use]
    pub fn health(&self) -> Health {
        Node::health_around(self.started())
    }

    /// Waits until each cache that has been configured or asked for is ready.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`] if one has stopped.
    pub async fn ready(&self) -> Result<(), Error> {
        let caches = self.started();
        try_join_all(Vec::from_iter(caches.iter().map(|cache| cache.ready()))).await.map(drop)
    }

    fn started(&self) -> Vec<Arc<Node>> {
        self.0.members.snapshot().values().filter_map(|slot| Some(LazyLock::get(slot)?.node())).collect()
    }

    /// If there is no such cache, `configure` must see to it, or lose the race for that.
    fn member<K: Watchable, M: Member + Clone>(&self, dyntype: &K::DynamicType, configure: impl Fn()) -> M {
        let key = key::<K, M>(dyntype);
        loop {
            let slot = self.0.members.get(&key);
            if let Some(cache) = slot.as_ref().and_then(|slot| (&****slot as &dyn Any).downcast_ref::<M>()) {
                return cache.clone();
            }
            configure();
        }
    }

    fn add<K: Watchable, M: Member>(
        &self,
        dyntype: &K::DynamicType,
        build: impl FnOnce() -> M + Send + 'static,
    ) -> Result<(), Error> {
        let runtime = self.0.runtime.clone();
        let slot: Arc<Slot> = Arc::new(LazyLock::new(Box::new(move || {
            let _entered = runtime.enter();
            Box::new(build())
        })));
        // Only the cache of whoever wins the race is started.
        let keep_the_first = |held: Option<&Arc<Slot>>| Some(Arc::clone(held.unwrap_or(&slot)));
        match self.0.members.update(key::<K, M>(dyntype), keep_the_first) {
            Some(change) if change.old_value().is_some() => {
                let kind: Arc<str> = scope_of::<K>(dyntype).to_string().into();
                Err(Error::new(ErrorKind::AlreadyInSet, &kind, "it has been configured or asked for already"))
            }
            _ => {
                LazyLock::force(&slot);
                Ok(())
            }
        }
    }
}
