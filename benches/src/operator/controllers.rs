//! Many controllers on one cache, whose reconciles read nothing.

use super::{
    App, CONCURRENCY,
    scenarios::run,
    stage::{Stage, until, until_idle},
};
use crate::{OURS, scaled};
use futures::{FutureExt, StreamExt};
use kube::{
    Api,
    runtime::{
        Controller, WatchStreamExt, controller, reflector,
        watcher::{Config, watcher},
    },
};
use kube_lockfree::{Action, Cache};
use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// The stock contender with a buffer of one event. Each of its schedulers then sees few objects at a time, and keeps
/// room for no more.
pub const UNBUFFERED: &str = "indexed-unbuffered";

/// That of kube's examples of shared streams.
const USUAL_BUFFER: usize = 256;

const CONTROLLERS: usize = 50;
const APPS: usize = scaled(10_000);

/// The bytes that a contender keeps, its cache included, once each controller has reconciled each App.
pub fn heap_at_rest(contender: &'static str, live_bytes: fn() -> f64) -> f64 {
    let measure = async move {
        let (stage, reconciles) = (Stage::with(APPS, 1), Arc::new(AtomicUsize::new(0)));
        let before = live_bytes();
        let api: Api<App> = Api::all(stage.server.client());
        match contender {
            OURS => start_ours(api, &reconciles),
            UNBUFFERED => start_stock(api, 1, &reconciles),
            _ => start_stock(api, USUAL_BUFFER, &reconciles),
        }
        until(|| reconciles.load(Relaxed) >= CONTROLLERS * APPS).await;
        until_idle().await;
        live_bytes() - before
    };
    run(1, measure.boxed())
}

async fn count<A>(reconciles: Arc<AtomicUsize>, action: A) -> Result<A, Infallible> {
    reconciles.fetch_add(1, Relaxed);
    Ok(action)
}

fn start_ours(api: Api<App>, reconciles: &Arc<AtomicUsize>) {
    let apps = Cache::watch(api, Config::default());
    for _ in 0..CONTROLLERS {
        let reconcile = |_, _, reconciles| count(reconciles, Action::await_change());
        tokio::spawn(apps.controller().concurrency(CONCURRENCY).run(reconcile, Arc::clone(reconciles)));
    }
}

fn start_stock(api: Api<App>, buffer: usize, reconciles: &Arc<AtomicUsize>) {
    let (store, writer) = reflector::store_shared(buffer);
    for _ in 0..CONTROLLERS {
        let reconcile = |_, reconciles| count(reconciles, controller::Action::await_change());
        let controller =
            Controller::for_shared_stream(writer.subscribe().expect("it is shared"), store.clone())
                .with_config(controller::Config::default().concurrency(CONCURRENCY));
        tokio::spawn(
            controller.run(reconcile, |_, error, _| match *error {}, Arc::clone(reconciles)).count(),
        );
    }
    tokio::spawn(watcher(api, Config::default()).default_backoff().reflect_shared(writer).count());
}
