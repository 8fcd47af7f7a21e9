//! Derived collections whose inputs work.

use crate::{support::drain, *};
use kube::{core::Selector, runtime::reflector::ObjectRef};
use kube_lockfree::{ChangeFilter, Health, KeyRef, ObjectKey, Query, table::Table};

/// For each service, the `ip` of each pod that has its `app`.
pub fn addresses(services: &Cache<ConfigMap>, pods: &Cache<ConfigMap>) -> (Derived<ObjectKey, String>, Runs) {
    let (pods, runs) = (pods.clone(), Runs::default());
    let counted = runs.clone();
    let derived = Derived::map("addresses", services, move |inputs, _, service| {
        counted.count();
        let Some(app) = label(service, "app") else { return Ok(None) };
        let query = Query::all().matching(Selector::from_iter([("app".into(), app)]));
        Ok(Some(inputs.list(&pods.part(|pod| label(pod, "ip")), &query)?.into_iter().flatten().collect()))
    });
    (derived, runs)
}

async fn cache(objects: &[&str]) -> Fed {
    Fed::new(objects.iter().map(|text| object(text))).await
}

#[tokio::test(start_paused = true)]
async fn only_the_rows_whose_reads_changed_run_again_and_an_equal_result_wakes_nobody() {
    let (of_services, services) = Script::listed(&["ns/web@1 app=web", "ns/db@1 app=db", "ns/bare@1"]).await;
    let (of_pods, pods) = Script::listed(&["ns/b@1 app=web ip=2", "ns/a@1 app=web ip=1"]).await;
    let (derived, runs) = addresses(&services, &pods);
    derived.ready().await.unwrap();
    assert_eq!((rows(&derived), runs.take()), (vec!["ns/db: ".into(), "ns/web: 12".into()], 3));
    assert_eq!((derived.to_string(), derived.health()), ("addresses".into(), Health::Healthy));
    let mut events = derived.subscribe();
    assert_eq!(drain(&mut events), ["Initial(TableSnapshot { len: 2, .. })"]);

    for version in 2..32 {
        of_pods.apply(&format!("ns/a@{version} app=web ip=1 noise={version}")).await;
    }
    assert_eq!(runs.take(), 0);
    of_pods.apply("ns/no-ip@40 app=web").await;
    assert_eq!(runs.take(), 1);
    assert_eq!(drain(&mut events), NOBODY);

    of_pods.apply("ns/a@41 app=db ip=1").await;
    assert_eq!(runs.take(), 2);
    assert_eq!(derived.get(&KeyRef::new("ns", "db")).as_deref().unwrap(), "1");
    assert_eq!(drain(&mut events).len(), 2);
    of_services.apply("ns/db@2").await;
    of_services.delete("ns/web@3").await;
    assert_eq!(drain(&mut events), ["Change(Removed(ns/db))", "Change(Removed(ns/web))"]);
    runs.take();
    of_pods.apply("ns/a@42 app=web ip=9").await;
    assert_eq!(runs.take(), 0, "what is no longer read is no dependency");
}

#[tokio::test(start_paused = true)]
async fn collections_chain_and_join_with_indexes_tables_and_single_values() {
    let (pods, ports) =
        (cache(&["ns/a@1 http=web grpc=web", "ns/b@1 http=db"]).await, Arc::new(Table::new()));
    ports.insert("http".to_string(), 80);
    let listeners = Derived::flat_map("listeners", &*pods, |_, key, pod| {
        Ok(Vec::from_iter(pod.labels().iter().map(|(port, app)| ((key.clone(), port.clone()), app.clone()))))
    });
    let (by_app, all) = (listeners.add_index(|app| [app.clone()]), listeners.clone());
    let of_web = Query::all().indexed(&by_app, "web");
    let (config, query) = (Arc::clone(&ports), of_web.clone());
    let numbered =
        Derived::map("numbered", &listeners, move |inputs, (_, port), _| inputs.get_by(&config, port));
    let of_numbers = numbered.clone();
    let sum = Derived::single("sum", move |inputs| {
        let number = |(key, _)| Ok(inputs.get_by(&of_numbers.part(|it| *it), &key)?.unwrap_or(0));
        inputs.list(&all.part(|_| ()), &query)?.into_iter().map(number).sum::<Result<u32, _>>()
    });
    sum.catch_up().await.unwrap();
    assert_eq!(rows(&numbered), ["(ns/a, http): 80", "(ns/b, http): 80"]);
    assert_eq!((sum.value(), listeners.list(&of_web).len()), (Some(80.into()), 2));

    ports.insert("grpc".into(), 9000);
    pods.apply(object("ns/b@1 http=web")).await;
    sum.catch_up().await.unwrap();
    assert_eq!(sum.value(), Some(9160.into()));
}

