//! Kinds whose CRD may be missing.

use crate::{support::idle, *};
use kube_lockfree::{Error, OnDemandCache};

fn absent() -> Health {
    Health::Absent(vec!["ConfigMap".into()])
}

fn refuse(server: &Cluster, code: u16) {
    server.answer(move |_| Answer::Status(code));
    server.each_watch(Connection::reset);
}

#[tokio::test(start_paused = true)]
async fn an_absent_kind_is_ready_empty_and_quiet_until_it_is_installed() {
    for config in [Config::default(), Config::default().streaming_lists()] {
        let (log, server) = (Log::start(), server_with(&["ns/a"]));
        refuse(&server, 404);
        let cache: Cache<ConfigMap> =
            Cache::builder().optional().watch(Api::all(server.client()), config).build();
        cache.ready_within(Duration::from_millis(1)).await.unwrap();
        let readers =
            Readers::start(&cache, &[("o/get", Read::Get("ns", "a")), ("o/other", Read::Get("ns", "b"))])
                .await;
        assert_eq!(readers.after(1).await, ["get none", "other none"]);
        throughout(300, "it is absent", || cache.health() == absent()).await;
        assert_eq!(cache.health().to_string(), "healthy; not installed: ConfigMap");
        assert!(cache.health().is_ready());
        assert_eq!((cache.stats().errors, cache.stats().relists, cache.stats().stale_since), (0, 0, None));
        assert_eq!(log.lines_with("WARN kube_lockfree"), NOTHING);
        assert!(server.requests_to(Purpose::List).len() + server.requests_to(Purpose::Watch).len() < 50);
        assert_eq!(readers.after(1).await, NOTHING);

        server.mend();
        let mut outcomes = readers.after(16).await;
        outcomes.dedup();
        assert_eq!(outcomes, ["get first", "other none"]);
        assert_eq!(cache.health(), Health::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_was_seen_is_absent_after_15_seconds_of_404s_and_no_read_fails() {
    let server = server_with(&["ns/a"]);
    let cache = everywhere(&server).optional().build();
    let readers = Readers::start(&cache, &[("o/get", Read::Get("ns", "a"))]).await;
    assert_eq!(readers.after(2).await, ["get first"]);
    refuse(&server, 404);
    throughout(14, "the object stays", || cache.get("ns", "a").is_some()).await;
    assert_eq!(error_kinds(&cache.health()), [ErrorKind::NotFound]);
    server.mend();
    assert_eq!(readers.after(60).await, NOTHING);

    refuse(&server, 404);
    within_seconds(17, "it is absent", || cache.health() == absent()).await;
    assert_eq!(readers.after(60).await, ["get none"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_but_a_404_is_absence() {
    let server = server_with(&["ns/a"]);
    refuse(&server, 403);
    let cache = everywhere(&server).optional().build();
    throughout(60, "it is starting", || matches!(cache.health(), Health::Starting(_))).await;
    server.mend();
    within_seconds(17, "it has listed", || is_healthy(&cache)).await;

    // Earlier refusals of another kind do not count towards the 15 s.
    refuse(&server, 403);
    pass(60).await;
    refuse(&server, 404);
    within_seconds(17, "it meets a 404", || error_kinds(&cache.health()) == [ErrorKind::NotFound]).await;
    throughout(14, "the object stays", || cache.get("ns", "a").is_some()).await;
    within_seconds(2, "it is absent", || cache.health() == absent()).await;

    for answer in [Answer::Status(403), Answer::Hang, Answer::Unreachable] {
        server.answer(move |_| answer.clone());
        within_seconds(70, "it cannot tell", || matches!(cache.health(), Health::Stale(_))).await;
        refuse(&server, 404);
        within_seconds(70, "it is absent again", || cache.health() == absent()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_owns_it_runs_and_runs_again_when_it_comes_or_goes() {
    let ((_owner_server, owners), server) = (cached(&["ns/owner"]).await, Cluster::new());
    refuse(&server, 404);
    let children = everywhere(&server).optional().build();
    let controller = Running::start(owners.controller().owns(&children), idle);
    pass(100).await;
    assert_eq!(controller.take(), ["owner"]);
    server.mend();
    children.relist();
    sleep(Duration::from_millis(10)).await;
    assert_eq!(controller.take(), ["owner"]);
    pass(100).await;
    assert_eq!(controller.take(), NOTHING);
    refuse(&server, 404);
    pass(20).await;
    assert_eq!(controller.take(), ["owner"]);
}

#[tokio::test(start_paused = true)]
async fn asking_whether_it_is_absent_is_a_tracked_read_of_all_its_watches() -> Result<(), Error> {
    let (server, (_owner_server, owners)) = (Cluster::new(), cached(&["ns/a"]).await);
    let mut tracker = Tracker::start(owners.controller()).await;
    refuse(&server, 404);
    let builder = ["one", "two"].map(|it| within(&server, it)).into_iter();
    let cache = builder
        .fold(OnDemandCache::builder().optional(), |all, api| all.watch(api, Config::default()))
        .build();
    for (is_absent, cause) in [(true, "ConfigMap installed"), (false, "ConfigMap uninstalled")] {
        assert_eq!(tracker.reads("ns/a").await.is_absent(cache.metadata()).await?, is_absent);
        if is_absent {
            server.mend()
        } else {
            refuse(&server, 404)
        }
        pass(40).await;
        assert_eq!(tracker.take_causes().await["ns/a"].to_string(), cause);
    }
    Ok(())
}
