//! Following the namespaces that have a label.

use crate::*;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, client::Body, core::Selector};

/// One server for the Namespaces, and one for the objects.
struct Servers {
    namespaces: Cluster,
    objects: Cluster,
}

impl Servers {
    /// Each of `one`, `two` and `three` has an object of the same name.
    fn with_tenants(tenants: &[&str]) -> Self {
        let objects = server_with(&["one/one", "two/two", "three/three"]);
        let cluster = Self { namespaces: Cluster::new(), objects };
        tenants.iter().for_each(|name| cluster.label(name, "yes"));
        cluster
    }

    fn label(&self, namespace: &str, tenant: &str) {
        self.namespaces
            .put(namespace, labelled(json!({ "apiVersion": "v1", "kind": "Namespace" }), "tenant", tenant));
    }

    fn follow(&self) -> Cache<ConfigMap> {
        let clients = [self.objects.client(), self.namespaces.client()];
        let route = move |request: http::Request<Body>| {
            let client = clients[usize::from(request.uri().path() == "/api/v1/namespaces")].clone();
            async move { client.send(request).await }
        };
        let client = Client::new(tower::service_fn(route), "default");
        Cache::builder()
            .watch_namespaces(client, Selector::from_iter([("tenant", "yes")]), Config::default())
            .build()
    }
}

/// A reader that has waited for a list runs once more if it reads before its controller has taken the updates in.
fn distinct(mut outcomes: Vec<String>) -> Vec<String> {
    outcomes.dedup();
    outcomes
}

async fn readers(cache: &Cache<ConfigMap>) -> Readers {
    let plans = [
        ("o/all", Read::List(Query::all())),
        ("o/one", Read::Get("one", "one")),
        ("o/two", Read::Get("two", "two")),
    ];
    Readers::start(cache, &plans).await
}

#[tokio::test(start_paused = true)]
async fn nothing_is_ready_or_read_before_the_namespaces_and_each_of_them_have_listed() {
    let cluster = Servers::with_tenants(&["one", "three"]);
    cluster.namespaces.answer_each(Purpose::List, Answer::Serve.after(Duration::from_secs(5)));
    cluster.objects.answer(|request| {
        Answer::Serve.after(Duration::from_secs(if request.namespace() == Some("three") { 5 } else { 0 }))
    });
    let cache = cluster.follow();
    let readers = readers(&cache).await;
    throughout(4, "it is starting", || cache.health() == Health::Starting(vec![])).await;
    assert_eq!(readers.after(0).await, NOTHING);
    throughout(5, "it is starting", || cache.health() == Health::Starting(vec![])).await;
    assert_eq!(distinct(readers.after(0).await), ["one first", "two Unwatched"]);
    cache.ready().await.unwrap();
    assert_eq!(names(cache.snapshot()), ["one", "three"]);
    assert_eq!(distinct(readers.after(1).await), ["all [one three]"]);
}

#[tokio::test(start_paused = true)]
async fn watches_come_and_go_with_the_label_also_across_a_disconnect() {
    let cluster = Servers::with_tenants(&[]);
    let cache = cluster.follow();
    let readers = readers(&cache).await;
    assert_eq!(readers.after(1).await, ["all []", "one Unwatched", "two Unwatched"]);
    assert_eq!(cache.health(), Health::Healthy);
    cluster.label("one", "yes");
    assert_eq!(readers.after(1).await, ["all [one]", "one first"]);
    cluster.label("one", "yes");
    assert_eq!(readers.after(1).await, NOTHING);
    cluster.label("one", "no");
    assert_eq!(readers.after(1).await, ["all []", "one Unwatched"]);
    cluster.label("one", "yes");
    cluster.label("three", "yes");
    pass(1).await;

    cluster.namespaces.each_watch(Connection::reset);
    cluster.namespaces.expire::<Namespace>([("", "one")]);
    cluster.label("two", "yes");
    cluster.namespaces.compact();
    pass(10).await;
    assert_eq!(names(cache.snapshot()), ["three", "two"]);
    assert_eq!(cluster.objects.watches(), 2);
    assert_eq!(
        cluster
            .objects
            .requests_to(Purpose::List)
            .iter()
            .filter(|it| it.namespace() == Some("three"))
            .count(),
        1
    );

    let lists = cluster.namespaces.requests_to(Purpose::List).len();
    cache.relist();
    pass(1).await;
    assert_eq!(cluster.namespaces.requests_to(Purpose::List).len(), lists + 1);
    drop((cache, readers));
    pass(1).await;
    assert_eq!([cluster.namespaces, cluster.objects].map(|it| it.watches()), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_watch_of_namespaces_shows_in_health_and_fails_the_reads_that_need_it() {
    let cluster = Servers::with_tenants(&["one"]);
    cluster.namespaces.answer(|_| Answer::Status(403));
    let cache = cluster.follow();
    let readers = readers(&cache).await;
    assert_eq!(readers.after(1).await, ["all Forbidden", "one Forbidden", "two Forbidden"]);
    let error = cache.ready_within(Duration::from_secs(1)).await.unwrap_err();
    assert!(error.origin().starts_with("Namespace"), "{error}");
    cluster.namespaces.mend();
    assert_eq!(distinct(readers.after(60).await), ["all [one]", "one first", "two Unwatched"]);

    cluster.namespaces.answer(|_| Answer::Status(403));
    cluster.namespaces.each_watch(Connection::reset);
    cluster.label("two", "yes");
    assert_eq!(readers.after(20).await, ["all Forbidden", "two Forbidden"]);
    assert!(matches!(cache.health(), Health::Degraded(_)), "{}", cache.health());
    cluster.namespaces.mend();
    pass(20).await;
    let outcomes = readers.after(0).await;
    assert!(outcomes.contains(&"all [one two]".into()), "{outcomes:?}");
    assert!(outcomes.contains(&"two first".into()), "{outcomes:?}");
    assert_eq!(cache.health(), Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_working_watch_of_namespaces_does_not_hide_that_all_the_others_fail() {
    let cluster = Servers::with_tenants(&["one", "two"]);
    cluster.objects.answer(|_| Answer::Status(403));
    let cache = cluster.follow();
    assert_eq!(readers(&cache).await.after(1).await, ["all Forbidden", "one Forbidden", "two Forbidden"]);
    assert!(matches!(cache.health(), Health::Starting(_)), "{}", cache.health());
    cluster.objects.mend();
    within_seconds(20, "it is healthy", || is_healthy(&cache)).await;
    cluster.objects.answer(|_| Answer::Unreachable);
    cluster.objects.each_watch(Connection::reset);
    within_seconds(20, "it is stale", || matches!(cache.health(), Health::Stale(_))).await;
}

#[tokio::test(start_paused = true)]
async fn a_name_that_would_change_the_url_is_skipped() {
    let cluster = Servers::with_tenants(&["one", "two?watch=1"]);
    let cache = cluster.follow();
    cache.ready().await.unwrap();
    assert_eq!(cluster.objects.requests_to(Purpose::List).len(), 1);
    assert_eq!(cache.stats().last_error.unwrap().kind(), ErrorKind::Unnamed);
}
