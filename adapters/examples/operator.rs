//! Keeps each `App`'s status listing the current version of every Secret and ConfigMap that it names. An App
//! with `publish: true` also gets a child and a finalizer.
//!
//! It runs on all namespaces of the current kubeconfig, and its reconciler is in `app/mod.rs`.
//!
//! | flag | does |
//! | --- | --- |
//! | `--secrets-on-demand` | holds only the Secrets that Apps name |
//! | `--most-read` | prints the objects with the most readers when it is interrupted |
//! | `--print-crd` | prints the CRD, and exits |

mod app;
#[cfg(test)]
#[path = "app/tests.rs"]
mod tests;

use anyhow::bail;
use app::{App, Context};
use kube::{Client, CustomResourceExt};
use kube_lockfree::{Caches, ControllerBuilder, ControllerHandle, Error};
use std::sync::Arc;

/// The graph is empty once the controller has ended, so this comes before the shutdown.
async fn print_most_read_when_interrupted(controller: ControllerHandle) {
    tokio::signal::ctrl_c().await.ok();
    for input in controller.graph().into_iter().flat_map(|graph| graph.most_read(5).inputs) {
        println!("most read: {input}, by {}", input.readers.len());
    }
}

async fn operator(client: Client, secrets_on_demand: bool, prints_most_read: bool) -> Result<(), Error> {
    let caches = Caches::new(client);
    let builder: ControllerBuilder<App> = caches.get::<App>().controller();
    let builder: ControllerBuilder<App> = if prints_most_read {
        let handle: ControllerHandle = builder.handle();
        builder.keep_graph().graceful_shutdown_on(print_most_read_when_interrupted(handle))
    } else {
        builder.shutdown_on_signal()
    };
    builder.run(app::reconcile, Arc::new(Context { caches, secrets_on_demand })).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (mut secrets_on_demand, mut prints_most_read) = (false, false);
    for flag in std::env::args().skip(1) {
        match flag.as_str() {
            "--secrets-on-demand" => secrets_on_demand = true,
            "--most-read" => prints_most_read = true,
            "--print-crd" => {
                println!("{}", serde_json::to_string_pretty(&App::crd())?);
                return Ok(());
            }
            _ => bail!("usage: operator [--secrets-on-demand] [--most-read] [--print-crd]"),
        }
    }
    tracing_subscriber::fmt().with_env_filter("kube_lockfree=info").with_writer(std::io::stderr).init();
    Ok(operator(Client::try_default().await?, secrets_on_demand, prints_most_read).await?)
}
