//! One bad object harms only itself.

use crate::{support::drain, *};
use k8s_openapi::api::core::v1::Secret;
use kube::core::{ApiResource, DeserializeGuard, Expression, PartialObjectMeta};
use kube_lockfree::{Action, ChangeFilter, DynamicWatches, Index};

fn with_bad_metadata(field: &str, value: Value) -> Value {
    json!({ "metadata": { field: value } })
}

fn tier(tier: &str) -> Query<ConfigMap> {
    Query::all().matching(Expression::Equal("tier".into(), tier.into()))
}

#[tokio::test(start_paused = true)]
async fn the_others_are_served_wherever_the_trouble_lies_and_whenever_it_comes() {
    let deep = (0..200).fold(json!("hunter2"), |inner, _| json!([inner]));
    let troubles = [
        bad(),
        json!({ "data": { "value": ["hunter2"] } }),
        json!({ "binaryData": { "value": "hunter2!" } }),
        with_bad_metadata("labels", json!({ "tier": 7 })),
        with_bad_metadata("creationTimestamp", json!("hunter2")),
        with_bad_metadata("ownerReferences", json!("hunter2")),
        with_bad_metadata("managedFields", json!([{ "fieldsV1": deep }])),
    ];
    for (trouble, config) in
        troubles.iter().zip([Config::default(), Config::default().streaming_lists()].iter().cycle())
    {
        let server = server_with(&["ns/a"]);
        server.put("ns/early", trouble.clone());
        let cache = Cache::watch(Api::all(server.client()), config.clone());
        cache.ready().await.unwrap();
        server.put("ns/late", trouble.clone());
        server.put("ns/a", good("second"));
        pass(1).await;
        assert_eq!(names(cache.snapshot()), ["a"]);
        assert_eq!(value(&cache, "a").unwrap(), "second");

        let (health, stats) = (cache.health(), cache.stats());
        assert!(matches!(health, Health::Degraded(_)), "{health}");
        let named = Vec::from_iter(health.errors().iter().map(|error| error.object().unwrap()));
        assert_eq!(named, [("ns", "early"), ("ns", "late")]);
        assert!(health.to_string().contains("ns/early"));
        assert!(!format!("{health:?} {stats:?}").contains("hunter2"), "{health}");
        assert_eq!((cache.undecodable().len(), stats.undecodable, stats.relists), (2, 2, 0));

        server.put("ns/early", good("mended"));
        server.remove(&["ns/late"]);
        pass(1).await;
        assert_eq!(names(cache.snapshot()), ["a", "early"]);
        assert_eq!(cache.health(), Health::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn health_names_ten_bad_objects_and_the_list_has_all() {
    let (server, cache) = cached(&[]).await;
    (0..500).for_each(|number| drop(server.put(&format!("ns/{number}"), bad())));
    pass(1).await;
    assert_eq!(cache.health().errors().len(), 10);
    assert_eq!(cache.undecodable().len(), 500);
}

#[tokio::test(start_paused = true)]
async fn a_tracked_get_fails_and_runs_again_when_the_object_is_mended_or_deleted() {
    let (server, cache) = cached(&["ns/a", "ns/b"]).await;
    let readers = Readers::start(&cache, &[("x", Read::Get("ns", "a")), ("y", Read::Get("ns", "b"))]).await;
    assert_eq!(readers.after(1).await, ["x first", "y first"]);
    let steps = [
        (Some(bad()), "Undecodable"),
        (Some(good("mended")), "mended"),
        (Some(bad()), "Undecodable"),
        (None, "none"),
        (Some(bad()), "Undecodable"),
        (None, "none"),
    ];
    for (state, outcome) in steps {
        state.map_or_else(|| server.remove(&["ns/a"]), |state| drop(server.put("ns/a", state)));
        assert_eq!(readers.after(1).await, [format!("x {outcome}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tracked_list_fails_if_it_may_select_a_bad_object_unless_it_skips_them() {
    let (server, cache) = cached(&["other/b"]).await;
    server.put("ns/a", labelled(good(""), "tier", "web"));
    let by_name: Index<ConfigMap, String> = cache.add_index(|map| [map.name_any()]);
    let plans = [
        ("db", tier("db")),
        ("elsewhere", Query::all().in_namespace("other")),
        ("indexed", Query::all().indexed(&by_name, "b")),
        ("skipping", tier("web").skip_undecodable()),
        ("web", tier("web")),
    ];
    let readers = Readers::start(&cache, &plans.map(|(name, query)| (name, Read::List(query)))).await;
    assert_eq!(readers.after(1).await, ["db []", "elsewhere [b]", "indexed [b]", "skipping [a]", "web [a]"]);

    server.put("ns/a", labelled(bad(), "tier", "db"));
    assert_eq!(readers.after(1).await, ["db Undecodable", "indexed Undecodable", "skipping []", "web []"]);
    server.put("ns/a", with_bad_metadata("labels", json!(7)));
    assert_eq!(
        readers.after(1).await,
        ["db Undecodable", "elsewhere [b]", "indexed Undecodable", "skipping []", "web Undecodable"]
    );
    server.put("ns/a", labelled(good(""), "tier", "web"));
    assert_eq!(readers.after(1).await, ["db []", "elsewhere [b]", "indexed [b]", "skipping [a]", "web [a]"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_turns_bad_keeps_its_last_good_state_and_is_not_deleted() {
    let (server, cache) = cached(&["ns/a"]).await;
    let mut events = cache.subscribe();
    drain(&mut events);
    let written = server.put("ns/a", bad());
    pass(1).await;
    assert_eq!(value(&cache, "a").unwrap(), "first");
    assert_eq!(drain(&mut events), ["Undecodable"]);
    let written: ConfigMap = serde_json::from_value(json!({ "metadata": written["metadata"] })).unwrap();
    assert_eq!(
        cache.wait_for_write(&written, Duration::ZERO).await.unwrap_err().kind(),
        ErrorKind::Undecodable
    );

    cache.relist();
    pass(1).await;
    assert_eq!(drain(&mut events), NOTHING);
    server.put("ns/a", good("mended"));
    pass(1).await;
    assert_eq!(drain(&mut events), ["Updated(ns/a@7 -> ns/a@9)"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_object_that_took_the_name_of_a_good_one_does_not_keep_that_alive() {
    let (server, cache) = cached(&["ns/a"]).await;
    let mut events = cache.subscribe();
    drain(&mut events);
    server.each_watch(|watch| watch.hold(true));
    server.remove(&["ns/a"]);
    server.put("ns/a", bad());
    cache.relist();
    pass(1).await;
    assert_eq!(drain(&mut events), ["Deleted(ns/a@7)", "Undecodable"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_objects_own_reconcile_is_withheld_requeues_too_until_it_is_mended() {
    let server = server_with(&["ns/a"]);
    server.put("ns/born-bad", bad());
    let cache = everywhere(&server).build().filtered(ChangeFilter::new(|_, _| false));
    let reconciled: Arc<Mutex<Vec<String>>> = Arc::default();
    let reconcile = async |map: Arc<ConfigMap>, _: Reads, reconciled: Arc<Mutex<Vec<String>>>| {
        reconciled.lock().unwrap().push(map.name_any());
        io::Result::Ok(Action::requeue(Duration::from_secs(10)))
    };
    tokio::spawn(cache.controller().run(reconcile, Arc::clone(&reconciled)));
    let after = async |seconds: u64| {
        pass(seconds).await;
        mem::take(&mut *reconciled.lock().unwrap())
    };
    assert_eq!(after(15).await, ["a", "a"]);
    server.put("ns/a", bad());
    assert_eq!(after(60).await, NOTHING);
    server.put("ns/a", good("mended"));
    assert_eq!(after(1).await, ["a"]);
    server.put("ns/born-bad", good("mended"));
    assert_eq!(after(1).await, ["born-bad"]);
}

#[tokio::test(start_paused = true)]
async fn a_storeless_watch_reports_a_bad_object_as_an_error_and_its_news_once_it_is_mended() {
    let (server, resource) = (server_with(&["ns/a"]), ApiResource::erase::<ConfigMap>(&()));
    let spoil = |path: &str| drop(server.put(path, with_bad_metadata("labels", json!(7))));
    ["ns/deleted", "ns/kept", "ns/mended", "ns/vanished"].into_iter().for_each(spoil);
    let (watches, mut sightings) = DynamicWatches::<PartialObjectMeta>::new("test");
    let watch = watches.add(Api::all_with(server.client(), &resource), &resource, Config::default());
    let mut news = async || yielded_within(3, &mut sightings).await;
    assert_eq!(news().await, ["Added(ns/a)", "Undecodable", "Undecodable", "Undecodable", "Undecodable"]);
    assert!(matches!(watches.health(), Health::Degraded(_)));

    spoil("ns/a");
    server.put("ns/a", good("second"));
    server.put("ns/mended", good(""));
    server.remove(&["ns/deleted"]);
    assert_eq!(news().await, ["Undecodable", "Changed(ns/a)", "Added(ns/mended)", "Vanished(ns/deleted)"]);
    assert_eq!((watches.stats().undecodable, watches.stats().relists), (2, 0));

    server.each_watch(|watch| watch.fail(410));
    server.remove(&["ns/vanished"]);
    assert_eq!(news().await, ["Expired", "Vanished(ns/vanished)"]);
    assert_eq!(watches.undecodable()[0].object(), Some(("ns", "kept")));
    watches.remove(watch);
    assert_eq!(news().await, NOTHING);
    assert_eq!(watches.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_guard_still_gets_the_bad_object() {
    let server = server_with(&["ns/a"]);
    server.put("ns/bad", bad());
    let cache: Cache<DeserializeGuard<ConfigMap>> =
        Cache::watch(Api::all(server.client()), Config::default());
    cache.ready().await.unwrap();
    assert_eq!(["a", "bad"].map(|name| cache.get("ns", name).unwrap().0.is_ok()), [true, false]);
    assert_eq!(cache.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn no_secrets_data_reaches_any_log_from_a_bad_object_or_a_broken_answer() {
    const ENCODED: &str = "aHVudGVyMg==";
    let (log, server) = (Log::start(), Cluster::new());
    let secret = |data: &str| {
        let metadata = json!({ "annotations": { "copy": ENCODED } });
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": { "password": data } })
    };
    server.put("ns/good", secret(ENCODED));
    server.put("ns/listed", secret("hunter2!"));
    let cache: Cache<Secret> = Cache::watch(Api::all(server.client()), Config::default());
    pass(1).await;
    server.put("ns/watched", secret("hunter2!"));
    pass(1).await;
    assert_eq!(cache.undecodable().len(), 2);

    let whole = secret(ENCODED).to_string();
    let broken = [
        format!(r#"{{"items":[{whole},"#),
        format!(r#"{{"items":[{whole}],"metadata":"hunter2"}}"#),
        format!(r#"{{"type":"hunter2","object":{whole}}}"#),
        format!("{whole}\n"),
    ];
    for text in broken {
        server.each_watch(|watch| watch.send_text(format!("{text}\n")));
        server.answer(move |_| Answer::Text(text.clone()));
        cache.relist();
        pass(40).await;
        assert!(matches!(cache.health(), Health::Stale(_)));
        server.mend();
        pass(40).await;
    }
    assert_eq!(log.lines_with("ns/listed").len(), 1);
    assert_ne!(log.lines_with("kube_client").len(), 0, "kube's own lines are captured");
    assert_eq!([ENCODED, "hunter2"].map(|data| log.lines_with(data)), [NOTHING; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_brings_another_field_at_the_same_version_is_a_change_and_no_other_is() {
    let (server, cache) = cached(&["ns/defaulted", "ns/listed"]).await;
    server.put("ns/watched", good(""));
    pass(1).await;
    let mut events = cache.filtered(ChangeFilter::labels()).subscribe();
    drain(&mut events);
    server.alter::<ConfigMap>("ns", "defaulted", |map| map["immutable"] = false.into());
    cache.relist();
    pass(1).await;
    assert_eq!(server.requests_to(Purpose::List).len(), 2);
    assert_eq!(drain(&mut events), ["Updated(ns/defaulted@7 -> ns/defaulted@7)"]);
    assert_eq!(cache.get("ns", "defaulted").unwrap().immutable, Some(false));
}
