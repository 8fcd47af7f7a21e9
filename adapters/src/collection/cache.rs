//! A cache as a collection.

use super::{Collection, Followed, Keys, Probe, failure, scope};
use crate::{
    cache::{AnyCache, Cache, Objects, Undecodables, Update, health_of},
    error::Error,
    object::{Watchable, state_of},
    observe::Health,
    query::Query,
    watch::{Readers, Status, Verdict},
};
use futures::{FutureExt, Stream, future::BoxFuture};
use kube_lockfree_core::{Equivalent, ObjectKey, schedule::State, table::TermSpace};
use std::{
    hash::Hash,
    iter,
    sync::{Arc, Weak},
};

impl<K: Watchable> Collection for Cache<K> {
    type Key = ObjectKey;
    type Value = K;
    type Row = Arc<K>;
}

impl<K: Watchable> Followed<ObjectKey, Arc<K>> for Cache<K> {
    type Event = Update<K>;

    fn table(&self) -> &Objects<K> {
        self.objects()
    }

    fn probe(&self) -> Arc<dyn Probe> {
        let (status, undecodables) = (Arc::clone(self.status()), Arc::clone(self.undecodables()));
        Arc::new(CacheProbe {
            status,
            undecodables,
            space: self.objects().term_space(),
            cache: self.erased(),
        })
    }

    fn state_of(object: &Arc<K>) -> Option<State> {
        Some(state_of(object.meta()))
    }

    fn updates(&self) -> impl Stream<Item = Update<K>> + Send + Unpin + use<K> {
        Self::updates(self)
    }

    fn filtered_updates(&self) -> impl Stream<Item = Update<K>> + Send + Unpin + use<K> {
        Self::filtered_updates(self)
    }

    fn verdict(&self, namespace: Option<&str>) -> Verdict {
        self.coverage().verdict_now(namespace)
    }

    async fn settled(&self, namespace: Option<&str>) {
        self.coverage().verdict(namespace).await.ok();
    }

    fn doubt<Q: Hash + Equivalent<ObjectKey> + ?Sized>(&self, key: &Q) -> Option<Error> {
        let undecodable = self.undecodables().read(|all| Some(all.get(key)?.error.clone()));
        undecodable.or_else(|| {
            self.objects().read(|objects| {
                let namespace = objects.get_key_value(key)?.0.as_key_ref().namespace;
                failure(self.verdict(scope(Some(namespace))))
            })
        })
    }

    fn keys(&self) -> Keys<ObjectKey> {
        Box::new(Self::keys(self).chain(self.undecodables().snapshot().into_iter().map(|(key, _)| key)))
    }

    fn keys_read_by(&self, readers: &Readers) -> Keys<ObjectKey> {
        let namespace = match readers {
            Readers::In { namespace, .. } => namespace.as_deref().unwrap_or_default(),
            Readers::Anywhere { .. } => return Box::new(Self::keys(self)),
        };
        let (objects, query) = (self.objects().snapshot(), Query::all().in_namespace(namespace));
        let select =
            move |query: Query<K>| Vec::from_iter(objects.select(&query.lookups).map(|(key, _)| key.clone()));
        Box::new(iter::once(query).flat_map(select))
    }
}

struct CacheProbe<K: Watchable> {
    status: Arc<Status<K>>,
    undecodables: Arc<Undecodables>,
    space: TermSpace,
    cache: Weak<dyn AnyCache>,
}

impl<K: Watchable> Probe for CacheProbe<K> {
    fn name(&self) -> &Arc<str> {
        &self.status.name
    }

    fn space(&self) -> TermSpace {
        self.space
    }

    fn cache(&self) -> Option<Arc<dyn AnyCache>> {
        self.cache.upgrade()
    }

    fn own_health(&self) -> Health {
        health_of(&self.status, &self.undecodables)
    }

    fn lapse(&self) -> Option<Error> {
        failure(self.status.coverage.verdict_now(None))
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.status.coverage.ready().boxed()
    }
}
