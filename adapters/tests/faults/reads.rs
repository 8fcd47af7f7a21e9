//! A tracked read never guesses.

use crate::{support::idle, *};

/// A cache of the namespaces `ns` and `other`, with a reader of each and one of both.
async fn two_namespaces(builder: CacheBuilder<ConfigMap>) -> (Cluster, Cache<ConfigMap>, Readers) {
    let server = server_with(&["ns/a", "other/b"]);
    let watch =
        |builder: CacheBuilder<_>, namespace| builder.watch(within(&server, namespace), Config::default());
    let cache = ["ns", "other"].into_iter().fold(builder, watch).build();
    let plans =
        [("all", Read::List(Query::all())), ("x", Read::Get("ns", "a")), ("y", Read::Get("other", "b"))];
    let readers = Readers::start(&cache, &plans).await;
    assert_eq!(readers.after(2).await, ["all [a b]", "x first", "y first"]);
    (server, cache, readers)
}

#[tokio::test(start_paused = true)]
async fn a_read_in_a_namespace_that_no_watch_covers_fails_and_runs_again_as_watches_come_and_go() {
    let (server, cache) = (server_with(&["ns/a"]), Cache::builder().build());
    let plans = [
        ("all", Read::List(Query::all())),
        ("get", Read::Get("empty", "a")),
        ("list", Read::List(Query::all().in_namespace("empty"))),
    ];
    let readers = Readers::start(&cache, &plans).await;
    assert_eq!(readers.after(1).await, ["all Unwatched", "get Unwatched", "list Unwatched"]);
    cache.add_watch(within(&server, "ns"), Config::default());
    assert_eq!(readers.after(1).await, ["all [a]"]);

    let by_field = Config::default().fields("metadata.namespace=empty");
    for (api, config) in [
        (within(&server, "empty"), Config::default()),
        (Api::all(server.client()), by_field),
        (Api::all(server.client()), Config::default()),
    ] {
        let watch = cache.add_watch(api, config);
        assert_eq!(readers.after(1).await, ["get none", "list []"]);
        cache.remove_watch(watch);
        assert!(readers.after(1).await.ends_with(&["get Unwatched".into(), "list Unwatched".into()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_selector_that_leaves_a_namespace_out_does_not_cover_it() {
    for selector in ["metadata.namespace=ns", "metadata.namespace!=other"] {
        let server = server_with(&["ns/a", "other/a"]);
        let cache = Cache::watch(Api::all(server.client()), Config::default().fields(selector));
        let readers =
            Readers::start(&cache, &[("x", Read::Get("ns", "a")), ("y", Read::Get("other", "a"))]).await;
        assert_eq!(readers.after(1).await, ["x first", "y Unwatched"]);
    }
}

#[tokio::test(start_paused = true)]
async fn watches_of_other_namespaces_come_and_go_without_a_reconcile() {
    let (server, cache, readers) = two_namespaces(Cache::builder()).await;
    for namespace in ["one", "two"] {
        let watch = cache.add_watch(within(&server, namespace), Config::default());
        pass(1).await;
        cache.remove_watch(watch);
    }
    assert_eq!(readers.after(1).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_lasts_15_seconds_fails_the_reads_of_its_namespace_until_it_ends() {
    for (code, kind) in [(403, "Forbidden"), (404, "NotFound"), (422, "Rejected")] {
        let (server, cache, readers) = two_namespaces(Cache::builder()).await;
        refuse(&server, "ns", code);
        assert_eq!(readers.after(14).await, NOTHING);
        assert_eq!(readers.after(2).await, [format!("all {kind}"), format!("x {kind}")]);
        assert_eq!(value(&cache, "a").unwrap(), "first");

        server.answer(|it| if it.namespace() == Some("ns") { Answer::Unreachable } else { Answer::Serve });
        assert_eq!(readers.after(120).await, NOTHING);
        server.mend();
        assert_eq!(readers.after(120).await, ["all [a b]", "x first"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_a_cluster_wide_watch_fails_every_read() {
    let (server, cache) = cached(&["ns/a"]).await;
    let readers =
        Readers::start(&cache, &[("all", Read::List(Query::all())), ("x", Read::Get("empty", "a"))]).await;
    assert_eq!(readers.after(1).await, ["all [a]", "x none"]);
    server.answer_each(Purpose::Watch, Answer::Status(403));
    server.each_watch(Connection::close);
    assert_eq!(readers.after(16).await, ["all Forbidden", "x Forbidden"]);
    server.mend();
    assert_eq!(readers.after(20).await, ["all [a]", "x none"]);
}

#[tokio::test(start_paused = true)]
async fn neither_an_outage_nor_the_brief_refusals_of_a_restarting_server_fail_a_read() {
    let (server, cache, readers) = two_namespaces(Cache::builder()).await;
    let mut tracker = Tracker::start(cache.controller()).await;
    for outage in [1, 10, 100, 107, 113, 600] {
        server.answer(|_| Answer::Unreachable);
        server.each_watch(Connection::reset);
        pass(outage).await;
        let reads = tracker.reads("ns/a").await;
        assert_eq!(Read::Get("ns", "a").make(&reads, &cache).await, "first");
        server.answer(|_| Answer::Status(403));
        pass(12).await;
        server.mend();
        assert_eq!(readers.after(20).await, NOTHING);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_was_refused_from_the_start_stays_refused_through_an_outage() {
    let (server, cache, _readers) = two_namespaces(Cache::builder()).await;
    refuse(&server, "forbidden", 403);
    cache.add_watch(within(&server, "forbidden"), Config::default());
    pass(5).await;
    server.answer(|_| Answer::Unreachable);
    pass(100).await;
    let mut tracker = Tracker::start(cache.controller()).await;
    let reads = tracker.reads("ns/a").await;
    assert_eq!(Read::List(Query::all()).make(&reads, &cache).await, "Forbidden");
    assert_eq!(Read::List(Query::all().skip_unavailable()).make(&reads, &cache).await, "[a b]");
}

#[tokio::test(start_paused = true)]
async fn an_outage_past_the_staleness_limit_fails_reads_until_it_ends() {
    let (server, _cache, readers) =
        two_namespaces(Cache::builder().staleness_limit(Duration::from_secs(60))).await;
    assert_eq!(readers.after(100).await, NOTHING);
    refuse(&server, "ns", 500);
    assert_eq!(readers.after(59).await, NOTHING);
    assert_eq!(readers.after(2).await, ["all Stale", "x Stale"]);
    server.mend();
    assert_eq!(readers.after(20).await, ["all [a b]", "x first"]);
}

#[tokio::test(start_paused = true)]
async fn a_read_fails_within_a_minute_if_the_first_list_makes_no_progress_and_runs_again_once_it_is_done() {
    let faults: [fn(&Request) -> Answer; 4] = [
        |_| Answer::Hang,
        |_| Answer::Unreachable,
        |_| Answer::Status(429),
        |request| if request.parameter("continue").is_empty() { Answer::Serve } else { Answer::Status(500) },
    ];
    for fault in faults {
        let server = server_with(&["ns/a", "ns/b"]);
        server.answer(fault);
        let cache = Cache::watch(Api::all(server.client()), Config::default().page_size(1));
        let readers = Readers::start(&cache, &[("x", Read::Get("ns", "a"))]).await;
        assert_eq!(readers.after(30).await, NOTHING);
        assert_eq!(readers.after(29).await, ["x Unavailable"]);
        server.mend();
        assert_eq!(readers.after(60).await, ["x first"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_of_a_silent_stream_does_not_block_graceful_shutdown() {
    let (_server, owners) = cached(&["ns/a"]).await;
    let silent = Cache::builder().stream(futures::stream::pending()).build();
    let mut running = Running::start(owners.controller().graceful_shutdown_on(pass(5)), move |_, reads| {
        let silent = silent.clone();
        async move { anyhow::bail!(Read::Get("ns", "a").make(&reads, &silent).await) }.boxed()
    });
    tokio::time::timeout(Duration::from_secs(60), &mut running.task).await.unwrap().unwrap().unwrap();
    assert_eq!(running.take(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_is_held_back_says_every_30_seconds_for_what_and_why() {
    let (log, (_server, owners), refusing) = (Log::start(), cached(&["ns/a"]).await, Cluster::new());
    refusing.answer(|_| Answer::Status(403));
    let inputs = everywhere(&refusing).name("inputs").build();
    let running = Running::start(owners.controller().owns(&inputs), idle);
    pass(100).await;
    let lines = log.lines_with("held back");
    assert_eq!(lines.len(), 3);
    assert!(lines[0].contains("waits_for=inputs"), "{}", lines[0]);
    assert!(lines[0].contains("403"), "{}", lines[0]);

    refusing.mend();
    pass(200).await;
    assert_eq!(running.take(), ["a"]);
    assert_eq!(log.lines_with("held back").len(), 3);
}
