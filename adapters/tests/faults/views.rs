//! Reads that must not guess, through every kind of source.

use crate::*;
use k8s_openapi::api::core::v1::Secret;
use kube_lockfree::{Action, Caches, Collection, Derived, Error, ObjectKey};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn text(map: &ConfigMap) -> String {
    map.data.as_ref().unwrap()["value"].clone()
}

fn values(source: &Cache<ConfigMap>) -> Derived<ObjectKey, String> {
    Derived::map("values", source, |_, _, map| Ok(Some(text(map))))
}

fn of_namespaces(server: &Cluster, namespaces: &[&str]) -> Cache<ConfigMap> {
    let watch = |builder: CacheBuilder<_>, it: &&str| builder.watch(within(server, it), Config::default());
    namespaces.iter().fold(Cache::builder(), watch).build()
}

fn shown<T: Debug>(answer: Result<T, Error>) -> String {
    answer.map_or_else(|error| format!("{:?}", error.kind()), |it| format!("{it:?}").replace('"', ""))
}

/// Each read is a new reconcile of `ns/owner`.
struct Owner(Tracker<ConfigMap>, Arc<ConfigMap>);

impl Owner {
    async fn new() -> Self {
        let (_, owners) = cached(&["ns/owner"]).await;
        Self(Tracker::start(owners.controller()).await, owners.get("ns", "owner").unwrap())
    }

    async fn reads(&mut self) -> Reads {
        self.0.take_triggered().await;
        self.0.reads("ns/owner").await
    }

    async fn get<C: Collection<Key = ObjectKey, Output: Debug>>(&mut self, from: &C, path: &str) -> String {
        let (namespace, name) = path.split_once('/').unwrap();
        shown(self.reads().await.get(from, namespace, name).await)
    }

    async fn count<C: Collection>(&mut self, from: &C, query: Query<C::Value>) -> String {
        shown(self.reads().await.list(from, &query).await.map(|rows| rows.len()))
    }

