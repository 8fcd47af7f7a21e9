//! Why an object is reconciled.

use crate::{support::*, *};
use futures::FutureExt;
use kube::runtime::reflector::ObjectRef;
use kube_lockfree::{Action, CauseKind, ControllerBuilder, Error, Query, Reads, source};
use std::{
    io, mem,
    sync::{Arc, Mutex},
};

/// Reconciles that each read `ns/input`, and note their causes.
struct Explained {
    causes: Arc<Mutex<Vec<String>>>,
    _running: Running,
}

impl Explained {
    fn start(builder: ControllerBuilder<ConfigMap>, inputs: Cache<ConfigMap>) -> Self {
        let causes: Arc<Mutex<Vec<String>>> = Arc::default();
        let noted = Arc::clone(&causes);
        let running = Running::start(builder, move |owner, reads| {
            noted.lock().unwrap().push(format!("{}: {}", owner.name_any(), reads.causes()));
            let inputs = inputs.clone();
            async move { Ok(reads.get(&inputs, "ns", "input").await.map(drop)?) }.boxed()
        });
        Self { causes, _running: running }
    }

    async fn take(&self) -> Vec<String> {
        settle().await;
        mem::take(&mut *self.causes.lock().unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn each_trigger_names_its_cause() {
    let (owner_script, owners) = Script::listed(&["ns/a@1"]).await;
    let (input_script, inputs) = Script::feeding(Cache::builder().name("inputs").lag_limit(4));
    let (child_script, children) = Script::feeding(Cache::builder().name("children"));
    input_script.list(&[]).await;
    child_script.list(&[]).await;
    let (webhook, calls) = source::channel("web\nhook", 1);
    let controller = Explained::start(owners.controller().owns(&children).triggered_by(calls), inputs);
    assert_eq!(controller.take().await, ["a: start"]);
    owner_script.apply("ns/a@2").await;
    assert_eq!(controller.take().await, ["a: own change"]);
    input_script.apply("ns/input@1").await;
    input_script.apply("ns/input@2").await;
    input_script.delete("ns/input@3").await;
    let expected = ["added", "changed", "deleted"].map(|verb| format!("a: inputs ns/input {verb}"));
    assert_eq!(controller.take().await, expected);
    child_script.apply("ns/line\nbreak@1 owner=a").await;
    assert_eq!(controller.take().await, [r"a: children ns/line\nbreak added"]);
    webhook.send(ObjectRef::new("a").within("ns")).unwrap();
    assert_eq!(controller.take().await, [r"a: web\nhook asked"]);

    input_script.send((0..50).map(|number| Event::Apply(object(&format!("ns/other-{number}@9"))))).await;
    assert_eq!(controller.take().await, ["a: inputs resynced"]);
    for _ in 0..12 {
        input_script.fail(403).await;
    }
    tokio::time::sleep(Duration::from_secs(200)).await;
    assert_eq!(controller.take().await, ["a: inputs failed", "a: inputs recovered"]);
}

#[tokio::test(start_paused = true)]
async fn a_requeue_is_its_own_cause_and_triggers_during_a_reconcile_are_merged() {
    let (owner_script, owners) = Script::listed(&["ns/a@1"]).await;
    let (child_script, children) = Script::listed(&[]).await;
    let (builder, causes) = (owners.controller().owns(&children), Arc::new(Mutex::new(Vec::new())));
    let reconcile = |_: Arc<ConfigMap>, reads: Reads, causes: Arc<Mutex<Vec<String>>>| {
        causes.lock().unwrap().push(reads.causes().to_string());
        tokio::time::sleep(Duration::from_secs(1))
            .map(|()| io::Result::Ok(Action::requeue(Duration::from_secs(10))))
    };
    tokio::spawn(builder.run(reconcile, Arc::clone(&causes)));
    settle().await;
    owner_script.apply("ns/a@2").await;
    child_script.apply("ns/child@1 owner=a").await;
    owner_script.apply("ns/a@3").await;
    tokio::time::sleep(Duration::from_secs(15)).await;
    assert_eq!(*causes.lock().unwrap(), ["start", "own change, ConfigMap ns/child added", "requeue"]);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_causes_are_eight_and_a_count() -> Result<(), Error> {
    let owners = Fed::new([object("ns/a@1")]).await;
    let children = Fed::new((0..2000).map(|number| object(&format!("ns/{number}@1 owner=a")))).await;
    let mut tracker = Tracker::start(owners.controller().owns(&*children)).await;
    let _running = tracker.reads("ns/a").await;
    for number in 0..2000 {
        children.apply(object(&format!("ns/{number}@1 owner=a"))).await;
    }
    let causes = tracker.take_causes().await.remove("ns/a").unwrap();
    let first = &causes.named()[0];
    assert_eq!(
        (first.kind(), first.origin(), first.object()),
        (CauseKind::Changed, "ConfigMap", Some(("ns", "0")))
    );
    assert!(causes.to_string().ends_with(", ConfigMap ns/7 changed and 1992 more"), "{causes}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_list_names_what_entered_it_and_a_deleted_owner_leaves_no_causes() -> Result<(), Error> {
    let (owners, inputs) = (Fed::new([object("ns/a@1")]).await, Fed::new([]).await);
    let mut tracker = Tracker::start(owners.controller()).await;
    tracker.reads("ns/a").await.list(&*inputs, &Query::all()).await?;
    inputs.apply(object("ns/new@1")).await;
    assert_eq!(tracker.take_causes().await["ns/a"].to_string(), "ConfigMap ns/new added");

    tracker.reads("ns/a").await.list(&*inputs, &Query::all()).await?;
    inputs.delete("ns", "new").await;
    owners.delete("ns", "a").await;
    assert_eq!(tracker.take_triggered().await, NOBODY);
    owners.apply(object("ns/a@1 uid=B")).await;
    assert_eq!(tracker.take_causes().await["ns/a"].to_string(), "own change");
    Ok(())
}
