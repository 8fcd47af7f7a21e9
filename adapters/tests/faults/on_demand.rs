//! The on-demand cache. No reconcile here asks for a requeue, so each one was triggered.

use super::*;
use k8s_openapi::api::core::v1::Node;
use kube::core::Expression;
use kube_lockfree::{OnDemandBuilder, OnDemandCache};

/// Owners whose value says what they read: a name in `ns`, `list`, `lenient list` or `nothing`.
struct World {
    inputs: Cluster,
    owners: Cluster,
    cache: OnDemandCache<ConfigMap>,
    outcomes: Arc<Mutex<Vec<String>>>,
    running: Running,
}

impl World {
    async fn start(paths: &[&str]) -> Self {
        Self::start_with(paths, |builder| builder).await
    }

    async fn start_with(
        paths: &[&str],
        options: impl FnOnce(OnDemandBuilder<ConfigMap>) -> OnDemandBuilder<ConfigMap>,
    ) -> Self {
        let (inputs, owners) = (server_with(paths), Cluster::new());
        let cache =
            options(OnDemandCache::builder().watch(Api::all(inputs.client()), Config::default())).build();
        let outcomes: Arc<Mutex<Vec<String>>> = Arc::default();
        let (read_from, noted) = (cache.clone(), Arc::clone(&outcomes));
        let running = Running::start(everywhere(&owners).build().controller(), move |owner, reads| {
            let (cache, noted) = (read_from.clone(), Arc::clone(&noted));
            let reconcile = async move {
                let outcome = match read(&value_in(&owner), &reads, &cache).await {
                    Ok(mut found) => {
                        found.sort_by_key(|map| map.name_any());
                        format!("{:?}", Vec::from_iter(found.iter().map(|map| value_in(map))))
                    }
                    Err(error) => format!("{:?}", error.kind()),
                };
                noted.lock().unwrap().push(format!("{} {}", owner.name_any(), outcome.replace('"', "")));
                Ok(())
            };
            reconcile.boxed()
        });
        pass(2).await;
        Self { inputs, owners, cache, outcomes, running }
    }

    fn reads(&self, owner: &str, plan: &str) {
        self.owners.put(owner, good(plan));
    }

    async fn after(&self, seconds: u64) -> Vec<String> {
        pass(seconds).await;
        let mut outcomes = mem::take(&mut *self.outcomes.lock().unwrap());
        outcomes.sort();
        outcomes
    }

    fn fetched(&self) -> Vec<String> {
        self.inputs
            .requests_to(Purpose::Get)
            .iter()
            .map(|it| format!("{}/{}", it.namespace().unwrap(), it.name().unwrap()))
            .collect()
    }

    fn held(&self) -> usize {
        self.cache.stats().held.unwrap()
    }
}

fn value_in(map: &ConfigMap) -> String {
    map.data.as_ref().unwrap()["value"].clone()
}

async fn read(
    plan: &str,
    reads: &Reads,
    cache: &OnDemandCache<ConfigMap>,
) -> Result<Vec<Arc<ConfigMap>>, kube_lockfree::Error> {
    let web = Query::all().matching(Expression::Equal("tier".into(), "web".into()));
    match plan {
        "nothing" => Ok(Vec::new()),
        "list" => reads.list(cache, &web).await,
        "lenient list" => reads.list(cache, &web.skip_undecodable()).await,
        name => reads.get(cache, "ns", name).await.map(Vec::from_iter),
    }
}

fn web(object: Value) -> Value {
    labelled(object, "tier", "web")
}

#[tokio::test(start_paused = true)]
async fn only_what_is_read_is_fetched_and_once_for_each_state() {
    let world = World::start(&["ns/a", "ns/unread"]).await;
    world.inputs.answer_each(Purpose::Get, Answer::Serve.after(Duration::from_secs(1)));
    [("x", "a"), ("y", "a"), ("z", "absent")].iter().for_each(|(owner, plan)| world.reads(owner, plan));
    assert_eq!(world.after(2).await, ["x [first]", "y [first]", "z []"]);
    world.reads("later", "a");
    assert_eq!(world.after(100).await, ["later [first]"]);
    assert_eq!(world.fetched(), ["ns/a"]);

    world.inputs.put("ns/a", good("second"));
    world.inputs.put("ns/unread", good("second"));
    assert_eq!(world.after(2).await, ["later [second]", "x [second]", "y [second]"]);
    world.inputs.put("ns/absent", good("new"));
    assert_eq!(world.after(2).await, ["z [new]"]);
    let stats = world.cache.stats();
    assert_eq!((stats.objects, stats.held, stats.fetches), (3, Some(2), 3));
}

