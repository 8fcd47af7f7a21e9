//! The contenders on the cluster of `KUBECONFIG`. They run until they are killed.

use super::{Operator, scenarios::run};
use crate::OURS;
use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, future::pending};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    config::Kubeconfig,
    runtime::{
        WatchStreamExt, reflector,
        watcher::{Config, watcher},
    },
};
use kube_lockfree::Cache;
use std::collections::HashSet;

/// The operator, which prints `reconciled` for each reconcile.
pub fn apps(contender: &'static str, owns: bool) -> Result<()> {
    run(2, follow_apps(contender, owns).boxed())
}

/// Our cache of all Pods, or kube's reflector.
pub fn pods(contender: &'static str) -> Result<()> {
    run(2, follow_pods(contender).boxed())
}

/// Prints `listed` when a watch follows a list, by which that list's end can be told from outside.
async fn client() -> Result<Client> {
    let kubeconfig = Kubeconfig::from_env()?.context("KUBECONFIG is not set")?;
    let client =
        Client::try_from(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?)?;
    let mut listing: HashSet<String> = HashSet::new();
    let send = move |request: http::Request<kube::client::Body>| {
        let (client, path, query) =
            (client.clone(), request.uri().path(), request.uri().query().unwrap_or_default());
        if query.contains("limit=500") {
            listing.insert(path.into());
        } else if query.contains("watch=true") && listing.remove(path) {
            println!("listed");
        }
        async move { client.send(request).await }
    };
    Ok(Client::new(tower::service_fn(send), "default"))
}

async fn follow_apps(contender: &str, owns: bool) -> Result<()> {
    Operator::start(contender, &client().await?, owns, |_| println!("reconciled")).await;
    pending().await
}

async fn follow_pods(contender: &str) -> Result<()> {
    let api: Api<Pod> = Api::all(client().await?);
    if contender == OURS {
        let _cache = Cache::watch(api, Config::default());
        return pending().await;
    }
    let (_store, writer) = reflector::store();
    tokio::spawn(watcher(api, Config::default()).default_backoff().reflect(writer).count()).await?;
    Ok(())
}
