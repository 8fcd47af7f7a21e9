//! The order of reconciles, and what a bad one does to the rest.

use crate::*;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
    future::pending,
};
use k8s_openapi::api::core::v1::Node;
use kube::runtime::reflector::ObjectRef;
use kube_lockfree::{
    Action, Caches, ControllerBuilder, ControllerHandle, Error, OnDemandCache, ReconcileError, Watchable,
    source,
};
use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};
use tokio::task::JoinHandle;

pub type Outcome = anyhow::Result<Action>;

pub const DONE: Outcome = Ok(Action::await_change());

/// One reconcile that has begun.
#[derive(Clone, Debug)]
pub struct Begun {
    pub name: String,
    pub causes: String,
    pub at: Instant,
}

/// A running controller that notes each reconcile.
pub struct Recorded {
    begun: Arc<Mutex<Vec<Begun>>>,
    pub handle: ControllerHandle,
    pub task: JoinHandle<Result<(), Error>>,
}

impl Recorded {
    pub fn start<K: Watchable, Fut: Future<Output = Outcome> + Send + 'static>(
        builder: ControllerBuilder<K>,
        reconcile: impl Fn(Arc<K>, Reads) -> Fut + Send + Sync + 'static,
    ) -> Self {
        let (begun, handle): (Arc<Mutex<Vec<Begun>>>, ControllerHandle) = (Arc::default(), builder.handle());
        let note = move |map: Arc<K>, reads: Reads, begun: Arc<Mutex<Vec<Begun>>>| {
            let (name, causes) = (map.name_any(), reads.causes().to_string());
            begun.lock().unwrap().push(Begun { name, causes, at: Instant::now() });
            reconcile(map, reads)
        };
        Self { task: tokio::spawn(builder.run(note, Arc::clone(&begun))), begun, handle }
    }

    /// Those since the last call.
    pub fn take(&self) -> Vec<Begun> {
        mem::take(&mut self.begun.lock().unwrap())
    }

    /// Lets time pass, and returns `NAME: CAUSES` for each reconcile since the last call.
    pub async fn after(&self, seconds: u64) -> Vec<String> {
        pass(seconds).await;
        self.take().iter().map(|begun| format!("{}: {}", begun.name, begun.causes)).collect()
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Counts the reconciles under way, and the most that there have been.
#[derive(Clone, Default)]
struct AtOnce(Arc<[AtomicUsize; 2]>);

struct Counted(AtOnce);

impl AtOnce {
    fn enter(&self) -> Counted {
        self.0[1].fetch_max(self.0[0].fetch_add(1, SeqCst) + 1, SeqCst);
        Counted(self.clone())
    }

    fn now(&self) -> usize {
        self.0[0].load(SeqCst)
    }

    fn most(&self) -> usize {
        self.0[1].load(SeqCst)
    }

    /// A reconcile that takes so long.
    fn taking(&self, time: Duration) -> impl Future<Output = Outcome> + use<> {
        let counted = self.enter();
        async move {
            sleep(time).await;
            drop(counted);
            DONE
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.0[0].fetch_sub(1, SeqCst);
    }
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

async fn numbered(count: usize) -> (Cluster, Cache<ConfigMap>) {
    let paths = Vec::from_iter((0..count).map(|number| format!("ns/{number}")));
    cached(&Vec::from_iter(paths.iter().map(String::as_str))).await
}

fn value_of(map: &ConfigMap) -> &str {
    &map.data.as_ref().unwrap()["value"]
}

/// A set whose ConfigMaps are those of a new server with these objects.
async fn set_of(paths: &[&str]) -> (Cluster, Caches) {
    let server = server_with(paths);
    let caches = Caches::new(server.client());
    caches.get::<ConfigMap>().ready().await.unwrap();
    (server, caches)
}

#[tokio::test(start_paused = true)]
async fn a_start_with_2000_objects_due_runs_16_at_once_unless_told_otherwise() {
    let (_server, cache) = numbered(2000).await;
    for (limit, expected) in [(None, 16), (Some(3), 3), (Some(0), 2000)] {
        let (at_once, builder) = (AtOnce::default(), cache.controller());
        let counted = at_once.clone();
        let builder = limit.into_iter().fold(builder, ControllerBuilder::concurrency);
        let controller = Recorded::start(builder, move |_, _| counted.taking(millis(20)));
        assert_eq!((controller.after(20).await.len(), at_once.most()), (2000, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_goes_before_the_start_a_large_fan_out_and_requeues() {
    let ((server, cache), (input_server, inputs)) = (numbered(2000).await, cached(&["ns/shared"]).await);
    let controller = Recorded::start(cache.controller().concurrency(4), move |_, reads| {
        let inputs = inputs.clone();
        async move {
            reads.get(&inputs, "ns", "shared").await?;
            sleep(millis(20)).await;
            Ok(Action::requeue(Duration::from_secs(60)))
        }
    });
    let check = async |backlog: &str| {
        pass(1).await;
        let edited_at = Instant::now();
        server.put("ns/1234", good(backlog));
        pass(14).await;
        let begun = controller.take();
        let edit = begun.iter().find(|it| it.causes.contains("own change")).unwrap();
        assert!(edit.at - edited_at <= millis(21), "behind {backlog}: {:?}", edit.at - edited_at);
        let later = begun.iter().filter(|it| it.at > edit.at && it.causes == backlog);
        assert!(later.count() > 1500, "{backlog}");
    };
    check("start").await;
    input_server.put("ns/shared", good("second"));
    check("ConfigMap ns/shared changed").await;
    pass(45).await;
    check("requeue").await;
}

#[tokio::test(start_paused = true)]
async fn edits_that_never_stop_do_not_starve_the_start() {
    let (server, cache) = numbered(100).await;
    let controller =
        Recorded::start(cache.controller().concurrency(1), |_, _| AtOnce::default().taking(millis(20)));
    for edit in 0..4000 {
        server.put(&format!("ns/{}", edit % 10), good(&edit.to_string()));
        sleep(millis(5)).await;
    }
    let reconciled = std::collections::BTreeSet::from_iter(controller.take().into_iter().map(|it| it.name));
    assert_eq!(reconciled.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_its_objects_failure_and_shows_in_the_sets_health() {
    let (log, (server, caches)) = (Log::start(), set_of(&["ns/good"]).await);
    server.put("ns/bad", good("panic"));
    // Before the future is made, and while it runs.
    let controller = Recorded::start(caches.get::<ConfigMap>().controller(), |map, _| {
        if value_of(&map) == "early panic" {
            resume_unwind(Box::new("hunter2"));
        }
        async move { if value_of(&map) == "panic" { resume_unwind(Box::new("hunter2")) } else { DONE } }
    });
    for value in ["panic", "early panic"] {
        server.put("ns/bad", good(value));
        server.put("ns/good", good(value.trim_end_matches("panic")));
        let begun = controller.after(10).await;
        assert!(begun.contains(&"bad: retry".into()) && begun.iter().any(|it| it.starts_with("good")));
        let health = caches.health();
        assert!(matches!(health, Health::Degraded(_)), "{health}");
        assert_eq!(
            (error_kinds(&health), health.errors()[0].object()),
            (vec![ErrorKind::Panicked], Some(("ns", "bad")))
        );
    }
    assert!(!log.lines_with("panicked").is_empty() && log.lines_with("hunter2").is_empty());

    server.put("ns/bad", good("mended"));
    pass(1).await;
    assert_eq!(caches.health(), Health::Healthy);
    server.put("ns/bad", good("panic"));
    pass(1).await;
    server.remove(&["ns/bad"]);
    pass(1).await;
    assert_eq!(caches.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn four_hung_reconciles_of_four_are_reported_and_the_rest_go_on() {
    let (log, (server, caches), at_once) = (Log::start(), set_of(&[]).await, AtOnce::default());
    let counted = at_once.clone();
    let controller = Recorded::start(caches.get::<ConfigMap>().controller().concurrency(4), move |map, _| {
        counted.taking(Duration::from_secs(value_of(&map).parse().unwrap()))
    });
    let hang =
        |first: usize| (first..first + 4).for_each(|at| drop(server.put(&format!("ns/{at}"), good("600"))));
    hang(0);
    pass(1).await;
    server.put("ns/quick", good("0"));
    assert_eq!((controller.after(28).await.len(), caches.health()), (4, Health::Healthy));
    assert_eq!(controller.after(3).await, ["quick: own change"]);
    assert!(matches!(caches.health(), Health::Degraded(_)));
    assert_eq!(
        (error_kinds(&caches.health()), log.lines_with("running for over").len()),
        (vec![ErrorKind::Hung; 4], 4)
    );

    hang(4);
    hang(8);
    pass(100).await;
    assert!(matches!(caches.health(), Health::Stale(_)) && at_once.most() == 8);
    pass(1200).await;
    assert_eq!((caches.health(), at_once.now()), (Health::Healthy, 0));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_cancels_a_reconcile_and_each_result_can_be_seen() {
    let ((server, cache), at_once, (on_result, mut results)) =
        (cached(&["ns/a"]).await, AtOnce::default(), mpsc::unbounded());
    let builder = cache.controller().timeout(Duration::from_secs(5));
    let handle = builder.handle();
    let reconcile = async |map: Arc<ConfigMap>, _, at_once: Arc<AtOnce>| match value_of(&map) {
        "first" => at_once.taking(Duration::MAX).await.map_err(|_| "unreachable"),
        "panic" => resume_unwind(Box::new(())),
        "fail" => Err("no"),
        _ => Ok(Action::requeue(Duration::MAX)),
    };
    let controller = builder.run(reconcile, Arc::new(at_once.clone()));
    tokio::spawn(controller.on_result(move |_, result| on_result.unbounded_send(result.clone()).unwrap()));
    sleep(millis(5010)).await;
    assert_eq!((results.try_recv().unwrap(), at_once.now()), (Err(ReconcileError::TimedOut), 0));
    assert_eq!(error_kinds(&handle.health()), [ErrorKind::TimedOut]);
    let expected = [
        ("panic", Err(ReconcileError::Panicked)),
        ("fail", Err(ReconcileError::Failed("no"))),
        ("pass", Ok(Action::requeue(Duration::MAX))),
    ];
    for (value, result) in expected {
        server.put("ns/a", good(value));
        sleep(millis(5)).await;
        assert_eq!(results.try_recv().unwrap(), result);
    }
    pass(1000).await;
    assert!(results.try_recv().is_err() && handle.health() == Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_and_another_writers_change_runs_at_once_without_lengthening_the_delay() {
    let (log, (server, cache)) = (Log::start(), cached(&["ns/a"]).await);
    let controller = Recorded::start(cache.controller(), async |map, _| {
        if value_of(&map) == "mended" { DONE } else { anyhow::bail!("down") }
    });
    pass(7).await;
    let begun = controller.take();
    for (pair, longest) in begun.windows(2).zip([50, 100, 200, 400, 800, 1600, 3200]) {
        assert!(
            (millis(longest * 3 / 4)..=millis(longest + 1)).contains(&(pair[1].at - pair[0].at)),
            "{pair:?}"
        );
    }
    assert_eq!(
        (
            begun.len(),
            log.lines_with(r#"reconcile failed source=ConfigMap object="ns/a" error="down""#).len()
        ),
        (8, 8)
    );

    for edit in 0..20 {
        server.put("ns/a", good(&edit.to_string()));
        sleep(millis(10)).await;
    }
    assert_eq!(controller.after(4).await, ["a: own change"; 20]);
    assert_eq!(controller.after(3).await, ["a: retry"]);

    server.put("ns/a", good("mended"));
    assert_eq!(controller.after(600).await, ["a: own change"]);
    server.put("ns/a", good("broken"));
    sleep(millis(60)).await;
    assert_eq!(controller.after(0).await, ["a: own change", "a: retry"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_policy_takes_the_place_of_the_backoff() {
    let ((_server, cache), calls) = (cached(&["ns/later", "ns/never"]).await, Arc::new(AtomicUsize::new(0)));
    let reconcile = async |_, _, calls: Arc<AtomicUsize>| Err(calls.fetch_add(1, SeqCst));
    let policy = |map: Arc<ConfigMap>, _: &usize, _| match map.name_any().as_str() {
        "later" => Action::requeue(Duration::from_secs(10)),
        _ => Action::await_change(),
    };
    tokio::spawn(cache.controller().run(reconcile, Arc::clone(&calls)).error_policy(policy));
    pass(35).await;
    assert_eq!(calls.load(SeqCst), 1 + 4);
}

#[tokio::test(start_paused = true)]
async fn a_debounce_merges_a_burst_but_cannot_put_a_run_off_for_ever() {
    let ((server, cache), (child_server, children)) = (cached(&["ns/a"]).await, cached(&[]).await);
    let builder = cache.controller().owns(&children).debounce(Duration::from_secs(2));
    let controller = Recorded::start(builder, async |_, _| DONE);
    assert_eq!(controller.after(1).await, ["a: start"]);
    for (server, path) in [(&server, "ns/a"), (&child_server, "ns/child")] {
        let edit_each_second = async |seconds: u64| {
            for _ in 0..seconds {
                server.put(path, owned_by("a"));
                pass(1).await;
            }
        };
        edit_each_second(3).await;
        assert_eq!((controller.take().len(), controller.after(2).await.len()), (0, 1));
        edit_each_second(120).await;
        assert!((10..=12).contains(&controller.take().len()), "{path}");
        controller.after(5).await;
    }
}

pub fn owned_by(owner: &str) -> Value {
    let mut child = good("");
    child["metadata"]["ownerReferences"] =
        json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": "any" }]);
    child
}

#[tokio::test(start_paused = true)]
async fn what_a_requeue_or_a_cluster_scoped_owner_no_longer_reads_is_let_go() {
    for is_requeued in [true, false] {
        let (child_server, children) = cached(&[]).await;
        child_server.put("node", json!({ "apiVersion": "v1", "kind": "Node" }));
        let owners: Cache<Node> = Cache::watch(Api::all(child_server.client()), Config::default());
        let mut child = owned_by("node");
        child["metadata"]["ownerReferences"][0]["kind"] = json!("Node");
        let (input_server, _) = numbered(30).await;
        let secrets: OnDemandCache<ConfigMap> = OnDemandCache::builder()
            .grace(Duration::ZERO)
            .watch(Api::all(input_server.client()), Config::default())
            .build();
        let (cache, runs) = (secrets.clone(), AtomicUsize::new(0));
        let controller =
            Recorded::start(owners.controller().owns(&children).keep_graph(), move |_, reads| {
                let (cache, name) = (cache.clone(), runs.fetch_add(1, SeqCst).to_string());
                async move {
                    reads.get(&cache, "ns", &name).await?;
                    if is_requeued && name != "20" {
                        Ok(Action::requeue(Duration::from_secs(1)))
                    } else {
                        DONE
                    }
                }
            });
        for _ in 0..20 {
            pass(1).await;
            if !is_requeued {
                child_server.put("ns/child", child.clone());
            }
        }
        assert_eq!(controller.after(5).await.len(), 21);
        let read = Vec::from_iter(controller.handle.graph().unwrap().inputs.iter().map(ToString::to_string));
        assert_eq!(
            (controller.handle.edges(), secrets.stats().held, read),
            (1, Some(1), vec!["ConfigMap ns/20".into()])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_made_again_during_a_run_waits_for_that_and_inherits_no_timer() {
    let ((server, cache), at_once) = (cached(&["ns/a"]).await, AtOnce::default());
    let counted = at_once.clone();
    let controller = Recorded::start(cache.controller(), move |map, _| {
        let run = counted.taking(Duration::from_secs(5));
        async move {
            if run.await.is_ok() && value_of(&map) == "first" {
                anyhow::bail!("of the old object")
            } else {
                DONE
            }
        }
    });
    pass(1).await;
    server.remove(&["ns/a"]);
    server.put("ns/a", good("second"));
    assert_eq!(
        (controller.after(600).await, at_once.most()),
        (vec!["a: start".into(), "a: own change".into()], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn reads_that_outlive_their_reconcile_leave_nothing_once_its_object_is_gone() {
    let (server, cache) = cached(&["ns/a"]).await;
    let inputs = cache.clone();
    let controller = Recorded::start(cache.controller(), move |_, reads| {
        let inputs = inputs.clone();
        tokio::spawn(async move {
            pass(10).await;
            reads.get(&inputs, "ns", "late").await
        });
        async { DONE }
    });
    pass(1).await;
    server.remove(&["ns/a"]);
    pass(20).await;
    assert_eq!(controller.handle.edges(), 0);
}

#[tokio::test(start_paused = true)]
async fn everything_is_reconciled_on_request_in_a_span_that_names_the_cause() {
    let (log, (_server, cache), (request, requests)) =
        (Log::start(), cached(&["ns/a", "ns/b"]).await, mpsc::unbounded());
    let (webhook, calls) = source::channel::<ObjectRef<ConfigMap>>("webhook", 1);
    let builder = cache.controller().name("maps").reconcile_all_on(requests).triggered_by(calls);
    let controller = Recorded::start(builder, async |_, _| {
        tracing::info!("working");
        DONE
    });
    controller.after(1).await;
    (0..3).for_each(|_| request.unbounded_send(()).unwrap());
    let mut begun = controller.after(1).await;
    begun.sort();
    assert_eq!(begun, ["a: reconcile_all_on asked", "b: reconcile_all_on asked"]);
    webhook.send(ObjectRef::new("a").within("ns")).unwrap();
    pass(1).await;
    let span = r#"reconciling object{source=maps object.ref="ns/a" object.reason=webhook asked}"#;
    assert_eq!(log.lines_with(span).len(), 1, "{:#?}", log.lines_with("working"));
}

#[tokio::test(start_paused = true)]
async fn a_graceful_shutdown_waits_for_reconciles_and_a_forced_one_cancels_them() {
    let (_server, caches) = set_of(&["ns/a", "ns/b", "ns/c"]).await;
    for (is_forced, seconds) in [(false, 9), (true, 2)] {
        let ((graceful, on_graceful), (forced, on_forced)) =
            (oneshot::channel::<()>(), oneshot::channel::<()>());
        let builder = caches.get::<ConfigMap>().controller().concurrency(2);
        let builder =
            builder.graceful_shutdown_on(on_graceful.map(drop)).force_shutdown_on(on_forced.map(drop));
        let at_once = AtOnce::default();
        let counted = at_once.clone();
        let mut controller = Recorded::start(builder, move |_, _| counted.taking(Duration::from_secs(10)));
        pass(1).await;
        let asked_at = Instant::now();
        drop(graceful);
        pass(2).await;
        let _kept = (!is_forced).then_some(forced);
        assert_eq!(((&mut controller.task).await.unwrap(), asked_at.elapsed().as_secs()), (Ok(()), seconds));
        assert_eq!(
            (controller.after(1).await.len(), at_once.now(), caches.health()),
            (2, 0, Health::Healthy)
        );
        assert!(!controller.handle.health().is_live());
    }
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_waits_for_a_cache_is_starting_and_can_be_shut_down() {
    let ((_server, caches), (stop, on_stop)) = (set_of(&["ns/a"]).await, oneshot::channel::<()>());
    let never: Cache<ConfigMap> = Cache::builder().stream(futures::stream::pending()).build();
    let builder =
        caches.get::<ConfigMap>().controller().waits_for(&never).graceful_shutdown_on(on_stop.map(drop));
    let mut controller = Recorded::start(builder, async |_, _| DONE);
    assert_eq!((controller.after(100).await.len(), caches.health()), (0, Health::Starting(Vec::new())));
    drop(stop);
    assert_eq!(((&mut controller.task).await.unwrap(), caches.health()), (Ok(()), Health::Healthy));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_controller_cancels_its_reconciles_and_the_next_begins_with_every_object() {
    let ((_server, caches), at_once) = (set_of(&["ns/a", "ns/b"]).await, AtOnce::default());
    for _term in 0..3 {
        let counted = at_once.clone();
        let controller = Recorded::start(caches.get::<ConfigMap>().controller(), move |_, _| {
            counted.taking(Duration::MAX)
        });
        assert_eq!((controller.after(40).await.len(), error_kinds(&caches.health()).len()), (2, 2));
        drop(controller);
        pass(1).await;
        assert_eq!((at_once.now(), caches.health()), (0, Health::Healthy));
    }
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_stops_with_an_input_fails_the_sets_health_until_it_starts_again() {
    let ((_server, caches), (events, stream)) = (set_of(&["ns/a"]).await, mpsc::unbounded());
    let (maps, outside) = (caches.get::<ConfigMap>(), Cache::<ConfigMap>::builder().stream(stream).build());
    let mut controller = Recorded::start(maps.controller().owns(&outside), async |_, _| pending().await);
    pass(1).await;
    drop(events);
    assert_eq!((&mut controller.task).await.unwrap().unwrap_err().kind(), ErrorKind::Stopped);
    assert!(!caches.health().is_live());
    let _unrelated = Recorded::start(maps.controller().name("other"), async |_, _| DONE);
    pass(1).await;
    assert!(!caches.health().is_live());
    let _next = Recorded::start(maps.controller(), async |_, _| DONE);
    pass(1).await;
    assert_eq!(caches.health(), Health::Healthy);
}

/// Each of the two blocks its thread until the other has begun, which needs both threads.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn reconciles_that_never_yield_run_on_several_threads() {
    let server = server_with(&["ns/a", "ns/b"]);
    let (begun, (on_end, ended)) = (Arc::new(AtomicUsize::new(0)), mpsc::unbounded());
    let _controller = Recorded::start(everywhere(&server).build().controller(), move |_, _| {
        begun.fetch_add(1, SeqCst);
        let began_at = std::time::Instant::now();
        while begun.load(SeqCst) < 2 && began_at.elapsed() < Duration::from_secs(60) {
            std::thread::sleep(millis(1));
        }
        on_end.unbounded_send(begun.load(SeqCst)).unwrap();
        async { DONE }
    });
    assert_eq!(ended.take(2).collect::<Vec<usize>>().await, [2, 2]);
}

/// Time stands still within a poll, so the first reconciles are quick and the later ones share a task.
#[tokio::test(start_paused = true)]
async fn a_reconcile_that_waits_holds_up_none_that_shares_its_task() {
    let ((_server, cache), runs) = (numbered(500).await, AtomicUsize::new(0));
    let controller = Recorded::start(cache.controller(), move |_, _| {
        let waits = runs.fetch_add(1, SeqCst) % 100 == 99;
        async move { if waits { pending().await } else { DONE } }
    });
    sleep(millis(2)).await;
    assert_eq!(controller.take().len(), 500);
}
