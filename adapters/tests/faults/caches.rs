//! One set of caches for a process.

use crate::*;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::Event;
use kube_lockfree::{Caches, OnDemandCache};
use std::thread;

fn kind(name: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", name))
}

fn of_kind(name: &str) -> Value {
    json!({ "apiVersion": "example.com/v1", "kind": name })
}

#[tokio::test(start_paused = true)]
async fn threads_that_ask_at_once_get_one_cache_of_each_kind() {
    let server = Cluster::new();
    (0..20).for_each(|number| drop(server.put("ns/a", of_kind(&format!("Kind{number}")))));
    let caches = Caches::new(server.client());
    let ask =
        || (0..20).for_each(|number| _ = caches.get_with::<DynamicObject>(&kind(&format!("Kind{number}"))));
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(ask)));
    caches.ready().await.unwrap();
    assert_eq!(server.requests_to(Purpose::List).len(), 20);
    assert_eq!(names(caches.get_with::<DynamicObject>(&kind("Kind7")).snapshot()), ["a"]);
    drop(caches);
    pass(1).await;
    assert_eq!(server.watches(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_configured_kind_must_list_before_the_set_is_ready_and_cannot_be_configured_again() {
    let server = server_with(&["ns/a", "other/b"]);
    server.answer_each(Purpose::List, Answer::Serve.after(Duration::from_secs(5)));
    let caches = Caches::new(server.client());
    caches.configure(Cache::builder().watch(within(&server, "ns"), Config::default())).unwrap();
    caches.configure_on_demand(OnDemandCache::<ConfigMap>::builder().name("lazy")).unwrap();
    assert_eq!(caches.configure(everywhere(&server)).unwrap_err().kind(), ErrorKind::AlreadyInSet);
    assert_eq!(caches.health(), Health::Starting(vec![]));
    caches.ready().await.unwrap();
    assert_eq!((server.requests_to(Purpose::List).len(), caches.health()), (2, Health::Healthy));

    let (maps, lazy) = (caches.get::<ConfigMap>(), caches.on_demand::<ConfigMap>());
    assert_eq!(names(maps.snapshot()), ["a"]);
    assert_eq!((lazy.to_string(), lazy.stats().objects), ("lazy".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_made_in_each_reconcile_starts_no_loop_and_is_named_in_the_log() {
    let (log, server, (_owners, owners)) =
        (Log::start(), server_with(&["ns/a"]), cached(&["ns/owner"]).await);
    let client = server.client();
    let controller = Running::start(owners.controller(), move |_, reads| {
        let caches = Caches::new(client.clone());
        async move { Ok(reads.get(&caches.get::<ConfigMap>(), "ns", "a").await.map(drop)?) }.boxed()
    });
    pass(600).await;
    assert_eq!((controller.take(), server.requests_to(Purpose::List).len()), (vec!["owner".into()], 2));
    assert_eq!(log.lines_with("not in a reconcile").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_a_reconcile_makes_and_keeps_wakes_it_each_time_that_it_is_dropped() {
    let (log, server, (_owners, owners)) =
        (Log::start(), server_with(&["ns/a"]), cached(&["ns/owner"]).await);
    let kept: Arc<Mutex<Option<Cache<ConfigMap>>>> = Arc::default();
    let slot = Arc::clone(&kept);
    let controller = Running::start(owners.controller(), move |_, reads| {
        let cache = slot.lock().unwrap().get_or_insert_with(|| everywhere(&server).build()).clone();
        async move { Ok(reads.get(&cache, "ns", "a").await.map(drop)?) }.boxed()
    });
    for _ in 0..4 {
        pass(5).await;
        assert_eq!(controller.take(), ["owner"]);
        kept.lock().unwrap().take();
    }
    assert_eq!(log.lines_with("not in a reconcile"), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn the_health_of_a_set_is_that_of_its_worst_cache_with_every_error() {
    let caches = Caches::new(Cluster::new().client());
    let add = |name: &str, edit: fn(CacheBuilder<DynamicObject>) -> CacheBuilder<DynamicObject>| {
        let (server, kind) = (Cluster::new(), kind(name));
        server.put("ns/a", of_kind(name));
        let api = Api::all_with(server.client(), &kind);
        caches
            .configure(edit(Cache::builder_with(kind.clone()).name(name).watch(api, Config::default())))
            .unwrap();
        drop(caches.get_with::<DynamicObject>(&kind));
        server
    };
    let health = async || {
        pass(10).await;
        let health = caches.health();
        (
            health.to_string().split(';').next().unwrap().to_owned(),
            health.errors().len(),
            health.is_ready(),
            health.is_live(),
        )
    };
    let flaky = add("Flaky", |builder| builder);
    let (events, stream) = futures::channel::mpsc::unbounded();
    for event in [Event::Init, Event::InitDone] {
        events.unbounded_send(Ok(event)).unwrap();
    }
    caches.configure(Cache::<ConfigMap>::builder().stream(stream)).unwrap();
    let _fed_by_a_stream: Cache<ConfigMap> = caches.get();
    add("Optional", CacheBuilder::optional).answer(|_| Answer::Status(404));
    assert_eq!(health().await, ("healthy".into(), 0, true, true));
    assert_eq!(caches.health(), Health::Absent(vec!["Optional".into()]));
    flaky.put(
        "ns/bad",
        json!({ "apiVersion": "example.com/v1", "kind": "Flaky", "metadata": { "generation": "one" } }),
    );
    assert_eq!(health().await, ("degraded".into(), 1, true, true));
    flaky.answer(|_| Answer::Unreachable);
    flaky.each_watch(Connection::reset);
    assert_eq!(health().await, ("stale".into(), 2, false, true));
    add("Forbidden", |builder| builder).answer(|_| Answer::Status(403));
    assert_eq!(health().await, ("starting".into(), 3, false, true));
    drop(events);
    assert_eq!(health().await, ("stopped".into(), 1, false, false));
    assert_eq!(caches.ready().await.unwrap_err().kind(), ErrorKind::Stopped);
}
