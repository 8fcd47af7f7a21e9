use crate::{
    NOBODY, Script,
    support::{drain, names},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    core::{Expression, Selector, SelectorExt},
};
use kube_lockfree::{Index, Query};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
    mpsc,
};
use std::thread;

#[tokio::test(start_paused = true)]
async fn an_object_is_found_under_each_of_its_keys_and_a_snapshot_keeps_its_own_instant() {
    let (script, cache) = Script::listed(&["ns/a@1 x=1"]).await;
    let before_the_index = cache.snapshot();
    let by_label: Index<ConfigMap, String> =
        cache.add_index(|map| Vec::from_iter(map.labels().keys().cloned()));
    let [x, y] = ["x", "y"].map(|key| Query::all().indexed(&by_label, key));
    let before_the_edit = cache.snapshot();

    script.apply("ns/a@2 x=1 y=1").await;
    assert_eq!([names(cache.list(&x)), names(cache.list(&y))], [["a"], ["a"]]);
    script.apply("ns/a@3 y=1").await;
    assert_eq!(names(cache.list(&x)), NOBODY);
    for snapshot in [before_the_index, before_the_edit] {
        assert_eq!((snapshot.list(&x).len(), snapshot.list(&y).len()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn namespaces_and_owners_are_indexed() {
    let (_script, cache) = Script::listed(&["one/a@1 owner=p owner=q", "two/b@2 owner=p", "c@3"]).await;
    assert_eq!(names(cache.list(&Query::all().owned_by("p"))), ["a", "b"]);
    assert_eq!(names(cache.list(&Query::all().owned_by("p").in_namespace("two"))), ["b"]);
    assert_eq!(names(cache.list(&Query::all().in_namespace(""))), ["c"]);
}

#[tokio::test(start_paused = true)]
async fn every_pair_of_expressions_selects_what_kube_says_it_does() {
    let (_script, cache) =
        Script::listed(&["n/a@1", "n/b@2 k=1", "n/c@3 k=2 j=1", "n/d@4 k=3 j=2", "n/e@5 j=1"]).await;
    let expressions = ["k", "j"].map(|key| {
        let (key, some) = (|| key.to_owned(), || ["1".to_owned(), "2".to_owned()].into());
        [
            Expression::Equal(key(), "1".into()),
            Expression::NotEqual(key(), "1".into()),
            Expression::In(key(), some()),
            Expression::In(key(), [].into()),
            Expression::NotIn(key(), some()),
            Expression::Exists(key()),
            Expression::DoesNotExist(key()),
        ]
    });
    for first in expressions.as_flattened() {
        for second in expressions.as_flattened() {
            let selector = Selector::from_iter([first.clone(), second.clone()]);
            let expected = names(cache.snapshot().into_iter().filter(|map| selector.matches(map.labels())));
            assert_eq!(names(cache.list(&Query::all().matching(selector.clone()))), expected, "{selector}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_looks_only_at_the_objects_under_its_rarest_value() {
    let objects = Vec::from_iter((1..=2000).map(|n| format!("ns/o{n}@{n} app={} tier=web", n / 2)));
    let (_script, cache) = Script::listed(&Vec::from_iter(objects.iter().map(String::as_str))).await;
    let looks = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&looks);
    let by_name: Index<ConfigMap, String> = cache.add_index(move |map| {
        counter.fetch_add(1, Relaxed);
        [map.name_any()]
    });
    looks.store(0, Relaxed);
    let query = Query::all()
        .in_namespace("ns")
        .matching(Selector::from_iter([("tier", "web")]))
        .indexed(&by_name, "o7");
    assert_eq!((names(cache.list(&query)), looks.load(Relaxed)), (vec!["o7".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn readers_do_not_finish_an_index_that_another_thread_is_adding() {
    const LOSSES_BEFORE_ANNOUNCING: usize = 3;
    let (script, cache) = Script::listed(&["ns/a@1"]).await;
    let by_name: Index<ConfigMap, String> = cache.add_index(|map| [map.name_any()]);
    let mut events = cache.subscribe();
    script.apply("ns/a@2").await;

    // The adding thread stops at each attempt, and any other thread that runs the function is counted.
    let ((paused, is_paused), (resume, is_resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let (adder, is_resumed, helped) =
        (cache.clone(), std::sync::Mutex::new(is_resumed), Arc::new(AtomicUsize::new(0)));
    let (reader, counter) = (thread::current().id(), Arc::clone(&helped));
    let adding = thread::spawn(move || {
        adder.add_index(move |_| {
            if thread::current().id() == reader {
                counter.fetch_add(1, Relaxed);
            } else {
                paused.send(()).unwrap();
                is_resumed.lock().unwrap().recv().ok();
            }
            Some(0)
        })
    });
    for _ in 0..LOSSES_BEFORE_ANNOUNCING {
        is_paused.recv().unwrap();
        drop(cache.subscribe());
        resume.send(()).unwrap();
    }
    is_paused.recv().unwrap();

    assert_eq!(names(cache.list(&Query::all().indexed(&by_name, "a"))), ["a"]);
    assert_eq!(drain(&mut events).len(), 2);
    assert_eq!(helped.load(Relaxed), 0);
    drop(cache.subscribe());
    assert_eq!(helped.load(Relaxed), 1, "a writer does help, so the index was announced");
    drop(resume);
    drop(adding.join().unwrap());
}
