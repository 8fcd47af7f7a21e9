//! One set of caches for a process.

use crate::*;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::Event;
use kube_lockfree::{Caches, OnDemandCache};
use std::thread;
use testbed::fake::{Answer, Connection, Verb};

fn kind(name: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", name))
}

#[tokio::test(start_paused = true)]
async fn threads_that_ask_at_once_get_one_cache_of_each_kind() {
    let server = server_with(&["ns/a"]);
    let caches = Caches::new(server.client());
    let ask =
        || (0..20).for_each(|number| _ = caches.get_with::<DynamicObject>(&kind(&format!("Kind{number}"))));
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(ask)));
    caches.ready().await.unwrap();
    assert_eq!(server.requests(Verb::List).len(), 20);
    assert_eq!(names(caches.get_with::<DynamicObject>(&kind("Kind7")).snapshot()), ["a"]);
    drop(caches);
    pass(1).await;
    assert_eq!(server.with_watches(|watches| watches.len()), 0);
}

#[tokio::test(start_paused = true)]
async fn a_configured_kind_starts_at_its_first_use_and_cannot_be_configured_again() {
    let server = server_with(&["ns/a", "other/b"]);
    let caches = Caches::new(server.client());
    caches.configure(Cache::builder().watch(within(&server, "ns"), Config::default())).unwrap();
    caches.configure_on_demand(OnDemandCache::<ConfigMap>::builder().name("lazy")).unwrap();
    assert_eq!(caches.configure(everywhere(&server)).unwrap_err().kind(), ErrorKind::AlreadyInSet);
    pass(1).await;
    assert_eq!((server.requests(Verb::List).len(), caches.health()), (0, Health::Healthy));

    let (maps, lazy) = (caches.get::<ConfigMap>(), caches.on_demand::<ConfigMap>());
    assert_eq!(caches.health(), Health::Starting(vec![]));
    caches.ready().await.unwrap();
    assert_eq!(names(maps.snapshot()), ["a"]);
    assert_eq!((lazy.to_string(), lazy.stats().objects), ("lazy".into(), 2));
}

#[tokio::test(start_paused = true)]
async fn the_health_of_a_set_is_that_of_its_worst_cache_with_every_error() {
    let caches = Caches::new(FakeServer::default().client());
    let add = |name: &str, edit: fn(CacheBuilder<DynamicObject>) -> CacheBuilder<DynamicObject>| {
        let (server, kind) = (FakeServer::default(), kind(name));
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
    flaky.put("ns/bad", json!({ "metadata": { "generation": "one" } }));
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
