//! One contender in a process of its own, as CPU time and resident memory are the process's.
//!
//! - `scenario NAME CONTENDER` and `sweep POSITION SIZE` run on the playback server, and print their result.
//! - `apps CONTENDER [owns]` and `pods CONTENDER` run on the cluster of `KUBECONFIG` until they are killed.

use anyhow::{Context, Result, bail};
use benches::{
    OURS,
    operator::{Operator, scenarios, sweep},
};
use futures::{StreamExt, future::pending};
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

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let runtime = scenarios::runtime;
    let result = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["scenario", name, contender] => {
            let scenario = scenarios::ALL.iter().find(|it| it.name == name).context("no such scenario")?;
            let (runtime, contender) = (runtime(scenario.threads)?, String::leak(contender.into()));
            runtime
                .block_on(runtime.spawn((scenario.run)(contender)))
                .inspect(|_| runtime.shutdown_background())?
        }
        ["sweep", position, size] => {
            let dimension = sweep::ALL.get(position.parse::<usize>()?).context("no such dimension")?;
            runtime(2)?.block_on((dimension.run)(size.parse()?))
        }
        ["apps", contender, ref owns @ ..] => {
            return runtime(2)?.block_on(follow_apps(contender, owns == ["owns"]));
        }
        ["pods", contender] => return runtime(2)?.block_on(follow_pods(contender)),
        _ => bail!("see the top of {}", file!()),
    };
    println!("{result}");
    Ok(())
}
