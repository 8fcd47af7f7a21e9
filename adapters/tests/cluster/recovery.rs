use crate::{Cluster, PATIENCE, support::*, until_holds};
use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::api::{
    core::v1::ConfigMap,
    rbac::v1::{Role, RoleBinding},
};
use kube::{Api, ResourceExt, runtime::watcher::Config};
use kube_lockfree::{Cache, ErrorKind, Health};
use serde_json::json;
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use testbed::eventually;
use tokio::time::sleep;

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
    let controller = Running::start(by_default.controller(), idle);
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

/// Two control planes in one test, as both mostly wait.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_frozen_server_is_noticed_within_a_minute_and_an_idle_one_raises_no_alarm() -> Result<()> {
    let (frozen, idle) = (Cluster::start("").await?, Cluster::start("").await?);
    tokio::try_join!(freeze_and_thaw(&frozen), stay_idle(&idle)).map(drop)
}

async fn freeze_and_thaw(cluster: &Cluster) -> Result<()> {
    let cache = cluster.cache("one", Config::default()).await?;
    sleep(Duration::from_secs(2)).await;
    cluster.plane.signal_apiserver("STOP")?;
    let frozen = Instant::now();
    eventually("it is stale", async || matches!(cache.health(), Health::Stale(_))).await;
    assert!(frozen.elapsed() < PATIENCE, "{:?}", frozen.elapsed());
    assert!(cache.stats().stale_since.unwrap().elapsed()? > frozen.elapsed());

    cluster.plane.signal_apiserver("CONT")?;
    let thawed = Instant::now();
    cluster.put("one/a").await?;
    until_holds(&cache, &["a"]).await;
    eventually("it is healthy", async || cache.health() == Health::Healthy).await;
    assert!(thawed.elapsed() < PATIENCE, "{:?}", thawed.elapsed());
    Ok(())
}

/// For long enough that the watch is reopened, with a delete as its last event.
async fn stay_idle(cluster: &Cluster) -> Result<()> {
    cluster.put("one/gone").await?;
    let cache = cluster.cache("one", Config::default()).await?;
    cluster.delete("one", "gone").await?;
    for _ in 0..1300 {
        sleep(Duration::from_millis(100)).await;
        assert_eq!(cache.health(), Health::Healthy);
    }
    cluster.put("one/a").await?;
    until_holds(&cache, &["a"]).await;
    let stats = cache.stats();
    assert_eq!((stats.events, stats.relists, stats.errors), (3, 0, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn rights_that_are_withdrawn_fail_reads_and_their_return_mends_them() -> Result<()> {
    let cluster = Cluster::start("").await?;
    let allow = async |verbs: &[&str]| {
        let rules = json!([{ "apiGroups": [""], "resources": ["configmaps"], "verbs": verbs }]);
        let role = json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": rules });
        crate::apply(&Api::<Role>::namespaced(cluster.client.clone(), "one"), "maps", role).await
    };
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "maps" },
        "subjects": [{ "kind": "User", "name": "limited" }],
    });
    allow(&["list", "watch"]).await?;
    crate::apply(&Api::<RoleBinding>::namespaced(cluster.client.clone(), "one"), "maps", binding).await?;
    cluster.put("two/owner").await?;
    // Open watches outlive their rights, so these are short.
    let api: Api<ConfigMap> = Api::namespaced(cluster.plane.client("limited").await?, "one");
    let inputs = Cache::watch(api, Config::default().timeout(2));
    inputs.ready().await?;

    let outcomes: Arc<Mutex<Vec<Result<(), ErrorKind>>>> = Arc::default();
    let (cache, noted) = (inputs.clone(), Arc::clone(&outcomes));
    let _running =
        Running::start(cluster.cache("two", Config::default()).await?.controller(), move |_, reads| {
            let (cache, noted) = (cache.clone(), Arc::clone(&noted));
            let reconcile = async move {
                let outcome =
                    reads.get(&cache, "one", "absent").await.map(drop).map_err(|error| error.kind());
                noted.lock().unwrap().push(outcome);
                Ok(())
            };
            reconcile.boxed()
        });
    let reconciled = async |times: usize| {
        eventually("it is reconciled", async || outcomes.lock().unwrap().len() >= times).await
    };
    reconciled(1).await;

    allow(&["list"]).await?;
    let withdrawn = Instant::now();
    reconciled(2).await;
    assert!(withdrawn.elapsed() > Duration::from_secs(15));
    assert!(matches!(inputs.health(), Health::Stale(_)));
    allow(&["list", "watch"]).await?;
    reconciled(3).await;
    assert_eq!(*outcomes.lock().unwrap(), [Ok(()), Err(ErrorKind::Forbidden), Ok(())]);
    Ok(())
}
