use crate::{Cluster, Http, apply};
use anyhow::Result;
use k8s_openapi::api::{
    core::v1::{Node, Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::json;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};
use testbed::eventually;

#[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Endpoint {
    address: String,
    ready: bool,
}

type View = BTreeMap<String, BTreeSet<Endpoint>>;

impl Cluster {
    async fn endpoint_slices(&self) -> Result<View> {
        let (api, mut view) = (Api::<EndpointSlice>::all(self.client.clone()), View::new());
        let managed = ListParams::default()
            .labels("endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io");
        for slice in api.list(&managed).await? {
            let service =
                format!("{}/{}", slice.namespace().unwrap(), slice.labels()["kubernetes.io/service-name"]);
            let endpoints = serde_json::to_value(&slice.endpoints)?;
            view.entry(service).or_default().extend(endpoints.as_array().into_iter().flatten().map(|it| {
                Endpoint {
                    address: it["addresses"][0].as_str().unwrap().into(),
                    ready: it["conditions"]["ready"] == true,
                }
            }));
        }
        Ok(view)
    }

    async fn put_service(&self, random: &mut fastrand::Rng, namespace: &str, number: u8) -> Result<()> {
        let mut selector = json!({ "app": random.choice(["web", "db"]) });
        if random.bool() {
            selector["track"] = random.choice(["stable", "canary"]).into();
        }
        let spec = json!({
            "selector": selector, "ports": [{ "port": 80 }], "publishNotReadyAddresses": random.u8(..5) == 0,
        });
        let api: Api<Service> = Api::namespaced(self.client.clone(), namespace);
        apply(
            &api,
            &format!("service-{number}"),
            json!({ "apiVersion": "v1", "kind": "Service", "spec": spec }),
        )
        .await
        .map(drop)
    }

    /// Deletes a Pod, or else creates or relabels it and gives it a status, as no kubelet does here.
    async fn disturb_pod(&self, random: &mut fastrand::Rng, namespace: &str, number: u8) -> Result<()> {
        let (api, name) = (Api::<Pod>::namespaced(self.client.clone(), namespace), format!("pod-{number}"));
        if random.u8(..6) == 0 && api.get_opt(&name).await?.is_some() {
            // With a grace period it stays, terminating.
            api.delete(&name, &DeleteParams::default().grace_period(random.choice([0, 3600]).unwrap()))
                .await?;
            return Ok(());
        }
        let (app, track) = (random.choice(["web", "db", "batch"]), random.choice(["stable", "canary"]));
        let labels = json!({ "app": app, "track": track });
        let spec = json!({ "nodeName": "node", "containers": [{ "name": "web", "image": "web" }] });
        apply(
            &api,
            &name,
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "labels": labels }, "spec": spec }),
        )
        .await?;
        if random.u8(..8) > 0 {
            let address = format!("10.1.{}.{number}", random.u8(..2));
            let status = json!({
                "phase": if random.u8(..12) == 0 { "Succeeded" } else { "Running" },
                "podIP": address,
                "podIPs": [{ "ip": address }],
                "conditions": [{ "type": "Ready", "status": random.choice(["True", "True", "False"]) }],
            });
            api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({ "status": status })))
                .await?;
        }
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn the_example_view_equals_the_endpoint_slices_of_the_real_controller() -> Result<()> {
    let (cluster, mut random) = (Cluster::start("").await?, fastrand::Rng::with_seed(1));
    apply(&Api::<Node>::all(cluster.client.clone()), "node", json!({ "apiVersion": "v1", "kind": "Node" }))
        .await?;
    for (namespace, number) in
        ["one", "two"].into_iter().flat_map(|it| (0..5).map(move |number| (it, number)))
    {
        cluster.put_service(&mut random, namespace, number).await?;
    }
    cluster.plane.run("start-controller-manager", &["--controllers", "endpointslice-controller"]).await?;
    let example = cluster.run("endpoints", &["127.0.0.1:0"])?;
    let (http, mut seen) = (Http::of(&example).await?, BTreeSet::new());

    for round in 0..6 {
        if round == 3 {
            cluster.plane.restart_apiserver(&[]).await?;
        }
        for _ in 0..60 {
            let (namespace, number) = (random.choice(["one", "two"]).unwrap(), random.u8(1..=20));
            match random.u8(..8) {
                0 => cluster.put_service(&mut random, namespace, number % 5).await?,
                _ => cluster.disturb_pod(&mut random, namespace, number).await?,
            }
        }
        let ours = async || serde_json::from_str::<View>(&http.get("/endpoints").await.unwrap()).unwrap();
        // Twice, and with something new, so that two views which lag alike do not pass.
        let agree = async || {
            let theirs = cluster.endpoint_slices().await.unwrap();
            ours().await == theirs && !seen.contains(&theirs) && {
                tokio::time::sleep(Duration::from_millis(1500)).await;
                ours().await == theirs && cluster.endpoint_slices().await.unwrap() == theirs
            }
        };
        eventually(&format!("the views agree after round {round}"), agree).await;
        seen.insert(ours().await);
    }
    let endpoints = seen.iter().flat_map(|view| view.values().flatten());
    let (ready, unready): (Vec<&Endpoint>, Vec<&Endpoint>) = endpoints.partition(|it| it.ready);
    assert!(ready.len() > 50, "only {} ready endpoints were compared", ready.len());
    assert!(unready.len() > 20, "only {} unready endpoints were compared", unready.len());

    let one: BTreeSet<Endpoint> = serde_json::from_str(&http.get("/endpoints/one/service-0").await?)?;
    assert_eq!(one, cluster.endpoint_slices().await?["one/service-0"]);
    assert!(http.get("/endpoints/one/missing").await.is_err());
    assert_eq!(http.get("/readyz").await?, "healthy");
    Ok(())
}
