//! What a reconcile depends on, and for how long.

use crate::{NOBODY, Script, object, settle, support::*};
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression, runtime::watcher::Event};
use kube_lockfree::{Cache, CauseKind, ChangeFilter, ControllerHandle, ErrorKind, Index, Query, Reads};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

struct Setup {
    owners: Script,
    handle: ControllerHandle,
    /// Those of the reconcile that began last.
    last_reads: Arc<Mutex<Option<Reads>>>,
    controller: Running,
}

/// Each owner's labels say what it reads: `get=NAME`, `tier=VALUE`, `has=LABEL`, `lacks=LABEL`, `named=NAME`.
async fn start(owners: &[&str], inputs: &Cache<ConfigMap>) -> Setup {
    let (script, owners) = Script::listed(owners).await;
    let (builder, inputs) = (owners.controller(), inputs.clone());
    // Made on another cache, to show that it works on this one too.
    let by_name: Index<ConfigMap, String> = owners.add_index(|input| [input.name_any()]);
    let last_reads: Arc<Mutex<Option<Reads>>> = Arc::default();
    let (handle, noted) = (builder.handle(), Arc::clone(&last_reads));
    let controller = Running::start(builder, move |owner, reads| {
        *noted.lock().unwrap() = Some(reads.clone());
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
            Ok(())
        };
        read.boxed()
    });
    settle().await;
    controller.take();
    Setup { owners: script, handle, last_reads, controller }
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
    let Setup { owners, handle, last_reads, controller } = start(&["ns/a@1 get=x tier=x"], &inputs).await;
    owners.apply("ns/a@2 get=y tier=y").await;
    controller.take();
    script.apply("in/x@3 tier=x").await;
    assert_eq!((controller.take().len(), handle.edges()), (0, 3));

    let outlived = last_reads.lock().unwrap().take().unwrap();
    owners.delete("ns/a@3").await;
    assert_eq!(handle.edges(), 0);
    outlived.get(&inputs, "in", "x").await.unwrap();
    drop(outlived);
    // The controller looks once a second for what such reads have left.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(handle.edges(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_whose_owner_is_deleted_meanwhile_leaves_no_dependency() {
    let ((_script, inputs), (script, owners)) =
        (Script::listed(&[]).await, Script::listed(&["ns/a@1"]).await);
    let builder = owners.controller();
    let handle = builder.handle();
    let controller = Running::start(builder, move |_, reads| {
        let inputs = inputs.clone();
        let reconcile = async move {
            reads.get(&inputs, "in", "before").await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
            Ok(reads.get(&inputs, "in", "after").await.map(drop)?)
        };
        reconcile.boxed()
    });
    settle().await;
    assert_ne!(handle.edges(), 0);
    script.delete("ns/a@2").await;
    assert_eq!((controller.take().len(), handle.edges()), (0, 0));
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!((controller.take().len(), handle.edges()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failed_cancelled_or_panicking_reconcile_loses_no_dependency() {
    for name in ["earlier", "failed", "cancelled", "panicked"] {
        let (input_script, inputs) = Script::listed(&[]).await;
        let (script, owners) = Script::listed(&["ns/a@1 get=earlier"]).await;
        let changes: Arc<Mutex<Vec<String>>> = Arc::default();
        let noted = Arc::clone(&changes);
        let builder = owners.controller().timeout(Duration::from_millis(5));
        let _controller = Running::start(builder, move |owner, reads| {
            // A panic and a timeout are retried, so only the causes tell that a dependency has held.
            let causes = reads.causes();
            let changed = causes.named().iter().filter(|cause| cause.kind() == CauseKind::Added);
            noted.lock().unwrap().extend(changed.map(|cause| cause.object().unwrap().1.to_owned()));
            let inputs = inputs.clone();
            let reconcile = async move {
                let Some(plan) = owner.labels().get("get") else { anyhow::bail!("it reads nothing") };
                reads.get(&inputs, "in", plan).await?;
                match plan.as_str() {
                    "failed" => anyhow::bail!("on purpose"),
                    "cancelled" => std::future::pending().await,
                    "panicked" => panic!("on purpose"),
                    _ => Ok(()),
                }
            };
            reconcile.boxed()
        });
        settle().await;
        for owner in ["ns/a@2 get=failed", "ns/a@3 get=cancelled", "ns/a@4 get=panicked", "ns/a@5"] {
            script.apply(owner).await;
        }
        input_script.apply(&format!("in/{name}@1")).await;
        assert_eq!(*changes.lock().unwrap(), [name]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_for_its_cache_and_fails_if_that_is_refused_until_it_lists() {
    let (script, inputs) = Script::feeding(Cache::builder());
    let Setup { controller, last_reads, owners: _owners, .. } = start(&["ns/a@1 get=x"], &inputs).await;
    script.fail(503).await;
    assert_eq!(controller.take(), NOBODY);

    script.fail(403).await;
    assert_eq!(controller.take(), ["a"]);
    let reads = last_reads.lock().unwrap().take().unwrap();
    let refused = reads.get(&inputs, "in", "x").await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Forbidden);
    script.list(&[]).await;
    assert_eq!(controller.take(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_neither_keeps_a_cache_running_nor_minds_its_going() {
    let (_script, inputs) = Script::listed(&[]).await;
    let Setup { last_reads, controller, owners, .. } = start(&["ns/a@1"], &inputs).await;
    let (brief_script, brief) = Script::listed(&["in/x@1"]).await;
    let reads = last_reads.lock().unwrap().take().unwrap();
    let read = Arc::downgrade(&reads.get(&brief, "in", "x").await.unwrap().unwrap());
    drop(brief);
    owners.apply("ns/a@2").await;
    assert!(brief_script.0.is_closed() && read.upgrade().is_none() && controller.take() == ["a"]);
}
