//! The operators on the cluster of `KUBECONFIG`. They run until they are killed.

use super::{Operator, Options, scenarios::run};
use anyhow::{Context, Result};
use futures::{FutureExt, future::pending};
use kube::{Client, config::Kubeconfig};
use std::collections::HashSet;

/// The operator, which prints `reconciled` for each reconcile.
pub fn apps(contender: &'static str, owns: bool) -> Result<()> {
    run(2, follow_apps(contender, owns).boxed())
}

/// Prints `listed` when a watch follows a list, by which that list's end can be told from outside.
pub(super) async fn client() -> Result<Client> {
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
    Operator::start(contender, &client().await?, Options { owns, ..Options::PLAIN }, |_| {
        println!("reconciled")
    })
    .await;
    pending().await
}
