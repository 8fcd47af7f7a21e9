//! Derived collections whose inputs are late, or whose functions go wrong.

use crate::{derived::addresses, support::drain, *};
use futures::FutureExt;
use kube_lockfree::{Error, ErrorKind, Health, ObjectKey, Query, table::Table};
use std::sync::OnceLock;

fn kinds(health: &Health) -> Vec<ErrorKind> {
    health.errors().iter().map(Error::kind).collect()
}

#[tokio::test(start_paused = true)]
async fn nothing_is_published_from_a_source_or_an_input_that_has_not_listed() {
    let [(of_services, services), (of_pods, pods)] = [(); 2].map(|()| Script::feeding(Cache::builder()));
    let (derived, runs) = addresses(&services, &pods);
    let careless = Derived::single("careless", move |inputs| {
        Ok(inputs.list(&pods, &Query::all()).unwrap_or_default().len())
    });
    let input = derived.clone();
    let count = Derived::single("count", move |inputs| Ok(inputs.list(&input, &Query::all())?.len()));
    let owners = Fed::new([object("ns/owner@1")]).await;
    let mut tracker = Tracker::start(owners.controller()).await;
    let (reads, web) = (tracker.reads("ns/owner").await, ObjectKey::new("ns", "web"));
    let mut read = reads.get_by(&derived, &web).boxed();

    of_services.send([Event::Init, Event::InitApply(object("ns/web@1 app=web"))]).await;
    assert_eq!(runs.take(), 0);
    of_services.list(&["ns/web@1 app=web"]).await;
    of_pods.send([Event::Init, Event::InitApply(object("ns/a@1 app=web ip=1"))]).await;
    assert_eq!((rows(&derived).len(), careless.value(), count.value()), (0, None, None));
    assert!(matches!(derived.health(), Health::Starting(_)));
    assert_eq!(kinds(&derived.health()), [ErrorKind::Unlisted]);
    assert!(count.ready().now_or_never().is_none());
    assert!((&mut read).now_or_never().is_none());

    of_pods.send([Event::InitDone]).await;
    assert_eq!((careless.value(), count.value()), (Some(1.into()), Some(1.into())));
    assert_eq!(read.await.unwrap().as_deref().unwrap(), "1");
    assert_eq!(count.health(), Health::Healthy);
    assert_eq!(tracker.take_triggered().await, NOBODY);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_fails_keeps_its_last_value_and_fails_only_its_own_readers() {
    let (script, source) = Script::listed(&["ns/a@1 n=1", "ns/b@1 n=2", "ns/never@1 n=?"]).await;
    let numbers = Derived::map("numbers", &source, |_, _, object| {
        label(object, "n").map(|text| text.parse::<u8>().map_err(Error::failed)).transpose()
    });
    let doubled = Derived::map("doubled", &numbers, |_, _, number| Ok(Some(number * 2)));
    doubled.ready().await.unwrap();
    let (mut events, mut tracker) = (numbers.subscribe(), Tracker::start(source.controller()).await);
    let reads = tracker.reads("ns/never").await;
    let read = async |name: &str| {
        let row = reads.get(&doubled.part(|it| *it), "ns", name).await;
        row.map_err(|error| error.kind())
    };
    assert_eq!(
        [read("a").await, read("never").await, read("no").await],
        [Ok(Some(2)), Err(ErrorKind::Failed), Ok(None)]
    );

    script.apply("ns/a@2 n=hunter2").await;
    assert_eq!(tracker.take_triggered().await, ["ns/a", "ns/never"]);
    script.apply("ns/b@3 n=3").await;
    assert_eq!(rows(&doubled), ["ns/a: 2", "ns/b: 6"]);
    assert_eq!([read("a").await, read("b").await], [Err(ErrorKind::Failed), Ok(Some(6))]);
    assert_eq!(drain(&mut events)[1..], ["Failed", "Change(Replaced(ns/b))"]);
    assert!(matches!(doubled.health(), Health::Degraded(_)));
    assert_eq!(
        numbers.health().errors()[0].to_string(),
        "numbers: the row of \"ns/a\" is not current: its function: invalid digit found in string"
    );
    assert_eq!(numbers.health().errors()[1].object(), Some(("ns", "never")));

    tracker.take_triggered().await;
    script.apply("ns/a@4 n=1").await;
    assert_eq!(tracker.take_triggered().await, ["ns/a", "ns/never"], "though the row is as it was");
    assert_eq!(read("a").await, Ok(Some(2)));
    script.delete("ns/never@5").await;
    assert_eq!(read("never").await, Ok(None));
    assert_eq!((doubled.failures(), doubled.health()), (vec![], Health::Healthy));
}

#[tokio::test(start_paused = true)]
async fn a_contested_key_goes_to_the_least_source_in_any_order_and_is_never_printed() {
    for order in [["a", "b", "c"], ["c", "b", "a"], ["b", "a", "c"]] {
        let (script, source) = Script::listed(&[]).await;
        let owners = Derived::flat_map("owners", &source, |_, key, object| {
            Ok(label(object, "token").map(|it| (it, key.clone())))
        });
        for name in order {
            script.apply(&format!("ns/{name}@1 token=hunter2")).await;
        }
        assert_eq!(rows(&owners), ["hunter2: ns/a"]);
        assert_eq!(owners.conflicts()[0].0, "hunter2");
        assert_eq!(
            owners.health().to_string(),
            r#"degraded; owners: the row of "ns/b" claims a key that goes to the row of "ns/a""#
        );
        let mut events = owners.subscribe();
        script.delete("ns/a@2").await;
        assert_eq!(owners.get("hunter2"), Some(ObjectKey::new("ns", "b").into()));
        assert_eq!(drain(&mut events).last().unwrap(), "Conflict");
        script.apply("ns/b@3").await;
        assert_eq!((rows(&owners), owners.health()), (vec!["hunter2: ns/c".into()], Health::Healthy));
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_stops_stops_all_that_follow_it() {
    let (script, source) = Script::listed(&["ns/a@1"]).await;
    let first = Derived::map("first", &source, |_, _, _| Ok(Some(())));
    let (input, chained) = (first.clone(), Derived::map("chained", &first, |_, _, ()| Ok(Some(()))));
    let reader = Derived::single("reader", move |inputs| inputs.get(&input, "ns", "other"));
    let owners = Fed::new([object("ns/owner@1")]).await;
    let (mut events, mut tracker) = (first.subscribe(), Tracker::start(owners.controller()).await);
    let reads = tracker.reads("ns/owner").await;
    reads.get(&chained, "ns", "a").await.unwrap();

    drop(script);
    settle().await;
    for health in [first.health(), chained.health(), reader.health()] {
        assert!(!health.is_live(), "{health}");
    }
    assert_eq!(reader.catch_up().await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(reads.get(&chained, "ns", "a").await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(kinds(&tracker.handle.health()), [ErrorKind::Stopped]);
    assert_eq!(drain(&mut events).last().unwrap(), "Stopped");
    assert_eq!(rows(&first), ["ns/a: ()"]);
}

#[tokio::test(start_paused = true)]
async fn a_cycle_that_is_tied_afterwards_is_refused() {
    for through_another in [false, true] {
        let knot: Arc<OnceLock<Derived<(), u32>>> = Arc::default();
        let later = Arc::clone(&knot);
        let first = Derived::single("first", move |inputs| {
            Ok(inputs.get_by(later.get().unwrap(), &()).ok().flatten().map_or(0, |number| *number + 1))
        });
        let second = Derived::map("second", &first, |_, (), number| Ok(Some(*number)));
        knot.set(if through_another { second } else { first.clone() }).unwrap();
        settle().await;
        assert_eq!((first.value(), kinds(&first.health())), (None, vec![ErrorKind::Cycle]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_that_is_swapped_for_another_is_forgotten() {
    let (_script, unlisted) = Script::feeding(Cache::builder().name("old"));
    let (_listed, listed) = Script::listed(&["ns/a@1"]).await;
    let (failing, old) = Script::listed(&[]).await;
    let chosen = Arc::new(Table::<(), Cache<ConfigMap>>::new());
    chosen.insert((), old);
    let count = Derived::map("count", &chosen, |inputs, (), cache| {
        Ok(Some(inputs.list(cache, &Query::all())?.len()))
    });
    failing.fail(500).await;
    assert!(matches!(count.health(), Health::Stale(_)));
    chosen.insert((), unlisted);
    settle().await;
    assert_eq!(count.value(), Some(0.into()));
    chosen.insert((), listed);
    settle().await;
    assert_eq!(count.value(), Some(1.into()));
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(count.health(), Health::Healthy);
}

#[test]
fn a_collection_whose_runtime_shuts_down_says_so() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let constant = runtime.block_on(async { Derived::single("constant", |_| Ok(1)) });
    runtime.block_on(constant.ready()).unwrap();
    drop(runtime);
    assert_eq!(constant.health().to_string(), "stopped; constant: it has stopped: its runtime shut down");
}
