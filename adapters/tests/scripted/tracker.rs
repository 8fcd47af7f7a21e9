use crate::{NOBODY, Script, object, settle, support::*};
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression, runtime::watcher::Event};
use kube_lockfree::{Cache, ChangeFilter, Index, Query, Tracker};
use std::{panic::AssertUnwindSafe, sync::Arc};

struct Setup {
    owners: Script,
    tracker: Tracker<ConfigMap>,
    controller: Running,
}

/// Each owner's labels say what it reads: `get=NAME`, `tier=VALUE`, `has=LABEL`, `lacks=LABEL`, `named=NAME`.
async fn start(owners: &[&str], inputs: &Cache<ConfigMap>) -> Setup {
    let (script, owners) = Script::listed(owners).await;
    let (builder, inputs) = (owners.controller(), inputs.clone());
    // Made on another cache, to show that it works on this one too.
    let by_name: Index<ConfigMap, String> = owners.add_index(|input| [input.name_any()]);
    let tracker = builder.tracker();
    let controller = Running::start(builder, move |owner, reads| {
        let (inputs, by_name) = (inputs.clone(), by_name.clone());
        let read = async move {
            for (how, what) in owner.labels().clone() {
                let query = match how.as_str() {
                    "tier" => Query::all().matching(Expression::Equal(how, what)).in_namespace("in"),
                    "has" => Query::all().matching(Expression::Exists(what)),
                    "lacks" => Query::all().matching(Expression::DoesNotExist(what)),
                    "named" => Query::all().indexed(&by_name, what),
                    _ => {
                        reads.get(&inputs, "in", &what).await?;
                        continue;
                    }
                };
                reads.list(&inputs, &query).await?;
            }
            reads.finish();
            Ok(())
        };
        read.boxed()
    });
    settle().await;
    controller.take();
    Setup { owners: script, tracker, controller }
}

#[tokio::test(start_paused = true)]
async fn a_read_follows_an_object_that_appears_changes_leaves_and_returns_with_the_same_uid() {
    let (script, inputs) = Script::listed(&[]).await;
    let unmoved_by_filters = inputs.filtered(ChangeFilter::new(|_, _| false));
    let Setup { controller, owners: _owners, .. } =
        start(&["ns/a@1 get=x", "ns/b@2 get=y"], &unmoved_by_filters).await;
    for event in [
        Event::Apply(object("in/x@1")),
        Event::Apply(object("in/x@2")),
        Event::Delete(object("in/x@3")),
        Event::Apply(object("in/x@4")),
    ] {
        script.send([event]).await;
        assert_eq!(controller.take(), ["a"]);
    }
    assert!(inputs.get("in", "x").is_some());
    script.apply("elsewhere/x@5").await;
    assert_eq!(controller.take(), NOBODY);
    script.apply("y@6").await;
    assert_eq!(controller.take(), ["b"], "a cluster-scoped object is read under any namespace");
}

#[tokio::test(start_paused = true)]
async fn a_list_is_triggered_by_what_enters_changes_within_or_leaves_it_and_by_nothing_else() {
    let (script, inputs) = Script::listed(&[]).await;
    let owners = [
        "ns/x@1 tier=x",
        "ns/y@2 tier=y",
        "ns/has@3 has=flag",
        "ns/lacks@4 lacks=tier",
        "ns/named@5 named=q",
    ];
    let Setup { controller, owners: _owners, .. } = start(&owners, &inputs).await;
    let steps: [(&str, &[&str]); 7] = [
        ("in/p@1 tier=x", &["x"]),
        ("in/p@2 tier=x flag=1", &["has", "x"]),
        ("in/p@3 tier=y", &["has", "x", "y"]),
        ("in/p@4 tier=z", &["y"]),
        ("in/p@5 tier=z more=1", &[]),
        ("out/r@6 tier=x", &[]),
        ("in/q@7", &["lacks", "named"]),
    ];
    for (change, triggered) in steps {
        script.apply(change).await;
        assert_eq!(controller.take(), triggered, "{change}");
    }
}

#[tokio::test(start_paused = true)]
async fn dependencies_are_dropped_when_no_longer_read_and_with_their_owner() {
    let (script, inputs) = Script::listed(&["in/x@1 tier=x", "in/y@2 tier=y"]).await;
    let Setup { owners, tracker, controller } = start(&["ns/a@1 get=x tier=x"], &inputs).await;
    owners.apply("ns/a@2 get=y tier=y").await;
    controller.take();
    script.apply("in/x@3 tier=x").await;
    assert_eq!((controller.take().len(), tracker.edges()), (0, 3));

    let in_flight = tracker.begin(&object("ns/a@2"));
    owners.delete("ns/a@3").await;
    assert_eq!(tracker.edges(), 0);
    in_flight.get(&inputs, "in", "x").await.unwrap();
    drop(in_flight);
    assert_eq!(tracker.edges(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_cancelled_or_panicking_reconcile_loses_no_dependency() {
    let (script, inputs) = Script::listed(&[]).await;
    let Setup { tracker, controller, owners: _owners } = start(&["ns/a@1 get=earlier"], &inputs).await;
    let read_then = async |name: &str, then: Outcome| {
        let reads = tracker.begin(&object("ns/a@1"));
        reads.get(&inputs, "in", name).await?;
        then.await.map(|()| reads.finish())
    };
    for (version, name) in (1..).zip(["earlier", "failed", "cancelled", "panicked"]) {
        read_then("failed", async { anyhow::bail!("failed") }.boxed()).await.unwrap_err();
        assert!(read_then("cancelled", std::future::pending().boxed()).now_or_never().is_none());
        AssertUnwindSafe(read_then("panicked", async { panic!("panicked") }.boxed()))
            .catch_unwind()
            .await
            .unwrap_err();
        script.apply(&format!("in/{name}@{version}")).await;
        assert_eq!(controller.take(), ["a"], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_for_its_cache_and_fails_if_that_is_refused_until_it_lists() {
    let (script, inputs) = Script::feeding(Cache::builder());
    let Setup { controller, tracker, owners: _owners } = start(&["ns/a@1 get=x"], &inputs).await;
    script.fail(503).await;
    assert_eq!(controller.take(), NOBODY);

    script.fail(403).await;
    assert_eq!(controller.take(), ["a"]);
    let refused = tracker.begin(&object("ns/a@1")).get(&inputs, "in", "x").await;
    assert_eq!(refused.unwrap_err().kind(), kube_lockfree::ErrorKind::Forbidden);
    script.list(&[]).await;
    assert_eq!(controller.take(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_tracker_neither_keeps_a_cache_running_nor_minds_its_going() {
    let (_script, inputs) = Script::listed(&[]).await;
    let Setup { tracker, controller, owners } = start(&["ns/a@1"], &inputs).await;
    let (brief_script, brief) = Script::listed(&["in/x@1"]).await;
    let read =
        Arc::downgrade(&tracker.begin(&object("ns/a@1")).get(&brief, "in", "x").await.unwrap().unwrap());
    drop(brief);
    owners.apply("ns/a@2").await;
    assert!(brief_script.0.is_closed() && read.upgrade().is_none() && controller.take() == ["a"]);
}
