//! Caches of one kind on the cluster of `KUBECONFIG`. They run until they are killed.
//!
//! A line `NAME=FIGURE` is a time in microseconds.

use super::{live::client, scenarios::run};
use crate::OURS;
use anyhow::{Result, bail, ensure};
use futures::{FutureExt, StreamExt, future::pending};
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::{
    Api,
    runtime::{
        WatchStreamExt, reflector,
        watcher::{Config, watcher},
    },
};
use kube_lockfree::{Action, Cache, OnDemandCache, Packed, Query, Reads, Watchable};
use std::{hint::black_box, sync::Arc, time::Instant};

/// kube's reflector.
pub const REFLECTOR: &str = "reflector";
/// The same, with `managedFields` dropped on the way.
pub const REFLECTOR_STRIPPED: &str = "reflector-stripped";
/// Where the Secrets are. Their names are numbers.
pub const SECRETS_NAMESPACE: &str = "vault";

/// All Pods. `unpack` is `packed`, and then prints what it costs to get a Pod of one's own.
pub fn pods(contender: &'static str) -> Result<()> {
    run(2, follow_pods(contender).boxed())
}

/// All Secrets. An on-demand cache has one reconcile read `count` of them one by one, or `all` at once, and then
/// prints `reconciled`.
pub fn secrets(contender: &'static str, count: &'static str) -> Result<()> {
    run(2, follow_secrets(contender, count).boxed())
}

async fn hold<T>(_cache: T) -> Result<()> {
    pending().await
}

async fn reflect<K: Watchable<DynamicType = ()>>(api: Api<K>, edit: fn(&mut K)) -> Result<()> {
    let (store, writer) = reflector::store();
    tokio::spawn(watcher(api, Config::default()).default_backoff().modify(edit).reflect(writer).count());
    hold(store).await
}

fn print_time(name: &str, since: Instant, operations: usize) {
    println!("{name}={}", since.elapsed().as_secs_f64() * 1e6 / operations as f64);
}

async fn follow_pods(contender: &str) -> Result<()> {
    let client = client().await?;
    let (api, packed_api): (Api<Pod>, Api<Packed<Pod>>) = (Api::all(client.clone()), Api::all(client));
    match contender {
        OURS => hold(Cache::watch(api, Config::default())).await,
        "stripped" => {
            hold(Cache::builder().strip_apply_metadata().watch(api, Config::default()).build()).await
        }
        "packed" => hold(Cache::watch(packed_api, Config::default())).await,
        "unpack" => time_unpacking(Cache::watch(packed_api, Config::default())).await,
        REFLECTOR => reflect(api, |_| ()).await,
        REFLECTOR_STRIPPED => reflect(api, |pod| pod.metadata.managed_fields = None).await,
        _ => bail!("no such contender"),
    }
}

async fn time_unpacking(cache: Cache<Packed<Pod>>) -> Result<()> {
    cache.ready().await?;
    let packed: Vec<Arc<Packed<Pod>>> = cache.list(&Query::all());
    let start = Instant::now();
    packed.iter().try_for_each(|pod| black_box(pod.unpack()).map(drop))?;
    print_time("unpack", start, packed.len());

    let pods: Vec<Pod> = packed.iter().map(|pod| pod.unpack()).collect::<Result<_, _>>()?;
    let start = Instant::now();
    pods.iter().for_each(|pod| drop(black_box(pod.clone())));
    print_time("clone", start, pods.len());
    hold(cache).await
}

async fn follow_secrets(contender: &str, count: &'static str) -> Result<()> {
    let client = client().await?;
    if contender == REFLECTOR {
        return reflect(Api::<Secret>::all(client), |_| ()).await;
    }
    let secrets: OnDemandCache<Secret> = OnDemandCache::watch(Api::all(client.clone()), Config::default());
    secrets.ready().await?;
    let only_one = Config::default().fields("metadata.name=default");
    let builder = Cache::<Namespace>::watch(Api::all(client.clone()), only_one).controller();
    let api = Api::namespaced(client, SECRETS_NAMESPACE);
    let reconcile = move |_: Arc<Namespace>, reads: Reads, _| {
        let (secrets, api) = (secrets.clone(), api.clone());
        async move {
            match count.parse() {
                Ok(count) => time_reads(&reads, &secrets, &api, count).await.unwrap(),
                Err(_) => drop(reads.list(&secrets, &Query::all()).await?),
            }
            println!("reconciled");
            Ok::<Action, kube_lockfree::Error>(Action::await_change())
        }
    };
    Ok(builder.run(reconcile, Arc::new(())).await?)
}

async fn time_reads(
    reads: &Reads,
    secrets: &OnDemandCache<Secret>,
    api: &Api<Secret>,
    count: usize,
) -> Result<()> {
    let names = Vec::from_iter((0..count).map(|number| number.to_string()));
    // The first pass is only there to warm the connection.
    for way in ["warm-up", "api-get", "cold", "warm", "tracked-get"] {
        let start = Instant::now();
        for name in &names {
            let is_found = match way {
                "cold" | "warm" => reads.get(secrets, SECRETS_NAMESPACE, name).await?.is_some(),
                "tracked-get" => reads.get(secrets.metadata(), SECRETS_NAMESPACE, name).await?.is_some(),
                _ => api.get_opt(name).await?.is_some(),
            };
            ensure!(is_found, "a Secret is missing");
        }
        print_time(way, start, count);
    }
    Ok(())
}