#[tokio::test(start_paused = true)]
async fn a_list_fetches_its_members_and_follows_them() {
    let world = World::start(&["ns/a", "ns/b", "ns/c"]).await;
    world.inputs.put("ns/a", web(good("a")));
    world.reads("x", "list");
    assert_eq!(world.after(1).await.last().unwrap(), "x [a]");
    world.inputs.put("ns/b", web(good("b")));
    assert_eq!(world.after(1).await, ["x [a, b]"]);
    world.inputs.put("ns/a", good("left"));
    assert_eq!(world.after(1).await, ["x [b]"]);
    assert_eq!(world.fetched(), ["ns/a", "ns/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_leaves_out_an_object_that_has_left_it_before_the_watch_says_so() {
    let world = World::start(&[]).await;
    world.inputs.put("ns/a", web(good("a")));
    pass(1).await;
    world.inputs.each_watch(|watch| watch.hold(true));
    world.inputs.put("ns/a", good("left"));
    world.reads("x", "list");
    assert_eq!(world.after(1).await, ["x []"]);
}

#[tokio::test(start_paused = true)]
async fn fetches_wait_their_turn_and_one_namespace_has_half_of_the_limit() {
    let world = World::start_with(&[], |builder| builder.fetch_limit(6)).await;
    (0..10).for_each(|number| drop(world.inputs.put(&format!("ns/{number}"), web(good("v")))));
    pass(1).await;
    world.inputs.answer_each(Purpose::Get, Answer::Serve.after(Duration::from_secs(10)));
    world.reads("x", "list");
    for sent in [3, 6, 9, 10] {
        assert_eq!(world.after(5).await, NOTHING);
        assert_eq!(world.fetched().len(), sent);
        pass(5).await;
    }
    assert_eq!(world.after(1).await, [format!("x [{}]", ["v"; 10].join(", "))]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_fetch_fails_the_read_and_its_reader_runs_again() {
    let cases = [
        (Answer::Status(403), "Forbidden"),
        (Answer::Status(404), "NotFound"),
        (Answer::Status(500), "Unavailable"),
        (Answer::Status(429), "Unavailable"),
        (Answer::Hang, "Unavailable"),
        (Answer::Stall("{".into()), "Unavailable"),
        (Answer::Unreachable, "Unavailable"),
        (Answer::Text(r#"{"metadata":{"name":"other"},"data":"hunter2"}"#.into()), "Unavailable"),
        (Answer::Text("hunter2".into()), "Unavailable"),
        (Answer::Outdated, "Unavailable"),
    ];
    for (answer, kind) in cases {
        let (log, world) = (Log::start(), World::start(&["ns/a"]).await);
        world.inputs.put("ns/a", web(good("second")));
        pass(1).await;
        world.inputs.answer_each(Purpose::Get, answer.clone());
        world.reads("x", "a");
        world.reads("y", "list");
        assert_eq!(world.after(300).await, [format!("x {kind}"), format!("y {kind}")], "{answer:?}");
        let health = world.cache.health();
        assert!(matches!(health, Health::Degraded(_)), "{answer:?}: {health}");
        assert_eq!(health.errors()[0].object(), Some(("ns", "a")));
        assert_eq!(health.to_string().contains("needs the right to `get`"), kind == "Forbidden");
        assert!(world.cache.stats().fetches < 30, "{answer:?}: it backs off");
        assert_ne!(log.lines_with("fetch failed"), NOTHING);
        assert_eq!(log.lines_with("hunter2"), NOTHING);

        world.inputs.mend();
        assert_eq!(world.after(50).await, ["x [second]", "y [second]"], "{answer:?}");
        assert_eq!(world.cache.health(), Health::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_nobody_reads_any_more_is_not_retried() {
    let world = World::start(&["ns/a"]).await;
    world.inputs.answer_each(Purpose::Get, Answer::Status(403));
    world.reads("x", "a");
    assert_eq!(world.after(60).await, ["x Forbidden"]);
    world.owners.remove(&["default/x"]);
    pass(1).await;
    let fetches = world.fetched().len();
    pass(60).await;
    assert_eq!(world.fetched().len(), fetches);
    assert_eq!(world.cache.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn an_outdated_answer_is_asked_for_again() {
    let world = World::start(&["ns/a"]).await;
    world.inputs.put("ns/a", good("second"));
    pass(1).await;
    let mut answers = vec![Answer::Outdated, Answer::Status(404)];
    world.inputs.answer(move |_| answers.pop().unwrap_or(Answer::Serve));
    world.reads("x", "a");
    assert_eq!(world.after(2).await, ["x [second]"]);
    assert_eq!(world.fetched().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_changes_faster_than_it_is_fetched_can_still_be_read() {
    let world = World::start(&["ns/a"]).await;
    world.inputs.answer_each(Purpose::Get, Answer::Trickle(Duration::from_millis(300)));
    world.reads("x", "a");
    for number in 0..20 {
        pass(1).await;
        world.inputs.put("ns/a", good(&number.to_string()));
    }
    let outcomes = world.after(0).await;
    assert!(outcomes.len() > 4, "{outcomes:?}");
    assert!(world.after(10).await.contains(&"x [19]".into()));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_comes_after_the_delete_brings_nothing_back() {
    let world = World::start(&["ns/a"]).await;
    world.inputs.answer_each(Purpose::Get, Answer::Trickle(Duration::from_secs(1)));
    world.reads("x", "a");
    pass(1).await;
    world.inputs.remove(&["ns/a"]);
    assert_eq!(world.after(1).await, ["x []", "x []"]);
    throughout(20, "nothing is held", || world.held() == 0).await;
    assert_eq!(world.after(0).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn an_object_stays_while_it_is_read_and_for_the_grace() {
    let endings: [fn(&World); 3] = [
        |world| world.reads("x", "nothing"),
        |world| world.owners.remove(&["default/x"]),
        |world| world.running.task.abort(),
    ];
    for end in endings {
        let world = World::start_with(&["ns/a"], |builder| builder.grace(Duration::from_secs(5))).await;
        world.reads("x", "a");
        world.reads("y", "a");
        pass(1).await;
        world.reads("y", "nothing");
        throughout(60, "it is held", || world.held() == 1).await;
        end(&world);
        throughout(4, "it has its grace", || world.held() == 1).await;
        within_seconds(2, "it is freed", || world.held() == 0).await;
        assert_eq!(world.fetched().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_within_the_grace_costs_no_request_and_a_delete_has_no_grace() {
    let world = World::start_with(&["ns/a"], |builder| builder.grace(Duration::MAX)).await;
    for plan in ["a", "nothing", "a", "nothing"] {
        world.reads("x", plan);
        pass(1).await;
    }
    assert_eq!((world.fetched().len(), world.held()), (1, 1));
    world.inputs.remove(&["ns/a"]);
    within_seconds(1, "it is freed", || world.held() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_relist_wakes_only_the_readers_of_contents_that_changed_under_one_version() {
    let world = World::start(&["ns/a", "ns/b", "ns/unread"]).await;
    world.reads("x", "a");
    world.reads("y", "b");
    assert_eq!(world.after(1).await, ["x [first]", "y [first]"]);
    world.inputs.alter::<ConfigMap>("ns", "a", |object| object["data"]["value"] = "defaulted".into());
    world.inputs.answer_each(Purpose::Get, Answer::Status(500));
    world.cache.metadata().relist();
    assert_eq!(world.after(20).await, NOTHING);
    assert_eq!(error_kinds(&world.cache.health()), [ErrorKind::Unavailable; 2]);
    world.inputs.mend();
    assert_eq!(world.after(20).await, ["x [defaulted]"]);
    assert!(!world.fetched().contains(&"ns/unread".into()));
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_reuses_a_version_is_noticed() {
    let world = World::start(&["ns/a"]).await;
    let backup = world.inputs.back_up();
    world.inputs.put("ns/a", good("lost"));
    world.inputs.put("ns/other", good(""));
    pass(1).await;
    world.reads("x", "a");
    assert_eq!(world.after(1).await, ["x [lost]"]);
    world.inputs.restore(&backup);
    world.inputs.put("ns/a", good("rewritten"));
    assert_eq!(world.after(40).await, ["x [rewritten]"]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_undoes_what_only_a_fetch_saw_is_noticed() {
    let world = World::start_with(&["ns/a"], |builder| builder.rewind_check_every(None)).await;
    let backup = world.inputs.back_up();
    world.inputs.each_watch(|watch| watch.hold(true));
    world.inputs.put("ns/a", good("lost"));
    world.reads("x", "a");
    assert_eq!(world.after(1).await, ["x [lost]"]);
    world.inputs.restore(&backup);
    assert_eq!(world.after(20).await, ["x [first]"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_object_fails_its_readers_until_it_is_mended() {
    let world = World::start(&[]).await;
    world.inputs.put("ns/a", web(bad()));
    world.inputs.put("ns/b", web(good("b")));
    pass(1).await;
    [("x", "a"), ("y", "list"), ("z", "lenient list")]
        .iter()
        .for_each(|(owner, plan)| world.reads(owner, plan));
    assert_eq!(world.after(100).await, ["x Undecodable", "y Undecodable", "z [b]"]);
    let stats = world.cache.stats();
    assert_eq!((stats.undecodable, stats.held, stats.fetches), (1, Some(1), 2));
    assert_eq!(error_kinds(&world.cache.health()), [ErrorKind::Undecodable]);
    world.inputs.put("ns/a", web(good("a")));
    assert_eq!(world.after(1).await, ["x [a]", "y [a, b]", "z [a, b]"]);
    assert_eq!(world.cache.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn transforms_edit_fetched_objects_and_metadata_apart() {
    let options = |builder: OnDemandBuilder<ConfigMap>| {
        builder
            .transform(|map| map.data.iter_mut().flatten().for_each(|(_, value)| value.push('!')))
            .transform_metadata(|meta| meta.labels = None)
    };
    let world = World::start_with(&[], options).await;
    world.inputs.put("ns/a", web(good("a")));
    pass(1).await;
    world.reads("x", "a");
    world.reads("y", "list");
    assert_eq!(world.after(1).await, ["x [a!]", "y []"]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_transform_is_the_error_of_that_object() {
    let fragile = |map: &mut ConfigMap| assert_ne!(map.name_any(), "a");
    let world = World::start_with(&["ns/a", "ns/b"], |builder| builder.transform(fragile)).await;
    world.reads("x", "a");
    world.reads("y", "b");
    assert_eq!(world.after(1).await, ["x Panicked", "y [first]"]);
    assert!(matches!(world.cache.health(), Health::Degraded(_)));
}

#[tokio::test(start_paused = true)]
async fn the_watched_metadata_has_only_the_annotations_that_were_asked_for() {
    let mut object = good("");
    object["metadata"]["annotations"] = json!({ "kapp.k14s.io/original": "hunter2", "wanted": "yes" });
    for kept in [&[][..], &["wanted"]] {
        let world = World::start_with(&[], |builder| builder.keep_annotations(kept.iter().copied())).await;
        world.inputs.put("ns/a", object.clone());
        let mut tracker = Tracker::start(world.cache.metadata().controller()).await;
        pass(1).await;
        let watched = world.cache.metadata().get("ns", "a").unwrap();
        assert_eq!(Vec::from_iter(watched.annotations().keys()), kept);
        let fetched = tracker.reads("ns/a").await.get(&world.cache, "ns", "a").await.unwrap().unwrap();
        assert_eq!(fetched.annotations().len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_object_is_found_under_any_namespace() {
    let (server, owners) = cached(&["ns/owner"]).await;
    server.put("a", json!({ "apiVersion": "v1", "kind": "Node" }));
    let nodes: OnDemandCache<Node> = OnDemandCache::watch(Api::all(server.client()), Config::default());
    let mut tracker = Tracker::start(owners.controller()).await;
    assert!(tracker.reads("ns/owner").await.get(&nodes, "ns", "a").await.unwrap().is_some());
    assert_eq!(
        Vec::from_iter(server.requests_to(Purpose::Get).iter().map(Request::to_string)),
        ["get nodes a"]
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_the_cache_ends_its_watch() {
    let server = server_with(&["ns/a"]);
    let cache: OnDemandCache<ConfigMap> = OnDemandCache::watch(Api::all(server.client()), Config::default());
    pass(2).await;
    assert_eq!(server.watches(), 1);
    drop(cache);
    pass(1).await;
    assert_eq!(server.watches(), 0);
}