#[tokio::test(start_paused = true)]
async fn a_merge_shares_rows_and_prefers_the_earlier_source() {
    let (near, far) =
        (cache(&["ns/both@1 at=near"]).await, cache(&["ns/both@1 at=far", "ns/far@1 at=far"]).await);
    let merged = Derived::merge("everywhere", [&*near, &*far]);
    let places = Derived::map("places", &merged, |_, _, object| Ok(label(object, "at")));
    places.catch_up().await.unwrap();
    assert_eq!(rows(&places), ["ns/both: near", "ns/far: far"]);
    assert!(Arc::ptr_eq(&merged.get(&KeyRef::new("ns", "far")).unwrap(), &far.get("ns", "far").unwrap()));
    assert_eq!(merged.conflicts()[0].0, ObjectKey::new("ns", "both"));

    near.delete("ns", "both").await;
    places.catch_up().await.unwrap();
    assert_eq!(rows(&places), ["ns/both: far", "ns/far: far"]);
    assert_eq!(places.health(), Health::Healthy);

    let of_nothing = Derived::<ObjectKey, ConfigMap>::merge::<Cache<ConfigMap>>("nothing", []);
    of_nothing.ready().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_is_triggered_by_the_rows_that_it_reads_or_watches() {
    let (services, pods) = (cache(&["ns/web@1 app=web", "ns/db@1 app=db"]).await, cache(&[]).await);
    let owners = cache(&["ns/get@1", "ns/list@1", "ns/part@1", "ns/parts@1", "ns/table@1", "ns/db@1"]).await;
    let ((derived, _), settings) = (addresses(&services, &pods), Arc::new(Table::<&str, u8>::new()));
    let same_name = |key: &ObjectKey, _: &String| [ObjectRef::new(key.as_key_ref().name).within("ns")];
    let builder = owners.controller().keep_graph().watches_rows(&derived, same_name);
    let mut tracker = Tracker::start(builder).await;
    let (web, all) = (ObjectKey::new("ns", "web"), Query::all());
    for (pod, expected) in [
        ("ns/a@1 app=web ip=1", "get list part parts"),
        ("ns/a@1 app=web ip=2", "get list"),
        ("ns/b@1 app=db ip=3", "db list parts"),
        ("ns/c@1 app=db", ""),
    ] {
        assert_eq!(tracker.reads("ns/get").await.get_by(&derived, &web).await.unwrap(), derived.get(&web));
        assert_eq!(tracker.reads("ns/list").await.list(&derived, &all).await.unwrap().len(), 2);
        let length = tracker.reads("ns/part").await.get_by(&derived.part(String::len), &web).await.unwrap();
        assert_eq!(length, derived.get(&web).map(|row| row.len()));
        assert_eq!(
            tracker.reads("ns/parts").await.list(&derived.part(String::len), &all).await.unwrap().len(),
            2
        );
        assert_eq!(tracker.reads("ns/table").await.get_by(&settings, &"level").await.unwrap(), None);
        pods.apply(object(pod)).await;
        derived.catch_up().await.unwrap();
        let causes = tracker.take_causes().await;
        assert!(causes.get("ns/db").is_none_or(|causes| causes.to_string() == "addresses ns/db changed"));
        assert_eq!(Vec::from_iter(causes.into_keys()).join(" ").replace("ns/", ""), expected);
    }
    assert_eq!(
        tracker.handle.graph().unwrap().reading(&derived, "ns", "web").readers(),
        ["ns/get", "ns/list", "ns/part", "ns/parts"]
    );
    settings.insert("level", 1);
    let causes = Vec::from_iter(
        tracker.take_causes().await.into_iter().map(|(owner, causes)| format!("{owner}: {causes}")),
    );
    assert_eq!(causes, ["ns/table: table added"]);
}

#[tokio::test(start_paused = true)]
async fn a_filtered_source_computes_nothing_for_the_updates_that_it_ignores() {
    let (script, services) = Script::listed(&["ns/web@1 generation=1 app=web"]).await;
    let (derived, runs) = addresses(&services.filtered(ChangeFilter::generation()), &services);
    derived.ready().await.unwrap();
    script.apply("ns/web@2 generation=1 app=web noise=1").await;
    assert_eq!(runs.take(), 1);
    script.apply("ns/web@3 generation=2 app=web noise=2").await;
    assert_eq!(runs.take(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_computed_once_and_published_in_one_commit() {
    let (source, input) = (Arc::new(Table::<u32, ()>::new()), Arc::new(Table::<(), u32>::new()));
    source.apply((0..3000).map(|key| (key, Some(()))));
    let (read, runs) = (Arc::clone(&input), Runs::default());
    let counted = runs.clone();
    let derived = Derived::map("copies", &source, move |inputs, _, ()| {
        counted.count();
        inputs.get_by(&read, &())
    });
    derived.ready().await.unwrap();
    assert_eq!(runs.take(), 3000);
    (1..=2000).for_each(|value| _ = input.insert((), value));
    while derived.snapshot().is_empty() {
        tokio::task::yield_now().await;
    }
    assert_eq!(derived.snapshot().iter().filter(|(_, value)| ***value == 2000).count(), 3000);
    derived.catch_up().await.unwrap();
    assert_eq!(runs.take(), 3000);
}

#[tokio::test(start_paused = true)]
async fn a_slow_function_leaves_the_thread_to_other_tasks_between_rows() {
    let (source, runs) = (Arc::new(Table::<u32, ()>::new()), Runs::default());
    source.apply((0..100).map(|key| (key, Some(()))));
    let counted = runs.clone();
    let derived = Derived::map("slow", &source, move |_, _, ()| {
        counted.count();
        std::thread::sleep(Duration::from_millis(1));
        Ok(Some(()))
    });
    while !derived.health().is_ready() {
        tokio::task::yield_now().await;
        let in_one_turn = runs.take();
        assert!(in_one_turn <= 10, "{in_one_turn} runs");
    }
    assert_eq!(derived.snapshot().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn falling_behind_the_source_or_an_input_loses_nothing() {
    let [(of_services, services), (of_pods, pods)] =
        [(); 2].map(|()| Script::feeding(Cache::builder().lag_limit(1)));
    of_services.list(&["ns/old@1 app=web", "ns/kept@1 app=web"]).await;
    of_pods.list(&["ns/a@1 app=web ip=1"]).await;
    let (derived, _) = addresses(&services, &pods);
    derived.ready().await.unwrap();
    of_services.list(&["ns/new@2 app=web", "ns/kept@1 app=web"]).await;
    assert_eq!(rows(&derived), ["ns/kept: 1", "ns/new: 1"]);
    of_pods.list(&["ns/b@2 app=web ip=2", "ns/c@2 app=web ip=3"]).await;
    assert_eq!(rows(&derived), ["ns/kept: 23", "ns/new: 23"]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_stops_the_work_and_frees_the_rows_and_the_inputs() {
    let (of_services, services) = Script::listed(&["ns/web@1 app=web"]).await;
    let (of_pods, pods) = Script::listed(&[]).await;
    let (derived, _) = addresses(&services, &pods);
    let lengths = Derived::map("lengths", &derived, |_, _, addresses| Ok(Some(addresses.len())));
    let owners = cache(&["ns/owner@1"]).await;
    let mut tracker = Tracker::start(owners.controller()).await;
    let (web, reads) = (ObjectKey::new("ns", "web"), tracker.reads("ns/owner").await);
    let length = Arc::downgrade(&reads.get_by(&lengths, &web).await.unwrap().unwrap());
    let (row, events) = (Arc::downgrade(&derived.get(&web).unwrap()), lengths.subscribe());
    drop((services, pods, derived, lengths));
    of_pods.apply("ns/a@1 app=other").await;
    assert_eq!(
        (row.strong_count() > 0, length.strong_count() > 0),
        (true, true),
        "a subscription keeps them"
    );

    drop(events);
    settle().await;
    assert_eq!(tracker.take_triggered().await, ["ns/owner"]);
    assert_eq!((row.strong_count(), length.strong_count()), (0, 0));
    assert_eq!((of_services.0.is_closed(), of_pods.0.is_closed()), (true, true));
}
