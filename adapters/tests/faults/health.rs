//! Health rests on evidence, and raises no false alarm.

use crate::*;

#[tokio::test(start_paused = true)]
async fn an_idle_watch_without_bookmarks_stays_healthy_and_is_never_relisted() {
    for rewind_check in [Some(Duration::from_secs(30)), Some(Duration::MAX), None] {
        for config in [Config::default(), Config::default().timeout(1), Config::default().streaming_lists()] {
            let server = server_with(&["ns/a", "ns/gone"]);
            let cache = Cache::builder()
                .rewind_check_every(rewind_check)
                .watch(within(&server, "ns"), config)
                .build();
            pass(2).await;
            server.remove(&["ns/gone"]);
            throughout(400, "healthy", || is_healthy(&cache)).await;
            let stats = cache.stats();
            assert_eq!((stats.relists, stats.errors, stats.stale_since), (0, 0, None));
            assert_eq!(server.requests_to(Purpose::Probe).is_empty(), rewind_check.is_none());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_server_is_noticed_within_a_minute_whenever_it_freezes_and_so_is_its_thaw() {
    for (idle, frozen) in (0..130).step_by(7).zip((0..).step_by(11)) {
        let (server, cache) = cached(&["ns/a"]).await;
        pass(idle).await;
        server.answer(|_| Answer::Hang);
        server.each_watch(Connection::go_silent);
        within_seconds(60, "stale", || matches!(cache.health(), Health::Stale(_))).await;
        server.put("ns/a", good("second"));
        throughout(frozen, "not healthy", || !is_healthy(&cache)).await;

        server.mend();
        within_seconds(60, "current", || is_healthy(&cache) && value(&cache, "a").unwrap() == "second").await;
    }
}

#[tokio::test(start_paused = true)]
async fn without_rewind_checks_a_frozen_server_is_noticed_within_150_seconds() {
    let server = server_with(&[]);
    let cache = everywhere(&server).rewind_check_every(None).build();
    pass(1).await;
    server.answer(|_| Answer::Hang);
    server.each_watch(Connection::go_silent);
    within_seconds(149, "not healthy", || !is_healthy(&cache)).await;
    assert_eq!([Purpose::List, Purpose::Probe].map(|verb| server.requests_to(verb).len()), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn stats_say_since_when_a_cache_has_not_been_known_to_be_current() {
    let seconds_stale =
        |cache: &Cache<ConfigMap>| Some(cache.stats().stale_since?.elapsed().unwrap().as_secs());
    let server = server_with(&[]);
    let cache = everywhere(&server).build();
    assert_eq!(seconds_stale(&cache), Some(0), "it has yet to list");
    pass(2).await;
    assert_eq!(seconds_stale(&cache), None);

    server.answer(|_| Answer::Hang);
    server.each_watch(Connection::go_silent);
    pass(60).await;
    // The wall clock stands still here, so this is the time from the last byte to the alarm.
    assert!((50..55).contains(&seconds_stale(&cache).unwrap()));
    let since = cache.stats().stale_since;
    pass(200).await;
    assert_eq!(cache.stats().stale_since, since);
    server.mend();
    within_seconds(60, "current", || seconds_stale(&cache).is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_reopens_only_to_be_told_410_was_not_current_meanwhile() {
    let (server, cache) = cached(&[]).await;
    server.each_watch(Connection::go_silent);
    server.compact();
    server.answer_each(Purpose::List, Answer::Hang);
    pass(130).await;
    assert!(cache.stats().stale_since.unwrap().elapsed().unwrap() > Duration::from_secs(100));
}

#[tokio::test(start_paused = true)]
async fn watches_that_kube_retries_out_of_sight_are_never_healthy() {
    for (code, relist_period) in [(429, 3600), (503, 3600), (504, 3600), (429, 3)] {
        let server = server_with(&["ns/a"]);
        server.answer_each(Purpose::Watch, Answer::Status(code));
        let cache = everywhere(&server).relist_every(Duration::from_secs(relist_period)).build();
        pass(11).await;
        throughout(600, "stale", || matches!(cache.health(), Health::Stale(_))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_slowly_refused_fails_until_one_opens_though_lists_work() {
    for (code, kind) in [(403, ErrorKind::Forbidden), (404, ErrorKind::NotFound)] {
        let server = server_with(&["ns/a"]);
        server.answer_each(Purpose::Watch, Answer::Status(code).after(Duration::from_secs(5)));
        let cache = everywhere(&server).build();
        pass(6).await;
        throughout(300, "refused", || error_kinds(&cache.health()) == [kind]).await;
        server.mend();
        within_seconds(25, "healthy", || is_healthy(&cache)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ends_each_watch_at_once_is_asked_seldom_and_named() {
    let bookmark =
        r#"{"type":"BOOKMARK","object":{"kind":"B","apiVersion":"v1","metadata":{"resourceVersion":"9"}}}"#;
    let gone = r#"{"type":"ERROR","object":{"code":410,"message":"too old"}}"#;
    let endings = [("", "at once"), (bookmark, "at once"), (gone, "too old"), ("<html>", "not deserialize")];
    for (body, reason) in endings {
        let server = server_with(&["ns/a"]);
        server.answer_each(Purpose::Watch, Answer::Text(format!("{body}\n")));
        let cache = everywhere(&server).build();
        pass(2).await;
        throughout(58, reason, || cache.health().to_string().contains(reason)).await;
        let requests: usize = [Purpose::List, Purpose::Watch, Purpose::Probe]
            .map(|verb| server.requests_to(verb).len())
            .iter()
            .sum();
        assert!(requests <= 30, "{requests} requests for {body:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_end_soon_after_they_open_are_spaced_out() {
    for end in [Connection::close, Connection::reset] {
        let (server, _cache) = cached(&[]).await;
        for _ in 0..600 {
            sleep(Duration::from_millis(100)).await;
            server.each_watch(|watch| {
                if watch.request().at().elapsed() > Duration::from_millis(550) {
                    end(watch);
                }
            });
        }
        assert!(server.requests_to(Purpose::Watch).len() + server.requests_to(Purpose::Probe).len() <= 60);
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_cuts_idle_connections_raises_no_alarm() {
    let (server, cache) = cached(&["ns/a"]).await;
    for _ in 0..5 {
        server.each_watch(Connection::reset);
        throughout(60, "healthy", || is_healthy(&cache)).await;
    }
    assert_eq!(server.requests_to(Purpose::Watch).len(), 6);
}

#[tokio::test(start_paused = true)]
async fn every_request_keeps_the_watchs_selectors() {
    let server = Cluster::new();
    server.answer(|request| {
        let is_allowed = request.parameter("fieldSelector").split(',').any(|it| it == "metadata.name!=other")
            && request.parameter("labelSelector") == "mine";
        if is_allowed { Answer::Serve } else { Answer::Status(403) }
    });
    let config = Config::default().fields("metadata.name!=other").labels("mine");
    let cache: Cache<ConfigMap> = Cache::watch(Api::all(server.client()), config);
    pass(2).await;
    server.each_watch(|watch| watch.fail(500));
    pass(2).await;
    assert_eq!(cache.health(), Health::Healthy);

    let outside = serde_json::from_value(server.put("ns/outside", good(""))).unwrap();
    cache.wait_for_write(&outside, Duration::from_secs(5)).await.unwrap();
    let probes = server.requests_to(Purpose::Probe);
    assert_eq!(probes.len(), 3);
    for probe in probes {
        assert!(probe.parameter("fieldSelector").contains("metadata.name!=other"));
        assert_eq!(probe.parameter("labelSelector"), "mine");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_shows_in_health_until_the_relist_and_changes_only_what_differs() {
    let (server, cache) = cached(&["ns/a", "ns/same"]).await;
    let backup = server.back_up();
    server.put("ns/a", good("lost"));
    pass(1).await;
    let same = cache.get("ns", "same").unwrap();
    server.answer_each(Purpose::List, Answer::Serve.after(Duration::from_secs(5)));
    server.restore(&backup);
    pass(3).await;
    assert_eq!(error_kinds(&cache.health()), [ErrorKind::Expired]);
    pass(6).await;
    assert_eq!(cache.health(), Health::Healthy);
    assert_eq!(value(&cache, "a").unwrap(), "first");
    assert!(Arc::ptr_eq(&same, &cache.get("ns", "same").unwrap()));
}
