//! Where client-go and the API server decide how a watch must behave.

use crate::*;
use kube::Client;

fn streaming(server: &Cluster) -> Cache<ConfigMap> {
    Cache::watch(Api::all(server.client()), Config::default().streaming_lists())
}

#[tokio::test(start_paused = true)]
async fn behind_a_proxy_that_holds_headers_back_a_quiet_cache_is_healthy_and_current() {
    for config in [Config::default(), Config::default().timeout(1), Config::default().streaming_lists()] {
        let (server, is_quick) = (server_with(&["ns/a"]), config.timeout.is_some());
        server.answer(|_| Answer::Buffered);
        let cache = Cache::watch(Api::all(server.client()), config);
        pass(1).await;
        for (round, quiet) in [600, 1, 6, 31, 200].into_iter().enumerate() {
            throughout(quiet, "healthy", || is_healthy(&cache)).await;
            server.put("ns/a", good(&round.to_string()));
            within_seconds(1, "current", || value(&cache, "a") == Some(round.to_string())).await;
        }
        assert_eq!((cache.stats().relists, cache.stats().errors), (0, 0));
        assert!(
            is_quick || server.requests_to(Purpose::Watch).len() < 40,
            "{}",
            server.requests_to(Purpose::Watch).len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn behind_such_a_proxy_watches_that_hang_or_are_throttled_are_found_within_a_minute() {
    for (answer, idle) in [Answer::Hang, Answer::Status(429)].into_iter().cycle().zip((1..70).step_by(3)) {
        let server = server_with(&["ns/a"]);
        server.answer(|_| Answer::Buffered);
        let cache = everywhere(&server).build();
        pass(idle).await;
        server.answer_each(Purpose::Watch, answer.clone());
        server.each_watch(if let Answer::Hang = answer { Connection::go_silent } else { Connection::close });
        within_seconds(60, "stale", || matches!(cache.health(), Health::Stale(_))).await;
        throughout(120, "not healthy", || !is_healthy(&cache)).await;
        server.answer(|_| Answer::Buffered);
        within_seconds(80, "healthy", || is_healthy(&cache)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_relist_takes_a_cache_back_to_the_state_of_a_lagging_server() {
    let unpaged_any = Config { page_size: None, ..Config::default().any_semantic() };
    for config in [Config::default().streaming_lists(), unpaged_any] {
        let server = server_with(&["ns/a", "ns/gone"]);
        let (cache, earlier) = (Cache::watch(Api::all(server.client()), config), server.back_up());
        pass(1).await;
        server.put("ns/a", good("second"));
        server.remove(&["ns/gone"]);
        pass(1).await;
        server.answer(move |it| {
            if it.parameter("resourceVersion") == "0" { Answer::From(earlier.clone()) } else { Answer::Serve }
        });
        cache.relist();
        let is_current = || value(&cache, "a").unwrap() == "second" && names(cache.snapshot()) == ["a"];
        throughout(10, "current", is_current).await;
        assert_eq!(cache.stats().relists, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_streaming_list_is_a_consistent_one() {
    let server = server_with(&[]);
    streaming(&server).ready().await.unwrap();
    let request = &server.requests_to(Purpose::Watch)[0];
    assert_eq!(
        ["resourceVersion", "resourceVersionMatch"].map(|it| request.parameter(it)),
        ["", "NotOlderThan"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_event_is_followed_by_a_list_unless_it_is_a_429() {
    for (code, lists) in [(500, 2), (504, 2), (429, 1)] {
        let (server, cache) = cached(&["ns/a"]).await;
        let version = server.requests_to(Purpose::Watch)[0].parameter("resourceVersion").to_owned();
        let event = json!({ "type": "ERROR", "object": { "code": code } }).to_string() + "\n";
        server.answer(move |it| match Purpose::of(it) {
            Purpose::Watch if code != 429 && it.parameter("resourceVersion") == version => {
                Answer::Text(event.clone())
            }
            _ => Answer::Serve,
        });
        server.each_watch(|watch| watch.fail(code));
        server.put("ns/a", good("second"));
        within_seconds(5, "current", || value(&cache, "a").unwrap() == "second" && is_healthy(&cache)).await;
        assert_eq!(server.requests_to(Purpose::List).len(), lists);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_outlasts_compaction_ends_without_pages() {
    let server = server_with(&["ns/a", "ns/b", "ns/c"]);
    server.answer(|it| if it.parameter("continue").is_empty() { Answer::Serve } else { Answer::Status(410) });
    let cache: Cache<ConfigMap> = Cache::watch(Api::all(server.client()), Config::default().page_size(2));
    pass(5).await;
    assert_eq!((cache.snapshot().len(), cache.health()), (3, Health::Healthy));
    server.mend();
    cache.relist();
    pass(5).await;
    let limits =
        Vec::from_iter(server.requests_to(Purpose::List).iter().map(|it| it.parameter("limit").to_owned()));
    assert_eq!(limits, ["2", "2", "", "2", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_takes_as_long_as_the_server_allows_arrives() {
    let server = server_with(&["ns/a"]);
    server.answer_each(Purpose::List, Answer::Serve.after(Duration::from_secs(59)));
    let cache = everywhere(&server).build();
    for lists in [1, 2] {
        pass(62).await;
        assert_eq!((server.requests_to(Purpose::List).len(), cache.health()), (lists, Health::Healthy));
        assert_eq!(cache.stats().relists, lists as u64 - 1);
        cache.relist();
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_is_reported_as_that_and_silence_as_silence() {
    for (verb, seconds) in [(Purpose::Watch, 11), (Purpose::List, 51)] {
        for (answer, has_retries, words) in [
            (Answer::Status(429), true, "put the request off"),
            (Answer::RetryAfter(429, 8), false, "put the request off"),
            (Answer::Hang, true, "was silent"),
        ] {
            let server = server_with(&["ns/a"]);
            server.answer_each(verb, answer);
            let client = if has_retries { server.client() } else { Client::new(server.clone(), "default") };
            let cache: Cache<ConfigMap> = Cache::watch(Api::all(client), Config::default());
            pass(seconds).await;
            assert!(cache.health().to_string().contains(words), "{verb:?}: {}", cache.health());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_kubes_retries_off_a_page_is_asked_for_again_when_the_server_says() {
    let (server, mut refusals) = (server_with(&["ns/a", "ns/b"]), 0..2);
    server.answer(move |it| {
        let is_refused = !it.parameter("continue").is_empty() && refusals.next().is_some();
        if is_refused { Answer::RetryAfter(429, 20) } else { Answer::Serve }
    });
    let start = Instant::now();
    let cache: Cache<ConfigMap> =
        Cache::watch(Api::all(Client::new(server.clone(), "default")), Config::default().page_size(1));
    cache.ready().await.unwrap();
    let times =
        Vec::from_iter(server.requests_to(Purpose::List).iter().map(|it| (it.at() - start).as_secs()));
    assert_eq!((times, cache.stats().errors), (vec![0, 0, 20, 40], 0));
}

#[tokio::test(start_paused = true)]
async fn with_kubes_retries_off_a_watch_is_asked_for_again_when_the_server_says() {
    let (server, start) = (server_with(&["ns/a"]), Instant::now());
    server.answer_each(Purpose::Watch, Answer::RetryAfter(429, 100));
    let _cache: Cache<ConfigMap> =
        Cache::watch(Api::all(Client::new(server.clone(), "default")), Config::default());
    pass(250).await;
    let times =
        Vec::from_iter(server.requests_to(Purpose::Watch).iter().map(|it| (it.at() - start).as_secs()));
    assert_eq!(times, [0, 100, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_check_for_a_restore_that_keeps_failing_is_reported_and_made_up_for_by_a_list() {
    for answer in [Answer::Hang, Answer::Status(403), Answer::Status(429)] {
        let (log, (server, cache)) = (Log::start(), cached(&["ns/a"]).await);
        server.answer_each(Purpose::Probe, answer);
        throughout(40, "healthy", || is_healthy(&cache)).await;
        pass(50).await;
        let says_so =
            || cache.health().to_string().starts_with("degraded; ConfigMap: the check for a restore keeps");
        throughout(300, "degraded", says_so).await;
        assert_eq!(log.lines_with("the check for a restore keeps failing").len(), 1);
        server.mend();
        pass(25).await;
        assert_eq!((cache.health(), cache.stats().relists), (Health::Healthy, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_error_of_that_check_goes_with_the_last_watch() {
    let (server, cache) = (server_with(&["ns/a"]), Cache::builder().build());
    server.answer_each(Purpose::Probe, Answer::Status(403));
    let watch = cache.add_watch(within(&server, "ns"), Config::default());
    within_seconds(60, "degraded", || error_kinds(&cache.health()) == [ErrorKind::Forbidden]).await;
    cache.remove_watch(watch);
    within_seconds(1, "healthy", || is_healthy(&cache)).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_with_no_metadata_form_and_no_exact_lists_is_checked_for_a_restore_too() {
    let server = server_with(&["ns/a"]);
    server.answer(|it| match Purpose::of(it) {
        Purpose::Probe if !it.accept().split(',').any(|form| form == "application/json") => {
            Answer::Status(406)
        }
        Purpose::ExactProbe => Answer::Status(400),
        _ => Answer::Serve,
    });
    let (cache, backup) = (everywhere(&server).build(), server.back_up());
    server.put("ns/a", good("lost"));
    pass(2).await;
    server.restore(&backup);
    within_seconds(5, "restored", || value(&cache, "a").unwrap() == "first").await;
}

#[tokio::test(start_paused = true)]
async fn a_restore_under_a_running_api_server_shows_although_its_watch_cache_hides_it() {
    let (server, cache) = cached(&["ns/a"]).await;
    let backup = server.back_up();
    server.put("ns/a", good("lost"));
    pass(1).await;
    let watch_cache = server.back_up();
    server.answer(move |it| {
        if Purpose::of(it) == Purpose::ExactProbe { Answer::Serve } else { Answer::From(watch_cache.clone()) }
    });
    server.restore(&backup);
    let says_so = || cache.health().to_string().contains("its storage may be behind the API server");
    within_seconds(90, "it is reported", says_so).await;
    throughout(300, "it is reported", says_so).await;

    server.mend();
    within_seconds(30, "restored", || value(&cache, "a").unwrap() == "first" && is_healthy(&cache)).await;
}

/// With etcd 3.4, lists go to the storage, and only watches to the watch cache.
#[tokio::test(start_paused = true)]
async fn a_running_api_server_that_replays_what_a_restore_has_undone_is_never_healthy_for_long() {
    for (config, list_seconds) in
        [(Config::default(), 0), (Config::default(), 40), (Config::default().streaming_lists(), 0)]
    {
        let server = server_with(&["ns/a"]);
        let (cache, backup) = (Cache::watch(Api::all(server.client()), config), server.back_up());
        server.put("ns/a", good("lost"));
        pass(1).await;
        let watch_cache = server.back_up();
        server.answer(move |it| match Purpose::of(it) {
            Purpose::Watch => Answer::From(watch_cache.clone()),
            Purpose::List => Answer::Serve.after(Duration::from_secs(list_seconds)),
            _ => Answer::Serve,
        });
        server.restore(&backup);
        pass(60 + list_seconds).await;
        assert!(cache.health().to_string().contains("its storage may be behind the API server"));
        throughout(300, "not healthy", || !is_healthy(&cache)).await;

        server.mend();
        server.each_watch(Connection::reset);
        within_seconds(120, "restored", || value(&cache, "a").unwrap() == "first" && is_healthy(&cache))
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_has_no_versions_is_rejected_and_seldom_asked_for() {
    let server = Cluster::new();
    let list = json!({ "metadata": {}, "items": [{ "metadata": { "namespace": "ns", "name": "a" } }] });
    server.answer(move |it| {
        if Purpose::of(it) == Purpose::List { Answer::Text(list.to_string()) } else { Answer::Status(405) }
    });
    let cache = everywhere(&server).build();
    let readers = Readers::start(&cache, &[("reader", Read::Get("ns", "a"))]).await;
    assert_eq!(readers.after(1).await, ["reader Rejected"]);
    pass(590).await;
    assert_eq!(
        (error_kinds(&cache.health()), server.requests_to(Purpose::List).len()),
        (vec![ErrorKind::Rejected], 2)
    );
    server.mend();
    cache.relist();
    assert_eq!(readers.after(1).await, ["reader none"]);
}
