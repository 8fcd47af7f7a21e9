//! What each contender pays on the playback server. Each run needs a process of its own.

use super::{
    Operator, Options,
    stage::{Stage, app, cpu_of, events, secret, until, until_idle},
};
use crate::{report::median, scaled};
use futures::{FutureExt, StreamExt, channel::mpsc, future::BoxFuture};
use serde_json::Value;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use testbed::pods;
use tokio::runtime::Builder;

const APPS: usize = scaled(100_000);
const SECRETS: usize = scaled(1000);

/// One measurement of an operator.
#[derive(Debug)]
pub struct Scenario {
    /// Its name in reports.
    pub name: &'static str,
    /// The runtime's threads.
    pub threads: usize,
    /// That of its result.
    pub unit: &'static str,
    run: fn(&'static str) -> BoxFuture<'static, f64>,
}

impl Scenario {
    /// Runs it for a contender.
    pub fn measure(&self, contender: &'static str) -> f64 {
        run(self.threads, (self.run)(contender))
    }
}

/// Every scenario, in the order of the reports.
pub const ALL: [Scenario; 7] = [
    Scenario {
        name: "fanout-cpu",
        threads: 2,
        unit: "ms",
        run: |it| fanout(it, scaled(10_000), 200).boxed(),
    },
    Scenario { name: "first-list-cpu", threads: 2, unit: "ms", run: |it| first_list(it, APPS).boxed() },
    Scenario { name: "update-cpu", threads: 2, unit: "µs", run: |it| updates(it, APPS, APPS).boxed() },
    Scenario {
        name: "lone-update-cpu", threads: 2, unit: "µs", run: |it| updates(it, APPS / 50, 1).boxed()
    },
    Scenario { name: "input-update-cpu", threads: 2, unit: "µs", run: |it| pod_updates(it).boxed() },
    Scenario { name: "edit-wait", threads: 2, unit: "ms", run: |it| edit_wait(it).boxed() },
    Scenario { name: "longest-poll", threads: 1, unit: "ms", run: |it| longest_poll(it).boxed() },
];

/// Runs `work` as a task. The runtime is left as it is, as freeing an operator can take longer than measuring it.
pub(super) fn run<T: Send + 'static>(threads: usize, work: BoxFuture<'static, T>) -> T {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = Box::leak(Box::new(builder.worker_threads(threads).enable_all().build().unwrap()));
    runtime.block_on(runtime.spawn(work)).unwrap()
}

/// The bytes that a contender keeps once 200,000 Apps and their Secrets are deleted.
pub fn heap_left(contender: &'static str, live_bytes: fn() -> f64) -> f64 {
    let delete = async move {
        let mut marks: Vec<f64> = Vec::new();
        delete_all(contender, 2 * APPS, || marks.push(live_bytes())).await;
        marks[1] - marks[0]
    };
    run(2, delete.boxed())
}

/// A burst of edits of one Secret, until each of its readers has seen the last.
pub(super) async fn fanout(contender: &str, readers: usize, edits: u64) -> f64 {
    let stage = Stage::with(readers, 1);
    stage.start(contender, readers).await;
    let mut total = 0.0;
    const BURSTS: u64 = 5;
    for first in (0..BURSTS).map(|burst| 2 + burst * edits) {
        let burst = events("MODIFIED", (first..first + edits).map(|version| secret(0, version)));
        total +=
            cpu_of(stage.until_seen(first + edits - 1, readers, stage.server.send("secrets", &burst))).await;
    }
    total / BURSTS as f64
}

pub(super) async fn first_list(contender: &str, apps: usize) -> f64 {
    let stage = Stage::with(apps, SECRETS);
    cpu_of(stage.start(contender, apps)).await
}

/// Each of `count` Apps is updated and reconciled, `at_once` at a time.
async fn updates(contender: &str, count: usize, at_once: usize) -> f64 {
    let stage = Stage::with(APPS, SECRETS);
    let scattered = (0..count).map(|at| (at * 7919 % APPS, 2 + at as u64));
    let updates =
        events("MODIFIED", scattered.map(|(number, version)| app(number, version, [number % SECRETS])));
    stage.start(contender, APPS).await;
    let send_all = async {
        for burst in updates.chunks(at_once) {
            stage.until_seen(2, burst.len(), stage.server.send("apps", burst)).await;
        }
    };
    cpu_of(send_all).await * 1e3 / count as f64
}

