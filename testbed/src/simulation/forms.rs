//! The three forms in which the inputs can be cached.

use super::{server::Server, workload::field};
use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use kube_lockfree::{Cache, Error, Index, OnDemandCache, Packed, Query, Reads, Watchable};
use std::{sync::Arc, time::Duration};

type Objects = Result<Vec<Arc<ConfigMap>>, Error>;

pub(super) trait Form: Send + Sync + 'static {
    /// What its cache stores.
    type Stored: Watchable<DynamicType = ()>;

    /// Whether its cache finds every bad object by itself.
    const DECODES_ALL: bool = false;

    fn start(server: &Server, configs: [Config; 2], lag_limit: usize, rng: &mut Rng) -> Self;
    fn cache(&self) -> &Cache<Self::Stored>;
    fn index_by_next(&self) -> Index<Self::Stored, usize>;
    fn get(
        &self,
        reads: &Reads,
        namespace: &str,
        name: &str,
    ) -> impl Future<Output = Result<Option<Arc<ConfigMap>>, Error>> + Send;
    fn list(&self, reads: &Reads, query: &Query<Self::Stored>) -> impl Future<Output = Objects> + Send;
}

fn cache_of<K: Watchable<DynamicType = ()>>(
    server: &Server,
    [a, b]: [Config; 2],
    lag_limit: usize,
) -> Cache<K> {
    Cache::builder().lag_limit(lag_limit).watch(server.api(), a).watch(server.api(), b).build()
}

impl Form for Cache<ConfigMap> {
    type Stored = ConfigMap;

    const DECODES_ALL: bool = true;

    fn start(server: &Server, configs: [Config; 2], lag_limit: usize, _: &mut Rng) -> Self {
        cache_of(server, configs, lag_limit)
    }

    fn cache(&self) -> &Self {
        self
    }

    fn index_by_next(&self) -> Index<ConfigMap, usize> {
        self.add_index(|input| [field(input, "next")])
    }

    async fn get(&self, reads: &Reads, namespace: &str, name: &str) -> Result<Option<Arc<ConfigMap>>, Error> {
        reads.get(self, namespace, name).await
    }

    async fn list(&self, reads: &Reads, query: &Query<ConfigMap>) -> Objects {
        reads.list(self, query).await
    }
}

impl Form for Cache<Packed<ConfigMap>> {
    type Stored = Packed<ConfigMap>;

    fn start(server: &Server, configs: [Config; 2], lag_limit: usize, _: &mut Rng) -> Self {
        cache_of(server, configs, lag_limit)
    }

    fn cache(&self) -> &Self {
        self
    }

    fn index_by_next(&self) -> Index<Self::Stored, usize> {
        self.add_index_unpacked(|input| [field(input, "next")])
    }

    async fn get(&self, reads: &Reads, namespace: &str, name: &str) -> Result<Option<Arc<ConfigMap>>, Error> {
        reads.get(self, namespace, name).await?.map(|packed| packed.unpack().map(Arc::new)).transpose()
    }

    async fn list(&self, reads: &Reads, query: &Query<Self::Stored>) -> Objects {
        reads.list(self, query).await?.iter().map(|packed| packed.unpack().map(Arc::new)).collect()
    }
}

impl Form for OnDemandCache<ConfigMap> {
    type Stored = PartialObjectMeta<ConfigMap>;

    fn start(server: &Server, [a, b]: [Config; 2], lag_limit: usize, rng: &mut Rng) -> Self {
        let builder = Self::builder().lag_limit(lag_limit).watch(server.api(), a).watch(server.api(), b);
        let builder = builder.keep_annotations(["next"]).fetch_limit(1 << rng.u8(..4));
        builder.grace(Duration::from_secs(rng.u64(..4))).build()
    }

    fn cache(&self) -> &Cache<Self::Stored> {
        self.metadata()
    }

    fn index_by_next(&self) -> Index<Self::Stored, usize> {
        self.metadata().add_index(|input| input.annotations()["next"].parse().ok())
    }

    async fn get(&self, reads: &Reads, namespace: &str, name: &str) -> Result<Option<Arc<ConfigMap>>, Error> {
        reads.get(self, namespace, name).await
    }

    async fn list(&self, reads: &Reads, query: &Query<Self::Stored>) -> Objects {
        reads.list(self, query).await
    }
}
