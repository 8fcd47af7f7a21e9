//! Lists that hang, crawl, or never end.

use crate::*;

fn streaming(server: &Cluster) -> Cache<ConfigMap> {
    Cache::watch(Api::all(server.client()), Config::default().streaming_lists())
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_hangs_is_reported_and_asked_for_again() {
    for hang in [Answer::Hang, Answer::Stall(r#"{"items":["#.into())] {
        let (server, cache) = cached(&["ns/a"]).await;
        server.answer_each(Purpose::List, hang);
        server.each_watch(|watch| watch.fail(410));
        server.put("ns/a", good("second"));
        pass(74).await;
        assert!(cache.health().to_string().contains("silent for 65s"), "{}", cache.health());
        assert_eq!(server.requests_to(Purpose::List).len(), 3);
        server.mend();
        within_seconds(70, "current", || is_healthy(&cache) && value(&cache, "a").unwrap() == "second").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_that_was_asked_for_and_hangs_is_reported_too() {
    let (server, cache) = cached(&["ns/a"]).await;
    server.answer_each(Purpose::List, Answer::Hang);
    cache.relist();
    within_seconds(60, "not healthy", || !is_healthy(&cache)).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_list_that_makes_progress_is_left_alone_and_waited_for() {
    for slow in [Answer::Serve.after(Duration::from_secs(45)), Answer::Trickle(Duration::from_secs(20))] {
        let server = server_with(&["ns/a", "ns/b", "ns/c"]);
        server.answer_each(Purpose::List, slow);
        let cache = Cache::watch(Api::all(server.client()), Config::default().page_size(1));
        let readers = Readers::start(&cache, &[("reader", Read::Get("ns", "c"))]).await;
        assert_eq!(readers.after(601).await, ["reader first"]);
        assert_eq!(server.requests_to(Purpose::List).len(), 3);
        assert_eq!(cache.stats().errors, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_streaming_list_that_makes_progress_is_left_alone() {
    let server = server_with(&[]);
    server.answer_each(Purpose::Watch, Answer::EndlessList);
    let _cache = streaming(&server);
    for number in 0..6 {
        pass(40).await;
        server.put(&format!("ns/{number}"), good(""));
    }
    assert_eq!([Purpose::Watch, Purpose::List].map(|verb| server.requests_to(verb).len()), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_never_ends_falls_back_to_a_paged_one() {
    let bookmark = json!({ "apiVersion": "v1", "kind": "B", "metadata": { "resourceVersion": "2" } });
    let meanwhile: [&dyn Fn(&Cluster); 4] = [
        &|_| (),
        &|server| server.each_watch(|watch| watch.send("BOOKMARK", &bookmark)),
        &|server| drop(server.put("ns/a", good("busy"))),
        &|server| server.each_watch(Connection::close),
    ];
    for act in meanwhile {
        let server = server_with(&["ns/a"]);
        server.answer_each(Purpose::Watch, Answer::EndlessList);
        let cache = streaming(&server);
        within_seconds(60, "ready", || {
            act(&server);
            cache.health().is_ready()
        })
        .await;
        assert_eq!(names(cache.snapshot()), ["a"]);
        assert_eq!(server.requests_to(Purpose::List).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_rejects_streaming_lists_fails_no_read() {
    let server = server_with(&["ns/a"]);
    server.answer(|request| if request.is_streaming_list() { Answer::Status(422) } else { Answer::Serve });
    let readers = Readers::start(&streaming(&server), &[("reader", Read::Get("ns", "a"))]).await;
    assert_eq!(readers.after(2).await, ["reader first"]);
}

#[tokio::test(start_paused = true)]
async fn rights_to_watch_alone_serve_a_streaming_list_after_an_outage() {
    let server = server_with(&["ns/a"]);
    server.answer(|_| Answer::Unreachable);
    let cache = streaming(&server);
    pass(10).await;
    server.answer(
        |request| if Purpose::of(request) == Purpose::Watch { Answer::Serve } else { Answer::Status(403) },
    );
    within_seconds(40, "healthy", || is_healthy(&cache)).await;
}

#[tokio::test(start_paused = true)]
async fn a_rejected_request_is_a_refusal() {
    for code in [400, 405, 422] {
        let server = server_with(&["ns/a"]);
        server.answer(
            move |it| if it.namespace() == Some("ns") { Answer::Serve } else { Answer::Status(code) },
        );
        let cache = Cache::watch(within(&server, "ns"), Config::default());
        cache.add_watch(within(&server, "rejected"), Config::default());
        let readers = Readers::start(&cache, &[("reader", Read::Get("rejected", "a"))]).await;
        assert_eq!(readers.after(1).await[0], "reader Rejected");
        assert!(matches!(cache.health(), Health::Degraded(_)));
        assert_eq!(cache.ready().now_or_never(), Some(Ok(())));
    }
}
