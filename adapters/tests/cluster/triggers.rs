use crate::{Cluster, support::*};
use anyhow::Result;
use futures::FutureExt;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::Expression,
    runtime::{reflector::ObjectRef, watcher::Config},
};
use kube_lockfree::{Query, source};
use std::sync::{Arc, Mutex};
use std::{collections::BTreeSet, time::Duration};
use testbed::eventually;

/// Waits for these reconciles, and requires that no others follow.
async fn expect(controller: &Running, expected: &[&str]) {
    let mut seen = BTreeSet::new();
    eventually(&format!("{expected:?} are reconciled"), async || {
        seen.extend(controller.take());
        expected.iter().all(|name| seen.contains(*name))
    })
    .await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    seen.extend(controller.take());
    assert_eq!(Vec::from_iter(seen), expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_tracked_list_is_triggered_by_its_own_result_alone() -> Result<()> {
    let cluster = Cluster::start("").await?;
    for owner in ["one/x", "one/y", "one/z"] {
        cluster.put(owner).await?;
    }
    let owners = cluster.cache("one", Config::default()).await?;
    let inputs = cluster.cache("two", Config::default().labels("cached")).await?;
    let controller = Running::start(owners.controller(), move |owner, reads| {
        let (inputs, query) =
            (inputs.clone(), Query::all().matching(Expression::Equal("tier".into(), owner.name_any())));
        async move { Ok(reads.list(&inputs, &query).await.map(drop)?) }.boxed()
    });
    expect(&controller, &["x", "y", "z"]).await;
    let steps: [(&str, &[&str]); 5] = [
        ("two/p cached=1 tier=x", &["x"]),
        ("two/p cached=1 tier=y", &["x", "y"]),
        ("two/q cached=1 tier=other", &[]),
        ("two/p tier=y", &["y"]),
        ("two/p cached=1 tier=y", &["y"]),
    ];
    for (change, triggered) in steps {
        cluster.put(change).await?;
        expect(&controller, triggered).await;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn children_mappers_and_a_users_source_trigger() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let parent = cluster.put("one/parent role=owner").await?;
    cluster.put("one/other role=owner").await?;
    let owners = cluster.cache("one", Config::default().labels("role")).await?;
    let rest = cluster.cache("one", Config::default().labels("!role")).await?;
    let (webhook, calls) = source::channel("webhook", 1);
    let builder = owners.controller().owns(&rest).triggered_by(calls);
    let builder = builder.watches(&rest, |map| Some(ObjectRef::new(map.labels().get("for")?).within("one")));
    let controller = Running::start(builder, idle);
    expect(&controller, &["other", "parent"]).await;

    cluster.put("one/child for=other").await?;
    expect(&controller, &["other"]).await;
    let adoption =
        serde_json::json!({ "metadata": { "labels": null, "ownerReferences": [parent.owner_ref(&())] } });
    cluster.maps("one").patch("child", &PatchParams::default(), &Patch::Merge(adoption)).await?;
    expect(&controller, &["other", "parent"]).await;
    cluster.delete("one", "child").await?;
    expect(&controller, &["parent"]).await;
    webhook.send(ObjectRef::new("other").within("one"))?;
    expect(&controller, &["other"]).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn two_helpers_reads_hold_through_a_replaced_cache_and_a_rebuilt_controller() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("one/owner").await?;
    let inputs = Arc::new(Mutex::new(cluster.cache("two", Config::default()).await?));
    let owners = cluster.cache("one", Config::default()).await?;
    let start = || {
        let inputs = Arc::clone(&inputs);
        Running::start(owners.controller(), move |_, reads| {
            let (helpers, inputs) = ([reads.clone(), reads], inputs.lock().unwrap().clone());
            let reconcile = async move {
                for (reads, name) in helpers.into_iter().zip(["first", "second"]) {
                    reads.get(&inputs, "two", name).await?;
                }
                Ok(())
            };
            reconcile.boxed()
        })
    };
    for round in 0..2 {
        let running = start();
        let reconciled = async |cause: &str| eventually(cause, async || running.take() == ["owner"]).await;
        reconciled("the controller starts").await;
        *inputs.lock().unwrap() = cluster.cache("two", Config::default()).await?;
        reconciled("the new cache is read").await;
        for name in ["first", "second"] {
            cluster.put(&format!("two/{name} round={round}")).await?;
            reconciled(name).await;
        }
    }
    Ok(())
}
