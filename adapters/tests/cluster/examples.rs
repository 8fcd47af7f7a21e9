use crate::{Cluster, apply};
use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, ResourceExt};
use serde_json::json;
use std::time::Duration;
use testbed::{Process, eventually};

async fn until_printed(process: &Process, text: &str, times: usize) {
    eventually(&format!("{text:?} is printed {times} times"), async || process.printed(text) == times).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn each_replica_reconciles_its_own_shard_and_an_object_moves_between_them() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let (red, blue) = (cluster.run("shard", &["red"])?, cluster.run("shard", &["blue"])?);
    let place = async |name: &str, shard: &str| {
        cluster.put(&format!("one/{name} example.com/shard={shard}")).await?;
        let is_signed = async || {
            let map = cluster.maps("one").get(name).await.unwrap();
            map.annotations().get("example.com/reconciled-by").is_some_and(|signer| signer == shard)
        };
        eventually("its replica has signed it", is_signed).await;
        anyhow::Ok(())
    };
    place("stays", "red").await?;
    place("moves", "red").await?;
    until_printed(&red, "one/moves", 2).await;
    assert_eq!(blue.printed("reconciled"), 0);

    place("moves", "blue").await?;
    until_printed(&blue, "one/moves", 2).await;
    assert_eq!((red.printed("one/moves"), blue.printed("one/stays")), (2, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn the_reloader_restarts_a_deployment_for_its_own_inputs_alone() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("one/mounted").await?;
    let labels = json!({ "example.com/reload": "true" });
    let pod = json!({
        "containers": [{ "name": "web", "image": "web" }],
        "volumes": [{ "name": "settings", "configMap": { "name": "mounted" } }],
    });
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "labels": labels },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    });
    apply(&Api::<Deployment>::namespaced(cluster.client.clone(), "one"), "web", deployment).await?;
    let first_run = cluster.run("reloader", &[])?;
    until_printed(&first_run, "restarted one/web", 1).await;
    drop(first_run);

    let reloader = cluster.run("reloader", &[])?;
    cluster.put("one/unrelated").await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(reloader.printed("restarted"), 0);
    apply(
        &cluster.maps("one"),
        "mounted",
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": { "k": "v" } }),
    )
    .await?;
    until_printed(&reloader, "restarted one/web", 1).await;
    cluster.delete("one", "mounted").await?;
    until_printed(&reloader, "restarted one/web", 2).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn watch_kinds_reports_each_kind_by_its_true_name_and_survives_an_unknown_one() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let watcher = cluster.run("watch_kinds", &["v1/Nonsense", "v1/ConfigMap", "v1/Namespace"])?;
    cluster.put("one/a").await?;
    until_printed(&watcher, "added ConfigMap one/a", 1).await;
    cluster.put("one/a x=1").await?;
    until_printed(&watcher, "changed ConfigMap one/a", 1).await;
    cluster.delete("one", "a").await?;
    until_printed(&watcher, "deleted ConfigMap one/a", 1).await;
    until_printed(&watcher, "added Namespace one", 1).await;
    eventually("the Namespaces are reported", async || watcher.printed("added Namespace") >= 2).await;
    eventually("the unknown kind is reported", async || watcher.logged("Nonsense") == 1).await;
    Ok(())
}
