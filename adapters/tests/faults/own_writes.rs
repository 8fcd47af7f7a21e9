//! Reconciles read their own writes, and the echoes of those make no hot loop.

use crate::{
    controller::{DONE, Outcome, Recorded, owned_by},
    *,
};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Client,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    core::{ObjectMeta, Selector},
    runtime::finalizer::Event,
};
use kube_lockfree::{Action, Caches, ControllerBuilder, Derived, finalizer, track_writes};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(
    server: &Cluster,
) -> Api<K> {
    server.apply_yaml("{ apiVersion: v1, kind: Namespace, metadata: { name: ns } }").unwrap();
    Api::namespaced(track_writes(server.client()), "ns")
}

fn lag(server: &Cluster, lags: bool) {
    server.each_watch(|watch| watch.hold(lags));
}

fn secret(labels: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "labels": labels }, "type": "Opaque" })
}

fn generated(owner: &str) -> Secret {
    let labels = Some([("owner".into(), owner.into()), ("cached".into(), "yes".into())].into());
    Secret {
        metadata: ObjectMeta { generate_name: Some("child-".into()), labels, ..ObjectMeta::default() },
        ..Secret::default()
    }
}

fn named(name: &str, labels: Value) -> Secret {
    let mut secret: Secret = serde_json::from_value(secret(labels)).unwrap();
    secret.metadata.name = Some(name.into());
    secret
}

fn label(key: &str, value: Value) -> Patch<Value> {
    Patch::Merge(json!({ "metadata": { "labels": { key: value } } }))
}

/// A server of Secrets, and a cache of those that have the label `cached`.
async fn children() -> (Cluster, Cache<Secret>) {
    let server = Cluster::new();
    server.put("ns/old", secret(json!({ "cached": "yes" })));
    let cache = Cache::watch(Api::all(server.client()), Config::default().labels("cached"));
    pass(2).await;
    (server, cache)
}

/// Each owner creates a child unless it lists one, and asks to run again at once.
fn creating(builder: ControllerBuilder<ConfigMap>, server: &Cluster, children: &Cache<Secret>) -> Recorded {
    let (api, children): (Api<Secret>, Cache<Secret>) = (api(server), children.clone());
    Recorded::start(builder, move |owner, reads| {
        let (api, children) = (api.clone(), children.clone());
        async move {
            let of_owner = Selector::from_iter([("owner".to_owned(), owner.name_any())]);
            if !reads.list(&children, &Query::all().matching(of_owner)).await?.is_empty() {
                return DONE;
            }
            api.create(&PostParams::default(), &generated(&owner.name_any())).await?;
            Ok(Action::requeue(Duration::ZERO))
        }
    })
}