    async fn is_triggered(&mut self) -> bool {
        !self.0.take_triggered().await.is_empty()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reconcile_finds_its_own_row_of_a_busy_view_at_least_as_new_as_its_object() {
    let server = Cluster::new();
    let maps = everywhere(&server).build();
    let numbers = Derived::map("numbers", &maps, |_, _, map| {
        std::thread::sleep(Duration::from_micros(200));
        Ok(text(map).parse::<u32>().ok())
    });
    let doubled = Derived::map("doubled", &numbers, |_, _, number| Ok(Some(number * 2)));
    let (results, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let reconcile = async |map: Arc<ConfigMap>, reads: Reads, doubled: Arc<Derived<ObjectKey, u32>>| {
        let row = reads.get(&doubled, "default", &map.name_any()).await?;
        let is_new_enough = row.is_some_and(|row| *row >= 2 * text(&map).parse::<u32>().unwrap());
        if is_new_enough { Ok(Action::await_change()) } else { Err(Error::failed("the row is older")) }
    };
    let controller = maps.controller().run(reconcile, Arc::new(doubled));
    tokio::spawn(controller.on_result(move |map, result| _ = results.send((text(map), result.clone()))));
    for value in 0..300 {
        let written = server.put(&format!("default/n{}", value % 100 / 3), good(&value.to_string()));
        let written: ConfigMap = serde_json::from_value(written).unwrap();
        maps.wait_for_write(&written, Duration::from_secs(60)).await.unwrap();
    }
    loop {
        let (value, result) = seen.recv().await.unwrap();
        result.unwrap();
        if value == "299" {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_of_a_view_is_as_new_as_what_the_reconcile_has_read_before() {
    let (server, cache) = cached(&["ns/a"]).await;
    let table = Arc::new(kube_lockfree::table::Table::<(), u32>::new());
    let (values, input) = (values(&cache), Arc::clone(&table));
    let copy = Derived::single("copy", move |inputs| inputs.get_by(&input, &()));
    let reads = Owner::new().await.reads().await;
    for number in 0..3 {
        assert_eq!(shown(reads.get(&values, "ns", "b").await), "None");
        table.insert((), number);
        assert_eq!(reads.get_by(&table, &()).await, Ok(Some(number)));
        assert_eq!(reads.get_by(&copy, &()).await, Ok(Some(Some(number).into())));
    }
    drop(server);
}

#[tokio::test(start_paused = true)]
async fn two_views_of_one_cache_are_never_joined_in_a_state_that_it_never_had() {
    let (server, cache) = cached(&["ns/a"]).await;
    let near = values(&cache);
    let far =
        (0..3).fold(values(&cache), |view, _| Derived::map("copy", &view, |_, _, it| Ok(Some(it.clone()))));
    let sides = [true, false].map(|is_even| {
        let source = if is_even { &near } else { &far };
        Derived::map("side", source, move |_, _, it| {
            Ok((it.len().is_multiple_of(2) == is_even).then(|| it.clone()))
        })
    });
    let (merged, mixes) = (Derived::merge("merged", &sides), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&mixes);
    let joined = Derived::map("joined", &near, move |inputs, key, value| {
        counted.fetch_add((inputs.get_by(&far, key)?.as_deref() != Some(value)).into(), Relaxed);
        Ok(Some(value.clone()))
    });
    merged.ready().await.unwrap();
    let mut events = merged.subscribe();
    for length in 1..=100 {
        server.put("ns/a", good(&"x".repeat(length)));
        pass(1).await;
        assert_eq!(joined.get(&ObjectKey::new("ns", "a")).unwrap().len(), length);
    }
    assert_eq!(mixes.load(Relaxed), 0);
    assert_eq!(support::drain(&mut events)[1..], ["Change(Replaced(ns/a))"; 100]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_spans_a_refused_namespace_fails_unless_it_skips_what_is_unavailable() {
    for has_listed in [false, true] {
        let (server, mut owner) = (server_with(&["ns/a", "other/b"]), Owner::new().await);
        let cache = of_namespaces(&server, &["ns", "other"]);
        let (values, input) = (values(&cache), cache.clone());
        let count = Derived::single("count", move |inputs| Ok(inputs.list(&input, &Query::all())?.len()));
        pass(2 * u64::from(has_listed)).await;
        refuse(&server, "other", 403);
        pass(20).await;
        assert_eq!(owner.count(&cache, Query::all()).await, "Forbidden");
        assert_eq!(owner.count(&values, Query::all()).await, "Forbidden");
        assert_eq!(shown(owner.reads().await.get_by(&count, &()).await), "Forbidden");
        assert_eq!(owner.count(&values, Query::all().in_namespace("ns")).await, "1");
        assert_eq!(owner.count(&cache, Query::all().skip_unavailable()).await, "1");
        assert_eq!(owner.count(&values, Query::all().skip_unavailable()).await, "1");

        server.mend();
        pass(20).await;
        assert!(owner.is_triggered().await);
        assert_eq!(owner.count(&values, Query::all().skip_unavailable()).await, "2");
        assert_eq!(shown(owner.reads().await.get_by(&count, &()).await), "Some(2)");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_of_children_waits_or_fails_while_their_cache_lacks_the_owners_namespace() {
    let (server, mut owner) = (server_with(&["other/b"]), Owner::new().await);
    let (mut child, uid) = (good("child"), owner.1.uid().unwrap());
    child["metadata"]["ownerReferences"] =
        json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid }]);
    server.put("ns/child", child);
    let children = of_namespaces(&server, &["other"]);
    for uid in [&*uid, "that of another"] {
        assert_eq!(owner.count(&children, Query::all().owned_by(uid)).await, "Unwatched");
    }
    children.add_watch(within(&server, "ns"), Config::default());
    for _before_and_after_the_list in 0..2 {
        assert_eq!(owner.count(&children, Query::all().owned_by(&uid)).await, "1");
    }

    refuse(&server, "other", 403);
    pass(20).await;
    assert!(!owner.is_triggered().await, "another tenant's refusal is none of its business");
    assert_eq!(owner.count(&children, Query::all().owned_by(&uid)).await, "1");
    assert_eq!(owner.count(&children, Query::all().owned_by("that of another")).await, "Forbidden");
}

#[tokio::test(start_paused = true)]
async fn a_get_that_finds_nothing_has_the_error_of_a_forbidden_watch_with_another_selector() {
    let (server, mut owner) = (Cluster::new(), Owner::new().await);
    for tier in ["web", "db"] {
        server.put(&format!("ns/{tier}"), labelled(good(tier), "tier", tier));
    }
    server.answer(|it| {
        if it.parameter("labelSelector").contains("db") { Answer::Status(403) } else { Answer::Serve }
    });
    let watch =
        |builder: CacheBuilder<_>, it| builder.watch(within(&server, "ns"), Config::default().labels(it));
    let cache = ["tier=web", "tier=db"].into_iter().fold(Cache::builder(), watch).build();
    let texts = cache.part(text);
    assert_eq!(
        [owner.get(&texts, "ns/web").await, owner.get(&texts, "ns/db").await],
        ["Some(web)", "Forbidden"]
    );
    server.mend();
    pass(20).await;
    assert!(owner.is_triggered().await);
    assert_eq!([owner.get(&texts, "ns/db").await, owner.get(&texts, "ns/no").await], ["Some(db)", "None"]);
}

#[tokio::test(start_paused = true)]
async fn a_get_of_a_view_waits_or_fails_as_one_of_its_source_does() {
    let (server, mut owner) = (server_with(&["ns/a", "refused/a", "slow/a"]), Owner::new().await);
    server.answer(|it| match it.namespace() {
        Some("refused") => Answer::Status(403),
        Some("slow") => Answer::Serve.after(Duration::from_secs(10)),
        _ => Answer::Serve,
    });
    let values = values(&of_namespaces(&server, &["ns", "refused", "slow"]));
    let (chained, start) =
        (Derived::map("chained", &values, |_, _, it| Ok(Some(it.clone()))), Instant::now());
    assert_eq!(owner.get(&chained, "ns/a").await, "Some(first)");
    assert_eq!(owner.get(&chained, "ns/b").await, "None");
    assert_eq!(owner.get(&chained, "refused/a").await, "Forbidden");
    assert_eq!(owner.get(&chained, "unwatched/a").await, "Unwatched");
    assert!(start.elapsed() < Duration::from_secs(5));
    assert_eq!(owner.get(&chained, "slow/a").await, "Some(first)");
}

#[tokio::test(start_paused = true)]
async fn a_source_row_that_fails_is_the_error_of_each_read_that_it_could_change() {
    let ((first, earlier), (_second, later)) =
        (cached(&["ns/a", "ns/z"]).await, cached(&["ns/m", "ns/n"]).await);
    let (mut owner, mapped) = (Owner::new().await, values(&earlier));
    let merged = Derived::merge("merged", [&mapped, &values(&later)]);
    let by_name = Derived::flat_map("by name", &earlier, |_, key, map| {
        Ok([(key.as_key_ref().name.to_owned(), text(map))])
    });
    first.put("ns/m", bad());
    pass(1).await;
    for view in [&mapped, &merged] {
        assert_eq!(owner.count(view, Query::all()).await, "Undecodable");
        assert_eq!(owner.count(view, Query::all().in_namespace("other")).await, "0");
        assert_eq!(owner.get(view, "ns/m").await, "Undecodable");
        assert_eq!([owner.get(view, "ns/z").await, owner.get(view, "ns/no").await], ["Some(first)", "None"]);
    }
    assert_eq!(owner.count(&merged, Query::all().skip_undecodable()).await, "3");
    assert_eq!(merged.conflicts(), []);
    assert_eq!(owner.count(&by_name, Query::all()).await, "Undecodable");
    assert_eq!(owner.count(&by_name, Query::all().skip_undecodable()).await, "2");
    for (name, expected) in
        [("a", "Some(first)"), ("m", "Undecodable"), ("no", "Undecodable"), ("z", "Undecodable")]
    {
        assert_eq!(shown(owner.reads().await.get_by(&by_name, name).await), expected, "{name}");
    }

    let input = by_name.clone();
    let joined = Derived::map("joined", &later, move |inputs, _, _| inputs.get_by(&input, "z"));
    assert_eq!(owner.count(&joined, Query::all()).await, "Undecodable");

    first.put("ns/m", good("mended"));
    pass(1).await;
    assert!(owner.is_triggered().await);
    for (name, expected) in [("m", "Some(mended)"), ("no", "None"), ("z", "Some(first)")] {
        assert_eq!(shown(owner.reads().await.get_by(&by_name, name).await), expected, "{name}");
    }
    assert_eq!(owner.get(&merged, "ns/m").await, "Some(mended)");
}

#[tokio::test(start_paused = true)]
async fn a_merge_gives_no_row_that_a_refused_earlier_source_might_have_too() {
    let ((_second, later), first) = (cached(&["ns/a", "other/a"]).await, server_with(&["other/a"]));
    refuse(&first, "other", 403);
    let merged = Derived::merge("merged", [&values(&of_namespaces(&first, &["other"])), &values(&later)]);
    let mut owner = Owner::new().await;
    assert_eq!(
        [owner.get(&merged, "ns/a").await, owner.get(&merged, "ns/no").await],
        ["Some(first)", "None"]
    );
    assert_eq!(owner.get(&merged, "other/a").await, "Forbidden");
}

#[tokio::test(start_paused = true)]
async fn a_function_that_panics_on_one_object_is_that_objects_error() {
    fn fragile(map: &ConfigMap) -> String {
        assert!(text(map) != "hunter2", "it is too secret");
        text(map)
    }

    async fn check(server: &Cluster, source: &impl Collection<Key = ObjectKey, Output: Debug>) {
        let mut owner = Owner::new().await;
        for (value, expected) in
            [("hunter2", "Panicked"), ("mended", "Some(mended)"), ("hunter2", "Panicked")]
        {
            server.put("ns/bomb", good(value));
            pass(1).await;
            assert_eq!(owner.get(source, "ns/a").await, "Some(first)");
            assert_eq!(
                owner.count(source, Query::all()).await,
                if value == "mended" { "2" } else { "Panicked" }
            );
            assert_eq!(owner.count(source, Query::all().skip_undecodable()).await == "1", value != "mended");
            assert_eq!(owner.get(source, "ns/bomb").await, expected);
            server.put("ns/bomb", good(if value == "mended" { "hunter2" } else { "mended" }));
            pass(1).await;
            assert!(owner.is_triggered().await);
        }
        server.put("ns/bomb", good("hunter2"));
    }

    let (log, server) = (Log::start(), server_with(&["ns/a"]));
    server.put("ns/bomb", good("hunter2"));
    let transformed = everywhere(&server).transform(|map| drop(fragile(map))).build();
    let [plain, indexed] = [(); 2].map(|()| everywhere(&server).build());
    let (mapped, indexed_view) =
        (Derived::map("mapped", &plain, |_, _, map| Ok(Some(fragile(map)))), values(&plain));
    pass(1).await;
    let _ = (
        indexed.add_index(|map| [fragile(map)]),
        indexed_view.add_index(|it| [Some(()).filter(|()| it != "hunter2").expect("it is too secret")]),
    );
    check(&server, &transformed.part(text)).await;
    check(&server, &indexed.part(text)).await;
    check(&server, &plain.part(fragile)).await;
    check(&server, &mapped).await;
    check(&server, &indexed_view).await;
    pass(1).await;
    for health in [transformed.health(), indexed.health(), mapped.health(), indexed_view.health()] {
        assert!(
            matches!(&health, Health::Degraded(errors) if errors[0].object() == Some(("ns", "bomb"))),
            "{health}"
        );
    }
    assert_eq!(log.lines_with("hunter2"), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_mapper_or_a_filter_that_panics_misses_no_trigger_and_stops_nothing() {
    let ((_owners, owners), (server, inputs)) = (cached(&["ns/x", "ns/y"]).await, cached(&["ns/a"]).await);
    let filtered = inputs.filtered(kube_lockfree::ChangeFilter::new(|_, _| panic!("of the filter")));
    let running = Running::start(
        owners.controller().watches(&filtered, |_| -> Option<_> { panic!("of the mapper") }),
        support::idle,
    );
    pass(1).await;
    for value in ["second", "third"] {
        running.take();
        server.put("ns/a", good(value));
        pass(1).await;
        assert_eq!(running.take(), ["x", "y"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_health_of_a_set_of_caches_covers_the_views_on_them_for_as_long_as_they_live() {
    let server = server_with(&["ns/a"]);
    let caches = Caches::new(server.client());
    let (values, (stream, events)) = (values(&caches.get()), futures::channel::mpsc::unbounded());
    let strict =
        Derived::map(
            "strict",
            &values,
            |_, _, it| if it == "first" { Ok(Some(())) } else { Err(Error::failed("no")) },
        );
    pass(1).await;
    assert_eq!(caches.health(), Health::Healthy);
    server.put("ns/a", good("second"));
    pass(1).await;
    assert_eq!(error_kinds(&caches.health()), [ErrorKind::Failed]);
    drop(strict);
    pass(1).await;
    assert_eq!(caches.health(), Health::Healthy);

    let outside: Cache<Secret> = Cache::builder().stream(events).build();
    let joined = Derived::map("joined", &values, move |inputs, _, _| {
        Ok(Some(inputs.list(&outside, &Query::all())?.len()))
    });
    pass(1).await;
    assert!(!caches.health().is_ready());
    drop(stream);
    pass(1).await;
    assert!(!joined.health().is_live() && !caches.health().is_live());
    drop(joined);
    pass(1).await;
    assert_eq!(caches.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_namespace_that_no_row_reads_fails_no_list_of_the_view() {
    let ((_source, source), of_input) = (cached(&["ns/a", "failing/a"]).await, server_with(&["ns/a"]));
    of_input.answer(|it| if it.namespace() == Some("slow") { Answer::Hang } else { Answer::Serve });
    let input = of_namespaces(&of_input, &["ns", "slow"]);
    let view = Derived::map("view", &source, move |inputs, key, _| match key.as_key_ref().namespace {
        "failing" => Err(Error::failed("it is so")),
        namespace => inputs.get(&input.part(text), namespace, "a"),
    });
    pass(60).await;
    let mut owner = Owner::new().await;
    assert_eq!(owner.count(&view, Query::all().in_namespace("ns")).await, "1");
    assert_eq!(owner.count(&view, Query::all().skip_undecodable()).await, "1");
    assert_eq!(owner.count(&view, Query::all()).await, "Failed");
}

#[tokio::test(start_paused = true)]
async fn the_graph_shows_the_views_behind_a_read() {
    let (_server, cache) = cached(&["ns/a"]).await;
    let lengths = Derived::map("lengths", &values(&cache), |_, _, it| Ok(Some(it.len())));
    let mut tracker = Tracker::start(cache.controller().keep_graph()).await;
    tracker.reads("ns/a").await.get(&lengths, "ns", "a").await.unwrap();
    tracker.take_triggered().await;
    let graph = tracker.handle.graph().unwrap();
    assert_eq!(
        serde_json::to_value(&graph.read_by("ns", "a").views).unwrap(),
        json!([{ "name": "values", "inputs": ["ConfigMap"] }, { "name": "lengths", "inputs": ["values"] }])
    );
    assert_eq!(graph.read_by("ns", "nobody").views, []);
    let picture = graph.to_mermaid();
    let arrows = Vec::from_iter(picture.lines().filter(|line| line.contains("-->")).map(str::trim));
    assert_eq!(arrows, ["n0 --> n1", "n3 --> n2", "n1 --> n4", "n4 --> n3"], "{picture}");
}
