use crate::{Cluster, PATIENCE, apply, support::*, until_holds};
use anyhow::Result;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, Resource, ResourceExt, core::DeserializeGuard, runtime::watcher::Config};
use kube_lockfree::{Cache, ErrorKind, Health};
use serde::Deserialize;
use serde_json::json;
use std::time::{Duration, Instant};
use testbed::eventually;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ConfigMap)]
struct Strict {
    metadata: ObjectMeta,
    #[expect(dead_code, reason = "only its errors matter")]
    data: Data,
}

#[derive(Clone, Debug, Deserialize)]
struct Data {
    #[expect(dead_code, reason = "only its errors matter")]
    mode: Mode,
}

#[derive(Clone, Debug, Deserialize)]
enum Mode {
    Fast,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_restored_etcd_is_noticed_within_a_minute() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("one/edited state=backed-up").await?;
    cluster.put("one/deleted").await?;
    cluster.plane.back_up().await?;
    // Far enough ahead that the restarted server's own writes do not catch up.
    for round in 0..300 {
        cluster.put(&format!("one/edited state=lost-{round}")).await?;
    }
    cluster.put("one/created").await?;
    cluster.delete("one", "deleted").await?;

    let by_default = cluster.cache("one", Config::default()).await?;
    let unchecked =
        || Cache::builder().rewind_check_every(None).watch(cluster.maps("one"), Config::default());
    let (on_demand, periodic) =
        (unchecked().build(), unchecked().relist_every(Duration::from_secs(5)).build());
    tokio::try_join!(on_demand.ready(), periodic.ready())?;
    let controller = Running::of(by_default.controller().build(), idle);
    eventually("the controller has run", async || !controller.take().is_empty()).await;

    cluster.plane.restore().await?;
    let restored = Instant::now();
    until_holds(&by_default, &["deleted", "edited"]).await;
    assert!(restored.elapsed() < Duration::from_secs(60));
    assert_eq!(by_default.get("one", "edited").unwrap().labels()["state"], "backed-up");
    eventually("the returned object is reconciled", async || controller.take().contains(&"deleted".into()))
        .await;
    by_default.wait_for_write(&cluster.put("one/edited state=new").await?, PATIENCE).await?;
    assert_eq!(by_default.get("one", "edited").unwrap().labels()["state"], "new");

    until_holds(&periodic, &["deleted", "edited"]).await;
    assert_eq!(
        names(on_demand.snapshot()),
        ["created", "edited"],
        "without the check, the watch stays silent"
    );
    on_demand.relist();
    until_holds(&on_demand, &["deleted", "edited"]).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn an_undecodable_object_names_the_cause_and_a_guard_keeps_it_from_blocking_the_rest() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let write = async |name: &str, mode: &str| {
        apply(
            &cluster.maps("one"),
            name,
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": { "mode": mode } }),
        )
        .await
    };
    write("good", "Fast").await?;
    let strict = Cache::<Strict>::watch(Api::namespaced(cluster.client.clone(), "one"), Config::default());
    let guarded = Cache::<DeserializeGuard<Strict>>::watch(
        Api::namespaced(cluster.client.clone(), "one"),
        Config::default(),
    );
    tokio::try_join!(strict.ready(), guarded.ready())?;

    write("bad", "hunter2").await?;
    write("later", "Fast").await?;
    until_holds(&guarded, &["bad", "good", "later"]).await;
    eventually("the cause is named", async || {
        strict.health().to_string().contains("unknown variant, expected `Fast`")
    })
    .await;
    let error = strict.health().errors()[0].clone();
    assert!(error.kind() == ErrorKind::Undecodable && !format!("{error:?}").contains("hunter2"));
    assert_eq!(names(strict.snapshot()), ["good"]);

    write("bad", "Fast").await?;
    until_holds(&strict, &["bad", "good", "later"]).await;
    eventually("it is healthy", async || strict.health() == Health::Healthy).await;
    Ok(())
}
