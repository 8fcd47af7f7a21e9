//! An operator on a playback server, the objects that it is shown, and the ways to wait for it.

use super::{
    Operator, Options,
    playback::{Playback, event},
};
use crate::keys;
use bytes::Bytes;
use cpu_time::ProcessTime;
use serde_json::{Value, json};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{sync::Notify, time::sleep};

pub(super) fn app(number: usize, version: u64, secrets: impl IntoIterator<Item = usize>) -> Value {
    let input = |secret: usize| json!({ "namespace": keys::namespace(secret), "name": keys::name(secret) });
    let spec = json!({ "secrets": Vec::from_iter(secrets.into_iter().map(input)) });
    json!({ "apiVersion": "example.com/v1", "kind": "App", "metadata": metadata(number, version), "spec": spec })
}

pub(super) fn secret(number: usize, version: u64) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata(number, version), "data": { "value": "dmFsdWU=" } })
}

fn metadata(number: usize, version: u64) -> Value {
    json!({
        "namespace": keys::namespace(number), "name": keys::name(number), "uid": keys::uid(number),
        "resourceVersion": version.to_string(), "labels": { "tier": "web" },
    })
}

pub(super) fn events(kind: &str, objects: impl Iterator<Item = Value>) -> Vec<Bytes> {
    objects.map(|object| event(kind, &object)).collect()
}

/// Waits until `holds`.
pub(super) async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(5)).await;
    }
}

/// Waits until no thread of this process has work left.
pub(super) async fn until_idle() {
    const WINDOW: Duration = Duration::from_millis(50);
    loop {
        let started = ProcessTime::now();
        sleep(WINDOW).await;
        if started.elapsed() < WINDOW / 25 {
            return;
        }
    }
}

/// The CPU milliseconds, on all threads, of `work` and all that it leaves to do.
pub(super) async fn cpu_of(work: impl Future) -> f64 {
    until_idle().await;
    let started = ProcessTime::now();
    work.await;
    until_idle().await;
    started.elapsed().as_secs_f64() * 1e3
}

/// Counts the reconciles that saw a version, or a later one.
#[derive(Default)]
struct Awaited {
    version: AtomicU64,
    left: AtomicUsize,
    done: Notify,
}

#[derive(Default)]
pub(super) struct Stage {
    pub(super) server: Playback,
    awaited: Arc<Awaited>,
}

impl Stage {
    /// `apps` Apps that share `secrets` Secrets, one each.
    pub(super) fn with(apps: usize, secrets: usize) -> Self {
        let stage = Self::default();
        stage.server.fill("apps", apps, |number| app(number, 1, [number % secrets]));
        stage.server.fill("secrets", secrets, |number| secret(number, 1));
        stage
    }

    /// Returns once `apps` Apps are reconciled.
    pub(super) async fn start(&self, contender: &str, apps: usize) -> Operator {
        let awaited = Arc::clone(&self.awaited);
        let on_reconcile = move |newest: u64| {
            if newest >= awaited.version.load(Relaxed) && awaited.left.fetch_sub(1, Relaxed) == 1 {
                awaited.done.notify_one();
            }
        };
        self.until_seen(
            1,
            apps,
            Operator::start(contender, &self.server.client(), Options::PLAIN, on_reconcile),
        )
        .await
    }

    /// Does `work`, and waits for so many reconciles that see `version`.
    pub(super) async fn until_seen<T>(
        &self,
        version: u64,
        reconciles: usize,
        work: impl Future<Output = T>,
    ) -> T {
        self.awaited.version.store(version, Relaxed);
        self.awaited.left.store(reconciles, Relaxed);
        let outcome = work.await;
        self.awaited.done.notified().await;
        outcome
    }
}
