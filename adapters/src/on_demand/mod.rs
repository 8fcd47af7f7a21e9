//! A cache that watches metadata, and holds only the objects that are read.

mod builder;
mod fetcher;
mod source;
mod task;

pub use builder::{OnDemand, OnDemandBuilder};

use crate::{
    cache::Cache,
    object::{Watchable, key_of},
    observe::Stats,
};
use derive_more::{Debug, Display};
use fetcher::{Fetcher, Message, Watched};
use futures::channel::oneshot;
use kube::{Api, core::PartialObjectMeta};
use kube_lockfree_core::{
    Error, Health,
    demand::{FetchedObjects, Reply},
    dependency::Lease,
    source::Sender,
};
use kube_runtime::watcher;
use std::{sync::Arc, time::Duration};

/// Knows every object of a kind by its metadata, and holds the whole of only those that reconciles read.
///
/// A [tracked read](crate::Reads) finds objects by their metadata, and fetches each that is not held at the watched
/// version or a later one. A name that does not exist costs no request. A fetch has 30 s once it is its
/// [turn](OnDemandBuilder::fetch_limit). If it fails, so does the read, and the cache keeps trying.
///
/// It has no untracked read of whole objects, as that could not tell an unfetched one from an absent one. Besides
/// `list` and `watch`, it needs the right to `get`.
///
/// An object stays while some reconcile depends on it, and for a [grace](OnDemandBuilder::grace) after that. A state
/// that was replaced or deleted goes at once. Clones are handles to the same cache, and `Display` gives its name.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
/// # use kube::{Api, Client, runtime::watcher};
/// use kube_lockfree::{Error, OnDemandCache, Reads};
///
/// fn start(client: Client) -> OnDemandCache<Secret> {
///     OnDemandCache::watch(Api::all(client), watcher::Config::default())
/// }
///
/// async fn has_tls(reads: &Reads, secrets: &OnDemandCache<Secret>) -> Result<bool, Error> {
///     let secret = reads.get(secrets, "prod", "tls").await?;
///     Ok(secret.is_some_and(|secret| secret.data.iter().any(|data| data.contains_key("tls.key"))))
/// }
/// ```
#[derive(Clone, Debug, Display)]
#[display("{}", self.metadata)]
#[debug("OnDemandCache({self})")]
pub struct OnDemandCache<K: Watchable> {
    metadata: Cache<PartialObjectMeta<K>>,
    fetched: Arc<FetchedObjects<Fetcher<K>>>,
    messages: Sender<Message<K>>,
}

impl<K: Watchable<DynamicType: Default>> OnDemandCache<K> {
    /// Starts a cache of one watch, with the default options.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the cache stops it"]
    pub fn watch(api: Api<K>, config: watcher::Config) -> Self {
        Self::builder().watch(api, config).build()
    }

    /// Sets up a cache with options, or with several watches.
    pub fn builder() -> OnDemandBuilder<K> {
        Self::builder_with(K::DynamicType::default())
    }
}

impl<K: Watchable> OnDemandCache<K> {
    /// As [`OnDemandCache::builder`], for a kind that is known only at run time.
    pub fn builder_with(dyntype: K::DynamicType) -> OnDemandBuilder<K> {
        OnDemandBuilder::new(dyntype.clone(), OnDemand::new(dyntype))
    }

    /// The metadata of every object, without `managedFields`, and with only the annotations that it was told to
    /// [keep](OnDemandBuilder::keep_annotations).
    ///
    /// Pass it to [`owns`](crate::ControllerBuilder::owns) or [`watches`](crate::ControllerBuilder::watches), index
    /// it, add and remove its watches, or read it where metadata is enough. None of that fetches anything.
    #[must_use]
    pub fn metadata(&self) -> &Cache<PartialObjectMeta<K>> {
        &self.metadata
    }

    /// As [`Cache::ready`].
    ///
    /// # Errors
    /// As for [`Cache::ready`].
    pub async fn ready(&self) -> Result<(), Error> {
        self.metadata.ready().await
    }

    /// As [`Cache::health`]. It is degraded while an object that is read cannot be fetched.
    #[must_use]
    pub fn health(&self) -> Health {
        self.metadata.health()
    }

    /// The cache's sizes and counters, with the objects [held](Stats::held) and the [fetches](Stats::fetches).
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.metadata.stats()
    }

    /// As [`Cache::wait_for_write`]. Later reads give that state or a later one.
    ///
    /// # Errors
    /// As for [`Cache::wait_for_write`].
    pub async fn wait_for_write(&self, written: &K, patience: Duration) -> Result<(), Error> {
        self.metadata.wait_for_write_of(written, patience).await
    }

    /// As [`Cache::wait_for_delete`].
    ///
    /// # Errors
    /// As for [`Cache::wait_for_write`].
    pub async fn wait_for_delete(&self, deleted: &K, patience: Duration) -> Result<(), Error> {
        self.metadata.wait_for_delete_of(deleted, patience).await
    }

    /// The object that `watched` stands for, or a later state. `keep` must depend on a lease, unless that is void.
    async fn whole(
        &self,
        watched: &Arc<PartialObjectMeta<K>>,
        keep: impl Fn(&Lease) -> bool,
    ) -> Result<Option<Arc<K>>, Error> {
        let key = key_of(&**watched).unwrap_or_default();
        let mut held: Reply<Fetcher<K>> = self.fetched.get(key, &Watched(Arc::clone(watched)));
        loop {
            if let Some((outcome, _)) = held.filter(|(_, lease)| keep(lease)) {
                return outcome.map(Some);
            }
            let (waiter, reply) = oneshot::channel();
            self.messages.send(Message::Ask(key.into(), waiter)).ok();
            held = reply.await.map_err(|_| self.metadata.stopped())?;
            if held.is_none() {
                return Ok(None);
            }
        }
    }
}
