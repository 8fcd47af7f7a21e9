//! A cache that a test writes to.

use crate::{
    cache::{Cache, CacheBuilder},
    caches::Caches,
    error,
    object::{Watchable, key_of},
    on_demand::OnDemandCache,
};
use futures::{
    Stream, StreamExt,
    channel::mpsc::{self, UnboundedSender},
    stream,
};
use k8s_openapi::{ByteString, NamespaceResourceScope, api::core::v1::Secret};
use kube::core::PartialObjectMeta;
use kube_lockfree_core::{Collection, Error, ObjectKey, collection::CollectionRef};
use kube_runtime::watcher::{self, Event};
use std::{
    any::{Any, TypeId},
    marker::PhantomData,
    ops::Deref,
    sync::Arc,
    time::Duration,
};
use tokio::sync::Mutex;

/// A cache that is made from objects, and changed by the test.
///
/// It dereferences to its [`Cache`], so `cache.clone()` is what a reconciler's context needs.
///
/// It treats each object as a server would. It gives it a new resource version, and a UID if it has none. An object
/// of a namespaced type goes into `default` unless it names a namespace, and a Secret's `stringData` becomes `data`.
/// It does no more than that: there are no schemas, generations or finalizers.
#[derive(derive_more::Debug)]
#[debug("TestCache({})", self.cache)]
pub struct TestCache<K: Watchable> {
    cache: Cache<K>,
    events: UnboundedSender<Event<K>>,
    on_demand: OnDemandCache<K>,
    metadata_events: UnboundedSender<Event<PartialObjectMeta<K>>>,
    /// The last version. It is held throughout a write, so that versions arrive in order.
    version: Mutex<u64>,
}

/// An empty list, and then what is sent. It never ends, as that would stop the cache.
fn channel<K>() -> (UnboundedSender<Event<K>>, impl Stream<Item = watcher::Result<Event<K>>>) {
    let (sender, events) = mpsc::unbounded();
    (sender, stream::iter([Event::Init, Event::InitDone]).chain(events).chain(stream::pending()).map(Ok))
}

fn metadata_of<K: Watchable>(object: &K) -> PartialObjectMeta<K> {
    PartialObjectMeta { types: None, metadata: object.meta().clone(), _phantom: PhantomData }
}

impl<K: Watchable> TestCache<K> {
    /// A cache that is ready, and holds `objects`.
    ///
    /// # Errors
    /// As for [`TestCache::apply`].
    pub async fn new(objects: impl IntoIterator<Item = K>) -> Result<Self, Error>
    where
        K::DynamicType: Default,
    {
        Self::with(Cache::builder(), objects).await
    }

    /// As [`TestCache::new`], with the name, the transforms and the kind of a builder that has no watches.
    ///
    /// # Errors
    /// As for [`TestCache::apply`].
    pub async fn with(builder: CacheBuilder<K>, objects: impl IntoIterator<Item = K>) -> Result<Self, Error> {
        let ((events, whole), (metadata_events, metadata)) = (channel(), channel());
        let cache = builder.stream(whole).build();
        let mut on_demand = OnDemandCache::builder_with(cache.dyntype().clone()).name(cache.to_string());
        on_demand.form.metadata = on_demand.form.metadata.stream(metadata);
        on_demand.form.in_memory = Some(Arc::clone(cache.objects()));
        let this =
            Self { cache, events, on_demand: on_demand.build(), metadata_events, version: Mutex::new(0) };
        this.cache.ready().await?;
        this.on_demand.ready().await?;
        for object in objects {
            this.apply(object).await?;
        }
        Ok(this)
    }