#[tokio::test(start_paused = true)]
async fn sixteen_owners_make_sixteen_children_however_long_the_watch_lags() {
    let (log, owner_server, (server, children)) = (Log::start(), Cluster::new(), children().await);
    (0..16).for_each(|owner| drop(owner_server.put(&format!("ns/{owner}"), good(""))));
    let caches = Caches::new(owner_server.client());
    lag(&server, true);
    let controller = creating(caches.get::<ConfigMap>().controller().concurrency(2), &server, &children);
    assert_eq!((controller.after(25).await.len(), caches.health()), (16, Health::Healthy));

    // The waits take no slot.
    owner_server.put("ns/late", good(""));
    assert_eq!(controller.after(1).await, ["late: own change"]);
    assert_eq!(controller.after(10).await, NOTHING);
    assert_eq!(error_kinds(&caches.health()), [ErrorKind::WriteNotSeen; 10]);
    assert_eq!(log.lines_with("to show its last writes").len(), 16);
    assert!(server.requests_to(Purpose::Probe).len() < 17 * 8, "the questions back off");

    owner_server.remove(&["ns/late"]);
    pass(1).await;
    lag(&server, false);
    assert_eq!((controller.after(5).await.len(), caches.health()), (16, Health::Healthy));
    assert_eq!(server.requests_to(Purpose::Write).len(), 17);
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_answer_is_lost_is_repeated_only_if_it_did_not_happen() {
    let timed_out = Answer::Trickle(Duration::from_secs(10));
    for (answer, writes) in
        [(Answer::Lost, 1), (timed_out, 1), (Answer::Unreachable, 2), (Answer::Status(500), 2)]
    {
        let ((_owner_server, owners), (server, children)) = (cached(&["ns/a"]).await, children().await);
        lag(&server, true);
        server.answer_each(Purpose::Write, answer.clone());
        let _controller = creating(owners.controller().timeout(Duration::from_secs(1)), &server, &children);
        sleep(Duration::from_millis(10)).await;
        server.mend();
        pass(20).await;
        lag(&server, false);
        pass(20).await;
        assert_eq!(
            (server.requests_to(Purpose::Write).len(), server.list::<Secret>().len()),
            (writes, 2),
            "{answer:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_comes_and_goes_within_one_disconnect_is_made_again() {
    let ((_owner_server, owners), (server, children)) = (cached(&["ns/a"]).await, children().await);
    server.expire::<Secret>([("ns", "old")]);
    pass(1).await;
    lag(&server, true);
    let api: Api<Secret> = api(&server);
    let controller = Recorded::start(owners.controller().skip_own_writes(), move |_, reads| {
        let (api, children) = (api.clone(), children.clone());
        async move {
            if reads.list(&children, &Query::all()).await?.is_empty() {
                api.create(&Default::default(), &named("child", json!({ "cached": "yes" }))).await?;
            }
            DONE
        }
    });
    assert_eq!(controller.after(1).await, ["a: start"]);
    server.expire::<Secret>([("ns", "child")]);
    // The second relist finds the child, and must run nothing.
    for expected in [&["a: Secret recovered"][..], &[]] {
        server.compact();
        server.each_watch(Connection::reset);
        assert_eq!(controller.after(20).await, expected);
        assert!(server.get::<Secret>("ns", "child").is_some());
    }
}

type Write = fn(Api<Pod>) -> BoxFuture<'static, kube::Result<()>>;

/// `NAME=STEP` for each Pod.
fn steps(pods: impl IntoIterator<Item = Arc<Pod>>) -> String {
    let step = |it: Arc<Pod>| {
        let step = it.labels().get("step").or(it.status.as_ref().and_then(|status| status.message.as_ref()));
        format!("{}={}", it.name_any(), step.map_or("", String::as_str))
    };
    Vec::from_iter(std::collections::BTreeSet::from_iter(pods.into_iter().map(step))).join(" ")
}

/// Makes `write` while the watch lags for 10 s. It returns what a later list saw, and after how many seconds.
async fn read_after(write: Write, is_in_next_run: bool) -> (String, u64) {
    let ((_owner_server, owners), server) = (cached(&["ns/a"]).await, Cluster::new());
    let [old, mut held] = ["old", "held"].map(|name| pod(name, json!({ "cached": "yes" })));
    held.finalizers_mut().push("example.com/hold".into());
    [old, held].iter().for_each(|pod| server.apply(pod).unwrap());
    server.delete::<Pod>("ns", "held").unwrap();
    let children: Cache<Pod> = Cache::watch(Api::all(server.client()), Config::default().labels("cached"));
    pass(1).await;
    lag(&server, true);
    let (api, seen, began_at) = (api::<Pod>(&server), Arc::new(Mutex::new(None)), Instant::now());
    let noted = Arc::clone(&seen);
    let _controller = Recorded::start(owners.controller().waits_for(&children), move |_, reads| {
        let (api, children, seen) = (api.clone(), children.clone(), Arc::clone(&noted));
        async move {
            let listed = if reads.causes().to_string() == "start" {
                write(api).await.ok();
                if is_in_next_run {
                    return Ok(Action::requeue(Duration::ZERO));
                }
                reads.list(&children, &Query::all()).await?
            } else {
                // Untracked, so only the wait before the run can make this right.
                children.list(&Query::all())
            };
            seen.lock().unwrap().get_or_insert((steps(listed), began_at.elapsed().as_secs()));
            DONE
        }
    });
    pass(10).await;
    lag(&server, false);
    pass(10).await;
    seen.lock().unwrap().take().expect("the read has ended")
}

macro_rules! write_by {
    ($api:ident => $call:expr) => {
        (|$api| async move { $call.await.map(drop) }.boxed()) as Write
    };
}

fn pod(name: &str, labels: Value) -> Pod {
    serde_json::from_value(json!({ "metadata": { "namespace": "ns", "name": name, "labels": labels } }))
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_read_and_the_next_run_wait_for_each_kind_of_write() {
    let cases: [(Write, &str); 9] = [
        (
            write_by!(api => api.create(&Default::default(), &pod("new", json!({ "cached": "yes" })))),
            "held= new= old=",
        ),
        (
            write_by!(api => api.replace("old", &Default::default(), &pod("old", json!({ "cached": "yes", "step": "1" })))),
            "held= old=1",
        ),
        (write_by!(api => api.patch("old", &Default::default(), &label("step", json!("2")))), "held= old=2"),
        (
            write_by!(api => api.patch_status("old", &Default::default(), &Patch::Merge(json!({ "status": { "message": "3" } })))),
            "held= old=3",
        ),
        (write_by!(api => api.patch("old", &Default::default(), &label("cached", Value::Null))), "held="),
        (write_by!(api => api.delete("old", &Default::default())), "held="),
        (
            write_by!(api => api.create_subresource::<Value, Value>("eviction", "old", &Default::default(), &json!({}))),
            "held=",
        ),
        (
            write_by!(api => api.patch("held", &Default::default(), &Patch::Merge(json!({ "metadata": { "finalizers": null } })))),
            "old=",
        ),
        (
            write_by!(api => async {
                api.patch("old", &Default::default(), &label("step", json!("4"))).await?;
                api.patch("old", &Default::default(), &label("step", json!("5"))).await
            }),
            "held= old=5",
        ),
    ];
    for (write, expected) in cases {
        for is_in_next_run in [false, true] {
            assert_eq!(read_after(write, is_in_next_run).await, (expected.into(), 10));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_no_watch_will_bring_is_not_waited_for() {
    let cases: [Write; 7] = [
        write_by!(api => api.patch("old", &Default::default(), &label("cached", json!("yes")))),
        write_by!(api => api.create(&Default::default(), &pod("outside", json!({})))),
        write_by!(api => api.create(&Default::default(), &pod("old", json!({})))),
        write_by!(api => api.patch("old", &PatchParams::default().dry_run(), &label("step", json!("1")))),
        write_by!(api => api.delete("old", &DeleteParams::default().dry_run())),
        write_by!(api => api.delete("absent", &Default::default())),
        write_by!(api => api.list(&ListParams::default())),
    ];
    for (case, write) in cases.into_iter().enumerate() {
        for is_in_next_run in [false, true] {
            assert_eq!(read_after(write, is_in_next_run).await, ("held= old=".into(), 0), "case {case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_in_a_namespace_that_the_watch_leaves_out_holds_nothing_up() {
    let ((_owner_server, owners), server) = (cached(&["ns/a"]).await, Cluster::new());
    let elsewhere = Config::default().fields("metadata.namespace!=ns");
    let children: Cache<Secret> = Cache::watch(Api::all(server.client()), elsewhere);
    let api: Api<Secret> = api(&server);
    let controller = Recorded::start(owners.controller().owns(&children), move |_, _| {
        let api = api.clone();
        async move {
            api.create(&Default::default(), &generated("a")).await?;
            Ok(Action::requeue(Duration::from_secs(10)))
        }
    });
    assert_eq!(controller.after(15).await, ["a: start", "a: requeue"]);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_waits_for_a_write_fails_once_its_cache_is_refused() {
    let ((_owner_server, owners), server) = (cached(&["ns/a"]).await, Cluster::new());
    server.answer(|it| {
        if Purpose::of(it) == Purpose::Write {
            Answer::Serve
        } else {
            Answer::Status(403).after(Duration::from_secs(5))
        }
    });
    let children: Cache<Secret> = Cache::watch(Api::all(server.client()), Config::default());
    let api: Api<Secret> = api(&server);
    let outcomes: Arc<Mutex<Vec<Option<ErrorKind>>>> = Arc::default();
    let noted = Arc::clone(&outcomes);
    let _controller = Recorded::start(owners.controller(), move |_, reads| {
        let (api, children, outcomes) = (api.clone(), children.clone(), Arc::clone(&noted));
        async move {
            api.create(&Default::default(), &generated("a")).await?;
            let outcome = reads.list(&children, &Query::all()).await;
            outcomes.lock().unwrap().push(outcome.err().map(|error| error.kind()));
            DONE
        }
    });
    pass(7).await;
    assert_eq!(*outcomes.lock().unwrap(), [Some(ErrorKind::Forbidden)]);
}

#[tokio::test(start_paused = true)]
async fn a_get_waits_only_for_its_own_name_and_a_spawned_task_can_write_for_its_reconcile() {
    let ((_owner_server, owners), (server, children)) = (cached(&["ns/a"]).await, children().await);
    lag(&server, true);
    let (api, waits, began_at) = (api::<Secret>(&server), Arc::new(Mutex::new(Vec::new())), Instant::now());
    let noted = Arc::clone(&waits);
    let _controller = Recorded::start(owners.controller().skip_own_writes(), move |_, reads| {
        let (api, children, waits) = (api.clone(), children.clone(), Arc::clone(&noted));
        async move {
            let create = async move {
                api.create(&Default::default(), &named("new", json!({ "cached": "yes" }))).await
            };
            tokio::spawn(reads.scope(create)).await??;
            for name in ["old", "new"] {
                let is_found = reads.get(&children, "ns", name).await?.is_some();
                waits.lock().unwrap().push((is_found, began_at.elapsed().as_secs()));
            }
            DONE
        }
    });
    pass(10).await;
    lag(&server, false);
    pass(10).await;
    assert_eq!(*waits.lock().unwrap(), [(true, 0), (true, 10)]);
}

#[tokio::test(start_paused = true)]
async fn a_view_and_a_cache_that_are_first_read_in_a_later_run_show_the_write() {
    for is_through_a_view in [false, true] {
        let ((_owner_server, owners), (server, children)) = (cached(&["ns/a"]).await, children().await);
        let view = Derived::map("names", &children, |_, _, child| Ok(Some(child.name_any())));
        view.ready().await.unwrap();
        lag(&server, true);
        let (api, runs, counts) =
            (api::<Secret>(&server), AtomicUsize::new(0), Arc::new(Mutex::new(Vec::new())));
        let noted = Arc::clone(&counts);
        let _controller = Recorded::start(owners.controller(), move |_, reads| {
            let (api, children, view, counts) =
                (api.clone(), children.clone(), view.clone(), Arc::clone(&noted));
            let run = runs.fetch_add(1, SeqCst);
            async move {
                let count = match run {
                    0 => {
                        return Ok(api
                            .create(&Default::default(), &generated("a"))
                            .await
                            .map(|_| Action::requeue(Duration::ZERO))?);
                    }
                    1..3 => return Ok(Action::requeue(Duration::ZERO)),
                    _ if is_through_a_view => reads.list(&view, &Query::all()).await?.len(),
                    _ => reads.list(&children, &Query::all()).await?.len(),
                };
                counts.lock().unwrap().push(count);
                DONE
            }
        });
        pass(10).await;
        lag(&server, false);
        pass(10).await;
        assert_eq!(counts.lock().unwrap()[0], 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_to_a_restored_cluster_is_waited_for_though_the_cache_has_passed_its_version() {
    for rewind_check in [Some(Duration::from_secs(30)), None] {
        let ((owner_server, owners), server) = (cached(&[]).await, Cluster::new());
        server.put("ns", json!({ "apiVersion": "v1", "kind": "Namespace" }));
        let backup = server.back_up();
        (0..20).for_each(|at| drop(server.put(&format!("ns/{at}"), secret(json!({})))));
        let children = Cache::builder()
            .rewind_check_every(rewind_check)
            .watch(Api::all(server.client()), Config::default())
            .build();
        let _controller = creating(owners.controller().waits_for(&children), &server, &children);
        pass(2).await;
        // The check on reconnecting fails, so only the next one could find the restore.
        server.answer_each(Purpose::Probe, Answer::Status(500));
        server.restore(&backup);
        pass(2).await;
        owner_server.put("ns/a", good(""));
        pass(2).await;
        server.mend();
        pass(60).await;
        assert_eq!(
            (server.requests_to(Purpose::Write).len(), children.snapshot().len()),
            (1, 1),
            "{rewind_check:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_restore_has_undone_ends_its_wait() {
    let ((_owner_server, owners), (server, children)) = (cached(&["ns/a"]).await, children().await);
    let backup = server.back_up();
    lag(&server, true);
    let _controller = creating(owners.controller(), &server, &children);
    pass(2).await;
    server.restore(&backup);
    pass(40).await;
    assert_eq!((server.requests_to(Purpose::Write).len(), children.snapshot().len()), (2, 2));
}

/// Each reconcile writes a new stamp into its object, and then ends with `outcome`.
fn stamping(builder: ControllerBuilder<ConfigMap>, client: Client, outcome: fn() -> Outcome) -> Recorded {
    let stamps = AtomicUsize::new(0);
    Recorded::start(builder, move |map, _| {
        let api: Api<ConfigMap> = Api::namespaced(client.clone(), "ns");
        let stamp = label("stamp", json!(stamps.fetch_add(1, SeqCst).to_string()));
        async move { api.patch(&map.name_any(), &Default::default(), &stamp).await.map(|_| outcome())? }
    })
}

#[tokio::test(start_paused = true)]
async fn a_failing_reconcile_that_writes_a_timestamp_still_backs_off() {
    // The second makes each echo come before its answer.
    for answer in [Answer::Serve, Answer::Trickle(Duration::from_millis(1))] {
        let server = server_with(&["ns/a"]);
        server.answer_each(Purpose::Write, answer);
        let caches = Caches::new(server.client());
        let controller =
            stamping(caches.get::<ConfigMap>().controller(), caches.client(), || anyhow::bail!("down"));
        assert!((6..=7).contains(&controller.after(3).await.len()));
        assert!(controller.after(100).await.len() <= 6);
        server.put("ns/a", good("edited"));
        sleep(Duration::from_millis(5)).await;
        assert!(controller.take()[0].causes.contains("own change"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_keeps_triggering_itself_is_slowed_and_logged_once() {
    let (log, (server, cache)) = (Log::start(), cached(&["ns/a"]).await);
    let controller = stamping(cache.controller(), track_writes(server.client()), || DONE);
    let begun = controller.after(60).await;
    assert_eq!(begun[..2], ["a: start", "a: ConfigMap ns/a written"]);
    assert!((20..=24).contains(&begun.len()), "{}", begun.len());
    assert!((20..=27).contains(&controller.after(600).await.len()));
    assert_eq!(log.lines_with("keep triggering it").len(), 1);
    server.put("ns/a", good("edited"));
    sleep(Duration::from_millis(5)).await;
    assert!(controller.take().iter().any(|begun| begun.causes.contains("own change")));
}

#[tokio::test(start_paused = true)]
async fn skipping_own_writes_skips_those_alone() {
    for answer in [Answer::Serve, Answer::Trickle(Duration::from_millis(1))] {
        let (server, cache) = cached(&["ns/a"]).await;
        server.answer_each(Purpose::Write, answer);
        let controller =
            stamping(cache.controller().skip_own_writes(), track_writes(server.client()), || DONE);
        assert_eq!(controller.after(60).await, ["a: start"]);
        server.put("ns/a", good("edited"));
        assert_eq!(controller.after(60).await, ["a: own change"]);
        assert_eq!(server.requests_to(Purpose::Write).len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_somebody_else_changes_is_repaired_though_its_echoes_are_skipped() {
    for is_owned in [false, true] {
        let (server, cache) = cached(&[]).await;
        server.put("ns/a", labelled(good(""), "role", "owner"));
        server.put("ns/child", owned_by("a"));
        let owners: Cache<ConfigMap> =
            Cache::watch(Api::all(server.client()), Config::default().labels("role"));
        let builder = owners.controller().skip_own_writes();
        let (api, children): (Api<ConfigMap>, Cache<ConfigMap>) = (api(&server), cache.clone());
        pass(1).await;
        let controller =
            Recorded::start(if is_owned { builder.owns(&cache) } else { builder }, move |_, reads| {
                let (api, children) = (api.clone(), children.clone());
                async move {
                    if !is_owned {
                        reads.get(&children, "ns", "child").await?;
                    }
                    api.patch("child", &Default::default(), &label("wanted", json!("yes"))).await?;
                    DONE
                }
            });
        assert_eq!(controller.after(5).await, ["a: start"]);
        for _ in 0..3 {
            server.put("ns/child", owned_by("a"));
            assert_eq!(controller.after(5).await, ["a: ConfigMap ns/child changed"]);
            assert_eq!(server.get::<ConfigMap>("ns", "child").unwrap().labels()["wanted"], "yes");
        }
    }
}

/// The answer to a write that changes nothing has the other writer's version.
#[tokio::test(start_paused = true)]
async fn a_change_that_is_hidden_behind_an_own_write_is_not_skipped() {
    for (changes_something, is_relisted) in [(false, false), (true, false), (false, true), (true, true)] {
        let (server, cache) = cached(&["ns/a"]).await;
        let wanted = if changes_something { "new" } else { "old" };
        lag(&server, true);
        server.put("ns/a", labelled(good("edited"), "wanted", "old"));
        let (api, last_seen): (Api<ConfigMap>, Arc<Mutex<Value>>) = (api(&server), Arc::default());
        let noted = Arc::clone(&last_seen);
        let _controller = Recorded::start(cache.controller().skip_own_writes(), move |map, _| {
            *noted.lock().unwrap() = json!(map.data);
            let api = api.clone();
            async move {
                api.patch("a", &Default::default(), &label("wanted", json!(wanted))).await.map(|_| DONE)?
            }
        });
        pass(1).await;
        if is_relisted {
            server.compact();
            server.each_watch(Connection::reset);
        }
        lag(&server, false);
        pass(10).await;
        assert_eq!(last_seen.lock().unwrap()["value"], "edited");
        assert_eq!(server.get::<ConfigMap>("ns", "a").unwrap().labels()["wanted"], wanted);
    }
}

#[tokio::test(start_paused = true)]
async fn the_echoes_of_a_create_and_of_a_delete_are_skipped() {
    let ((owner_server, owners), (server, children)) = (cached(&["ns/a"]).await, children().await);
    server.answer_each(Purpose::Write, Answer::Trickle(Duration::from_millis(1)));
    let api: Api<Secret> = api(&server);
    let controller = Recorded::start(owners.controller().skip_own_writes(), move |_, reads| {
        let (api, children) = (api.clone(), children.clone());
        async move {
            for child in reads.list(&children, &Query::all()).await? {
                api.delete(&child.name_any(), &Default::default()).await?;
            }
            api.create(&Default::default(), &generated("a")).await?;
            DONE
        }
    });
    assert_eq!(controller.after(60).await, ["a: start"]);
    owner_server.put("ns/a", good("edited"));
    assert_eq!(
        (controller.after(60).await, server.list::<Secret>().len()),
        (vec!["a: own change".into()], 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_is_added_once_applied_and_cleaned_up_once_under_a_lagging_watch() {
    for skips_own_writes in [false, true] {
        let ((server, cache), events) = (cached(&["ns/a"]).await, Arc::new(Mutex::new(Vec::new())));
        let (api, noted): (Api<ConfigMap>, Arc<Mutex<Vec<&str>>>) = (api(&server), Arc::clone(&events));
        let builder =
            if skips_own_writes { cache.controller().skip_own_writes() } else { cache.controller() };
        lag(&server, true);
        let _controller = Recorded::start(builder, move |map, _| {
            let (api, events) = (api.clone(), Arc::clone(&noted));
            async move {
                let note = async |event: Event<ConfigMap>| {
                    events.lock().unwrap().push(if matches!(event, Event::Apply(_)) {
                        "apply"
                    } else {
                        "cleanup"
                    });
                    io::Result::Ok(Action::requeue(Duration::from_secs(3)))
                };
                Ok(finalizer(&api, "example.com/mine", map, note).await?)
            }
        });
        pass(10).await;
        lag(&server, false);
        pass(1).await;
        assert_eq!(
            (mem::take(&mut *events.lock().unwrap()), server.requests_to(Purpose::Write).len()),
            (vec!["apply"], 1)
        );

        lag(&server, true);
        within(&server, "ns").delete("a", &Default::default()).await.unwrap();
        server.each_watch(|watch| watch.deliver(1));
        pass(20).await;
        lag(&server, false);
        pass(20).await;
        assert_eq!(
            (mem::take(&mut *events.lock().unwrap()), server.get::<ConfigMap>("ns", "a")),
            (vec!["cleanup"], None)
        );
    }
}
