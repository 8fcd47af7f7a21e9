//! One bad namespace harms only itself.

use crate::*;
use kube_lockfree::OnDemandCache;

fn answer_in(server: &Cluster, namespace: &'static str, answer: Answer) {
    server.answer(move |it| if it.namespace() == Some(namespace) { answer.clone() } else { Answer::Serve });
}

#[tokio::test(start_paused = true)]
async fn a_cache_stays_ready_and_names_a_new_namespace_whose_list_is_slow_or_fails() {
    for answer in [
        Answer::Status(500),
        Answer::Hang,
        Answer::Serve.after(Duration::from_secs(700)),
        Answer::Status(403),
    ] {
        let server = server_with(&["ns/a", "new/b"]);
        let cache = Cache::watch(within(&server, "ns"), Config::default());
        cache.ready().await.unwrap();
        answer_in(&server, "new", answer);
        cache.add_watch(within(&server, "new"), Config::default());
        let latecomer = Running::start(cache.controller(), support::idle);
        pass(1).await;
        assert_eq!(latecomer.take(), ["a"]);
        let names_it = || match cache.health() {
            Health::Degraded(errors) => {
                errors.iter().map(|it| it.origin()).eq(["ConfigMap in namespace new"])
            }
            _ => false,
        };
        throughout(600, "degraded by that namespace alone", names_it).await;
        server.mend();
        within_seconds(90, "healthy", || is_healthy(&cache)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn ready_still_waits_for_a_watch_that_was_added_later() {
    let (server, cache) = (server_with(&["ns/a", "new/b"]), Cache::builder().build());
    server.answer_each(Purpose::List, Answer::Serve.after(Duration::from_secs(5)));
    for (namespace, passes_probes, listed) in [("ns", false, 1), ("new", true, 2)] {
        cache.add_watch(within(&server, namespace), Config::default());
        assert_eq!(cache.health().is_ready(), passes_probes);
        cache.ready().await.unwrap();
        assert_eq!(cache.snapshot().len(), listed);
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_start_the_rest_go_on_within_a_minute_without_a_namespace_that_does_not_list() {
    for answer in [Answer::Status(500), Answer::Hang] {
        let server = server_with(&["ns/a", "bad/b"]);
        answer_in(&server, "bad", answer);
        let cache = Cache::watch(within(&server, "ns"), Config::default());
        cache.add_watch(within(&server, "bad"), Config::default());
        let controller = Running::start(cache.controller(), support::idle);
        let readers = Readers::start(&cache, &[("reader", Read::Get("bad", "b"))]).await;
        assert_eq!(readers.after(55).await, ["reader Unavailable"]);
        assert_eq!(controller.take(), ["a"]);
        assert!(matches!(cache.health(), Health::Degraded(_)), "{}", cache.health());
        server.mend();
        assert_eq!(readers.after(40).await, ["reader first"]);
        assert_eq!(controller.take(), ["b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn fetches_that_hang_in_some_namespaces_delay_none_in_another() {
    let (server, hung) = (Cluster::new(), ["bad-0", "bad-1", "bad-2", "bad-3"]);
    for (namespace, number) in
        hung.iter().chain(&["ns"]).flat_map(|it| (0..200).map(move |number| (it, number)))
    {
        server.put(&format!("{namespace}/{number}"), good(""));
    }
    server.answer(|it| match Purpose::of(it) {
        Purpose::Get if it.namespace() != Some("ns") => Answer::Hang,
        Purpose::Get => Answer::Serve.after(Duration::from_secs(1)),
        _ => Answer::Serve,
    });
    let cache: OnDemandCache<ConfigMap> = OnDemandCache::watch(Api::all(server.client()), Config::default());
    let mut tracker = Tracker::start(cache.metadata().controller()).await;
    let reads = tracker.reads("ns/0").await;
    let start = Instant::now();
    let of_hung = hung.map(|namespace| {
        let (reads, cache) = (reads.clone(), cache.clone());
        tokio::spawn(async move {
            let gets = (0..200).map(async |number| reads.get(&cache, namespace, &number.to_string()).await);
            let outcomes = futures::future::join_all(gets).await;
            assert!(
                outcomes.iter().all(|it| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::Unavailable))
            );
            start.elapsed()
        })
    });
    for number in 0..50 {
        pass(3).await;
        let asked_at = Instant::now();
        assert!(reads.get(&cache, "ns", &number.to_string()).await.unwrap().is_some());
        assert!(asked_at.elapsed() < Duration::from_millis(1100), "{:?}", asked_at.elapsed());
    }
    for reader in of_hung {
        assert!(
            reader.await.unwrap() < Duration::from_secs(65),
            "readers do not queue behind fetches that hang"
        );
    }
    server.mend();
    within_seconds(60, "healthy", || cache.health() == Health::Healthy).await;
}