    /// Creates or replaces an object, and returns it once the cache shows it. An equal object is a change too.
    ///
    /// # Errors
    /// [`Unnamed`](crate::ErrorKind::Unnamed) if it has no name, and [`Panicked`](crate::ErrorKind::Panicked) if a
    /// transform or index function has panicked on it.
    pub async fn apply(&self, mut object: K) -> Result<Arc<K>, Error> {
        let mut version = self.version.lock().await;
        *version += 1;
        self.admit(&mut object, *version)?;
        self.events.unbounded_send(Event::Apply(object.clone())).ok();
        self.cache.wait_for_write(&object, Duration::MAX).await?;
        let key = key_of(&object).unwrap_or_default();
        let stored = self.cache.get(key.namespace, key.name).unwrap_or_else(|| Arc::new(object.clone()));
        self.metadata_events.unbounded_send(Event::Apply(metadata_of(&*stored))).ok();
        self.on_demand.wait_for_write(&object, Duration::MAX).await?;
        Ok(stored)
    }

    /// Deletes an object, and returns its last state once the cache shows it gone.
    ///
    /// # Errors
    /// [`Stopped`](crate::ErrorKind::Stopped) if the cache has stopped.
    pub async fn delete(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>, Error> {
        let mut version = self.version.lock().await;
        let Some(last) = self.cache.get(namespace, name) else { return Ok(None) };
        let mut object = K::clone(&last);
        *version += 1;
        object.meta_mut().resource_version = Some(version.to_string());
        self.metadata_events.unbounded_send(Event::Delete(metadata_of(&object))).ok();
        self.on_demand.wait_for_delete(&object, Duration::MAX).await?;
        self.events.unbounded_send(Event::Delete(object.clone())).ok();
        self.cache.wait_for_delete(&object, Duration::MAX).await?;
        Ok(Some(last))
    }

    /// The same objects as an on-demand cache. Its [`metadata`](OnDemandCache::metadata) is a metadata-only one.
    #[must_use]
    pub fn on_demand(&self) -> OnDemandCache<K> {
        self.on_demand.clone()
    }

    /// Makes `caches` answer with these objects when it is asked for `K`, its metadata or its on-demand cache.
    ///
    /// # Errors
    /// As for [`Caches::configure`].
    pub fn add_to(&self, caches: &Caches) -> Result<(), Error> {
        let (cache, on_demand, metadata) =
            (self.cache.clone(), self.on_demand(), self.on_demand.metadata().clone());
        caches.add::<K, _>(self.cache.dyntype(), || cache)?;
        caches.add::<K, _>(self.cache.dyntype(), || on_demand)?;
        caches.add::<K, _>(self.cache.dyntype(), || metadata)
    }

    fn admit(&self, object: &mut K, version: u64) -> Result<(), Error> {
        if TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>() {
            let namespace = &mut object.meta_mut().namespace;
            *namespace = namespace.take().filter(|given| !given.is_empty()).or(Some("default".into()));
        }
        let key = key_of(object).ok_or_else(|| error::unnamed(self.cache.name()))?;
        let uid = self.cache.objects().get(&key).and_then(|earlier| earlier.meta().uid.clone());
        let meta = object.meta_mut();
        meta.uid = meta.uid.take().or(uid).or_else(|| Some(format!("{}-{version}", self.cache)));
        meta.resource_version = Some(version.to_string());
        if let Some(Secret { data, string_data, .. }) = (object as &mut dyn Any).downcast_mut() {
            for (key, value) in string_data.take().into_iter().flatten() {
                data.get_or_insert_default().insert(key, ByteString(value.into()));
            }
        }
        Ok(())
    }
}

impl<K: Watchable> Deref for TestCache<K> {
    type Target = Cache<K>;

    fn deref(&self) -> &Cache<K> {
        &self.cache
    }
}

impl<K: Watchable> Collection for TestCache<K> {
    type Key = ObjectKey;
    type Value = K;
    type Row = Arc<K>;
    type Output = Arc<K>;
    type Item<O: Send> = O;

    fn as_collection(&self) -> CollectionRef<'_, ObjectKey, Arc<K>, K> {
        self.cache.as_collection()
    }

    fn output(&self, key: &ObjectKey, object: &Arc<K>) -> Result<Arc<K>, Error> {
        self.cache.output(key, object)
    }

    fn item<O: Send>(_: &ObjectKey, output: O) -> O {
        output
    }
}
