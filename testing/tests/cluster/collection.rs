//! What is left after deletes, against kube-controller-manager.

use crate::{Call, MERGE, both, elements};
use anyhow::Result;
use fastrand::Rng;
use kube::Client;
use serde_json::{Value, json};
use testbed::eventually;

const MAPS: &str = "/api/v1/namespaces/one/configmaps";
const TREES: usize = 12;
const SIZE: usize = 5;

/// Each object of a tree has up to two earlier ones as its owners, and some have a finalizer.
async fn plant(client: &Client, rng: &mut Rng, tree: usize) -> Result<()> {
    let mut references: Vec<Value> = Vec::new();
    for number in 0..SIZE {
        let count = rng.usize(1..=2);
        let mut owners = rng.choose_multiple(references.iter().cloned(), count);
        owners.iter_mut().for_each(|owner| owner["blockOwnerDeletion"] = json!(rng.bool()));
        let (name, finalizers) =
            (format!("t{tree}-{number}"), Vec::from_iter((rng.u8(..4) == 0).then_some("example.com/a")));
        let object =
            json!({ "metadata": { "name": name, "ownerReferences": owners, "finalizers": finalizers } });
        let created = Call::new("POST", MAPS, object).expect_ok(client).await?;
        references.push(json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": created["metadata"]["uid"] }));
    }
    Ok(())
}

/// Each object's name, owners and finalizers, and whether it is being deleted.
async fn remains(client: &Client) -> Vec<String> {
    let list = Call::get("/api/v1/configmaps?fieldSelector=metadata.namespace!%3Dkube-system")
        .expect_ok(client)
        .await
        .unwrap();
    let describe = |metadata: &Value| {
        let owners =
            Value::from_iter(elements(&metadata["ownerReferences"]).iter().map(|it| it["name"].clone()));
        format!(
            "{} {owners} {} {}",
            metadata["name"],
            metadata["finalizers"],
            metadata["deletionTimestamp"].is_string()
        )
    };
    elements(&list["items"]).iter().map(|it| describe(&it["metadata"])).collect()
}

async fn require_agreement([real, ours]: &[Client; 2]) -> usize {
    let expected = remains(ours).await;
    let agrees = async || {
        let found = remains(real).await;
        let only_in = |one: &[String], other: &[String]| {
            Vec::from_iter(one.iter().filter(|it| !other.contains(it)).cloned())
        };
        println!("only real: {:?}; only ours: {:?}", only_in(&found, &expected), only_in(&expected, &found));
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        found == expected && remains(real).await == expected
    };
    eventually("the real cluster has come to the same", agrees).await;
    expected.len()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn dependents_are_collected_as_by_the_controller_manager() -> Result<()> {
    let (plane, clients) = both().await?;
    for client in &clients {
        let mut rng = Rng::with_seed(1);
        for tree in 0..TREES {
            plant(client, &mut rng, tree).await?;
        }
        // An owner in another namespace counts as gone.
        let owner =
            Call::new("POST", MAPS, json!({ "metadata": { "name": "far" } })).expect_ok(client).await?;
        let owners = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "far", "uid": owner["metadata"]["uid"] }]);
        for metadata in [json!({ "name": "astray", "ownerReferences": owners }), json!({ "name": "plain" })] {
            Call::new("POST", "/api/v1/namespaces/one-two/configmaps", json!({ "metadata": metadata }))
                .expect_ok(client)
                .await?;
        }
    }
    plane.run("start-controller-manager", &["--controllers=garbagecollector,namespace"]).await?;
    assert_eq!(require_agreement(&clients).await, TREES * SIZE + 2);

    for client in &clients {
        for (tree, policy) in (0..TREES).zip(["Background", "Foreground", "Orphan"].iter().cycle()) {
            let url = format!("{MAPS}/t{tree}-{}", tree / 3 % 2);
            Call::new("DELETE", url, json!({ "propagationPolicy": policy })).expect_ok(client).await?;
        }
        Call::new("DELETE", "/api/v1/namespaces/one-two", json!({})).expect_ok(client).await?;
    }
    let held = require_agreement(&clients).await;
    for client in &clients {
        for object in elements(&Call::get(MAPS).expect_ok(client).await?["items"]) {
            let others =
                elements(&object["metadata"]["finalizers"]).iter().filter(|it| *it != "example.com/a");
            let patch = json!({ "metadata": { "finalizers": Value::from_iter(others.cloned()) } });
            Call::patch(MERGE, format!("{MAPS}/{}", object["metadata"]["name"].as_str().unwrap()), patch)
                .send(client)
                .await?;
        }
    }
    let left = require_agreement(&clients).await;
    assert!(TREES < left && left < held && held < TREES * SIZE, "{left} and {held}");
    Ok(())
}
