//! The `standby` example.

use crate::Http;
use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use std::time::Duration;
use testbed::{Kind, Process, Scenario, Size, built_example, eventually};
use tokio::time::sleep;

impl Http {
    async fn graph(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.get("/graph").await?)?)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_standby_takes_over_under_churn_with_no_relist_and_can_lose_and_win_again() -> Result<()> {
    let mut scenario =
        Scenario::start(&built_example("operator")?, Size { namespaces: 5, apps: 200 }).await?;
    let kubeconfig = scenario.plane.kubeconfig("limited");
    let replica =
        |name: &str| Process::start(&built_example("standby")?, &[name, "127.0.0.1:0"], &kubeconfig);
    let first = replica("first")?;
    eventually("the first leads", async || first.logged("leading") == 1).await;
    scenario.operator = replica("second")?;
    let (second, endpoints) = (&scenario.operator, Http::of(&scenario.operator).await?);
    eventually("the standby is ready", async || endpoints.get("/readyz").await.is_ok()).await;
    assert_eq!(endpoints.get("/livez").await?, "healthy");
    assert_eq!(endpoints.graph().await?["inputs"], json!([]));

    let take_over = async {
        sleep(Duration::from_secs(2)).await;
        assert_eq!(scenario.reconciles(), 0);
        first.signal("KILL")?;
        eventually("the second leads", async || second.logged("leading") == 1).await;
        Ok(())
    };
    assert!(scenario.churning(&Kind::ALL, 1, take_over).await? > 0);
    assert!(scenario.settle().await? > 100);

    let lose_and_win = async {
        let leases: Api<Lease> = Api::namespaced(scenario.plane.client("admin").await?, "default");
        let spec = json!({ "holderIdentity": "third", "leaseDurationSeconds": 6 });
        leases.patch("app-operator", &PatchParams::default(), &Patch::Merge(json!({ "spec": spec }))).await?;
        eventually("it stands by", async || second.logged("standing by") == 1).await;
        sleep(Duration::from_millis(500)).await;
        let reconciles = scenario.reconciles();
        sleep(Duration::from_secs(2)).await;
        assert_eq!(scenario.reconciles(), reconciles);
        eventually("it leads again", async || second.logged("leading") == 2).await;
        Ok(())
    };
    assert!(scenario.churning(&Kind::ALL, 2, lose_and_win).await? > 0);
    let apps = scenario.settle().await?;

    let metrics = endpoints.get("/metrics").await?;
    let relists = metrics.lines().filter_map(|line| line.strip_prefix("kube_lockfree_relists_total"));
    assert_eq!(Vec::from_iter(relists.filter_map(|line| line.rsplit(' ').next())), ["0"; 3]);
    assert!(endpoints.graph().await?["inputs"].as_array().unwrap().len() >= 2 * apps);
    assert!(endpoints.get("/graph.mmd").await?.contains(" --> "));
    Ok(())
}