async fn pod_updates(contender: &str) -> f64 {
    const PODS: usize = scaled(3000);
    let pod = |number: usize, version: usize| -> Value {
        let mut pod = pods::as_stored(number % PODS);
        pod["metadata"]["resourceVersion"] = version.to_string().into();
        pod
    };
    let stage = Stage::with(1, 1);
    stage.server.fill("pods", PODS, |number| pod(number, 1));
    let updates = events("MODIFIED", (2..=2 * PODS).map(|version| pod(version * 7919, version)));
    let last = pod(0, 0);
    let [namespace, name] = ["namespace", "name"].map(|field| last["metadata"][field].as_str().unwrap());
    let operator = stage.start(contender, 1).await;
    until(|| operator.pod_version(namespace, name).is_some()).await;
    let send_all = async {
        stage.server.send("pods", &updates).await;
        until(|| operator.pod_version(namespace, name) == Some(2 * PODS as u64)).await;
    };
    cpu_of(send_all).await * 1e3 / updates.len() as f64
}

/// The median time from an edit to its reconcile, while the controller works through its start.
async fn edit_wait(contender: &str) -> f64 {
    const BACKLOG: usize = scaled(2000);
    const EDITS: usize = 19;
    let (stage, (on_reconcile, mut reconciles)) = (Stage::with(BACKLOG, 1), mpsc::unbounded());
    let options = Options { concurrency: 4, wait: Some(Duration::from_millis(20)), ..Options::PLAIN };
    let note = move |version: u64| _ = on_reconcile.unbounded_send((version, Instant::now()));
    let _operator = Operator::start(contender, &stage.server.client(), options, note).await;
    reconciles.next().await;

    // The Apps are spread over the list, and the edits over the period of the reconciles.
    let mut sent_at: Vec<Instant> = Vec::new();
    for edit in 0..EDITS {
        tokio::time::sleep(Duration::from_millis(27)).await;
        let event =
            events("MODIFIED", [app(edit * 7 % EDITS * BACKLOG / EDITS, 2 + edit as u64, [0])].into_iter());
        sent_at.push(Instant::now());
        stage.server.send("apps", &event).await;
    }
    let mut waits: HashMap<u64, f64> = HashMap::new();
    while waits.len() < EDITS
        && let Some((version, at)) = reconciles.next().await
    {
        if let Some(edit) = version.checked_sub(2) {
            waits.entry(edit).or_insert((at - sent_at[edit as usize]).as_secs_f64() * 1e3);
        }
    }
    median(waits.into_values())
}

/// The longest that a task on the same thread waits for its turn, over a list and a relist in which a tenth changed.
async fn longest_poll(contender: &str) -> f64 {
    const MANY: usize = 3 * APPS;
    let stage = Stage::with(MANY, SECRETS);
    let longest = Arc::new(AtomicU64::new(0));
    let probe = |longest: Arc<AtomicU64>| async move {
        loop {
            let asleep = Instant::now();
            tokio::time::sleep(Duration::from_millis(5)).await;
            longest.fetch_max(
                asleep.elapsed().saturating_sub(Duration::from_millis(5)).as_micros() as u64,
                Relaxed,
            );
        }
    };
    let first = tokio::spawn(probe(Arc::clone(&longest)));
    stage.start(contender, MANY).await;
    first.abort();
    until_idle().await;

    stage
        .server
        .fill("apps", MANY, |number| app(number, 1 + u64::from(number % 10 == 0), [number % SECRETS]));
    tokio::spawn(probe(Arc::clone(&longest)));
    stage.server.expire("apps").await;
    until(|| stage.server.watches("apps") > 0).await;
    until_idle().await;
    longest.load(Relaxed) as f64 / 1e3
}

/// Deletes `apps` Apps and the Secret that each reads. `mark` is called before the operator starts, and at the end.
pub(super) async fn delete_all(contender: &str, apps: usize, mut mark: impl FnMut() + Send) -> f64 {
    let stage = Stage::with(apps, apps);
    let versions = || (0..apps).zip(2..);
    let mut of_apps = events("DELETED", versions().map(|(number, version)| app(number, version, [number])));
    of_apps.extend(events("ADDED", [app(0, u32::MAX.into(), [])].into_iter()));
    let of_secrets = events("DELETED", versions().map(|(number, version)| secret(number, version)));
    mark();
    stage.start(contender, apps).await;
    let cpu = cpu_of(async {
        stage.until_seen(u32::MAX.into(), 1, stage.server.send("apps", &of_apps)).await;
        stage.server.send("secrets", &of_secrets).await;
    });
    let cpu = cpu.await;
    mark();
    cpu
}
