//! What the crate knows of the built-in kinds. `UPDATE_BUILT_IN=1` rewrites its two JSON files.

use crate::{APPLY, Call, MERGE, both, elements};
use anyhow::Result;
use kube::Client;
use serde_json::{Value, json};
use std::{collections::BTreeMap, env, fs};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/server");

/// `core.v1.Pod` for `io.k8s.api.core.v1.Pod`, or for a reference to that.
fn short(name: &str) -> String {
    let words = Vec::from_iter(name.split('.'));
    words[words.len() - 3..].join(".")
}

/// Keeps what decoding and merging need, and notes the types that it refers to.
fn reduced(schema: &Value, referred: &mut Vec<String>) -> Value {
    let kept =
        ["type", "default", "x-kubernetes-list-type", "x-kubernetes-list-map-keys", "x-kubernetes-map-type"];
    let mut result =
        Value::from_iter(kept.into_iter().filter_map(|field| Some((field, schema.get(field)?.clone()))));
    if let Some(reference) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
        result["$ref"] = json!(short(reference));
        referred.push(reference.rsplit('/').next().unwrap().into());
    }
    if schema["format"] == "byte" {
        result["format"] = json!("byte");
    }
    if schema["x-kubernetes-list-type"].is_null()
        && schema["x-kubernetes-patch-strategy"].as_str().is_some_and(|it| it.contains("merge"))
    {
        let key = schema.get("x-kubernetes-patch-merge-key");
        result["x-kubernetes-list-type"] = json!(if key.is_some() { "map" } else { "set" });
        result["x-kubernetes-list-map-keys"] = Value::from_iter(key.cloned());
    }
    for field in ["items", "additionalProperties"].into_iter().filter(|field| schema[field].is_object()) {
        result[field] = reduced(&schema[field], referred);
    }
    match schema["properties"].as_object() {
        Some(properties) => {
            result["properties"] =
                properties.iter().map(|(name, it)| (name.clone(), reduced(it, referred))).collect()
        }
        None if schema["type"] == "object" && schema["additionalProperties"].is_null() => {
            result["x-kubernetes-preserve-unknown-fields"] = json!(true);
        }
        None => {}
    }
    // A list is atomic unless it says otherwise.
    result
        .as_object_mut()
        .unwrap()
        .retain(|field, value| field != "x-kubernetes-list-type" || value != "atomic");
    result.sort_all_objects();
    result
}

/// The name and the text of each file.
async fn documents(client: &Client) -> Result<[(&str, String); 2]> {
    let (mut kinds, mut schemas) = (Vec::<String>::new(), BTreeMap::<String, Value>::new());
    let index = Call::get("/openapi/v3").expect_ok(client).await?;
    let is_a_version =
        |path: &&String| *path == "api/v1" || path.starts_with("apis/") && path.matches('/').count() == 2;
    for path in
        std::collections::BTreeSet::from_iter(index["paths"].as_object().unwrap().keys().filter(is_a_version))
    {
        let (discovery, open_api) = (
            Call::get(format!("/{path}")).expect_ok(client).await?,
            Call::get(format!("/openapi/v3/{path}")).expect_ok(client).await?,
        );
        let (api_version, defined) = (
            discovery["groupVersion"].as_str().unwrap(),
            open_api["components"]["schemas"].as_object().unwrap(),
        );
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resources = BTreeMap::from_iter(
            elements(&discovery["resources"]).iter().map(|it| (it["name"].as_str().unwrap(), it)),
        );
        for (plural, resource) in
            resources.iter().filter(|(_, it)| elements(&it["verbs"]).contains(&json!("watch")))
        {
            let kind = json!({ "group": group, "version": version, "kind": resource["kind"] });
            let (name, _) = defined
                .iter()
                .find(|(_, it)| elements(&it["x-kubernetes-group-version-kind"]).contains(&kind))
                .unwrap();
            let mut served = json!({
                "apiVersion": api_version, "kind": resource["kind"], "plural": plural, "schema": short(name),
                "isNamespaced": resource["namespaced"], "hasStatus": resources.contains_key(&*format!("{plural}/status")),
            });
            served.sort_all_objects();
            kinds.push(served.to_string());
            let mut referred = vec![name.clone()];
            while let Some(name) = referred.pop() {
                schemas.entry(short(&name)).or_insert_with(|| match name.ends_with(".Quantity") {
                    true => json!({ "format": "quantity" }),
                    false => reduced(&defined[&name], &mut referred),
                });
            }
        }
    }
    let schemas = Vec::from_iter(schemas.iter().map(|(name, schema)| format!("{name:?}:{schema}")));
    Ok([
        ("built_in_kinds.json", format!("[\n{}\n]\n", kinds.join(",\n"))),
        ("built_in_schemas.json", format!("{{\n{}\n}}\n", schemas.join(",\n"))),
    ])
}

/// A collection's URL, the kind, a valid object, and a valid change of it.
fn samples() -> Vec<(&'static str, &'static str, Value, Value)> {
    let selector = json!({ "matchLabels": { "a": "x" } });
    let pod =
        |restarts: &str| json!({ "containers": [{ "name": "a", "image": "x" }], "restartPolicy": restarts });
    let template = |restarts: &str| json!({ "metadata": { "labels": { "a": "x" } }, "spec": pod(restarts) });
    let (spec, workload) = (
        |spec: Value| json!({ "spec": spec }),
        json!({ "spec": { "selector": selector, "template": template("Always") } }),
    );
    let (job, slower) =
        (spec(json!({ "template": template("Never") })), spec(json!({ "minReadySeconds": 3 })));
    let claim =
        spec(json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } }));
    let (backend, noted) = (
        |name: &str| {
            spec(json!({ "defaultBackend": { "service": { "name": name, "port": { "number": 1 } } } }))
        },
        json!({ "metadata": { "annotations": { "a": "x" } } }),
    );
    let scaler = spec(
        json!({ "maxReplicas": 2, "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": "a" } }),
    );
    vec![
        (
            "api/v1/namespaces/one/pods",
            "Pod",
            spec(pod("Always")),
            spec(json!({ "activeDeadlineSeconds": 9 })),
        ),
        (
            "api/v1/namespaces/one/services",
            "Service",
            spec(json!({ "ports": [{ "port": 1 }] })),
            spec(json!({ "selector": { "a": "x" } })),
        ),
        (
            "api/v1/namespaces/one/serviceaccounts",
            "ServiceAccount",
            json!({}),
            json!({ "automountServiceAccountToken": true }),
        ),
        ("api/v1/namespaces/one/endpoints", "Endpoints", json!({}), noted.clone()),
        ("api/v1/namespaces/one/limitranges", "LimitRange", json!({}), noted.clone()),
        (
            "api/v1/namespaces/one/resourcequotas",
            "ResourceQuota",
            json!({}),
            spec(json!({ "hard": { "services.loadbalancers": "9" } })),
        ),
        (
            "api/v1/namespaces/one/podtemplates",
            "PodTemplate",
            json!({ "template": template("Always") }),
            json!({ "template": template("Never") }),
        ),
        (
            "api/v1/namespaces/one/replicationcontrollers",
            "ReplicationController",
            spec(json!({ "template": template("Always") })),
            slower.clone(),
        ),
        ("api/v1/namespaces/one/persistentvolumeclaims", "PersistentVolumeClaim", claim, noted.clone()),
        ("api/v1/nodes", "Node", json!({}), spec(json!({ "unschedulable": true }))),
        ("apis/apps/v1/namespaces/one/deployments", "Deployment", workload.clone(), noted.clone()),
        ("apis/apps/v1/namespaces/one/replicasets", "ReplicaSet", workload.clone(), noted.clone()),
        ("apis/apps/v1/namespaces/one/statefulsets", "StatefulSet", workload.clone(), slower.clone()),
        ("apis/apps/v1/namespaces/one/daemonsets", "DaemonSet", workload, slower),
        ("apis/batch/v1/namespaces/one/jobs", "Job", job.clone(), spec(json!({ "parallelism": 2 }))),
        (
            "apis/batch/v1/namespaces/one/cronjobs",
            "CronJob",
            spec(json!({ "schedule": "@daily", "jobTemplate": job })),
            spec(json!({ "suspend": true })),
        ),
        (
            "apis/autoscaling/v2/namespaces/one/horizontalpodautoscalers",
            "HorizontalPodAutoscaler",
            scaler,
            spec(json!({ "maxReplicas": 3 })),
        ),
        ("apis/networking.k8s.io/v1/namespaces/one/ingresses", "Ingress", backend("a"), backend("b")),
        (
            "apis/networking.k8s.io/v1/namespaces/one/networkpolicies",
            "NetworkPolicy",
            spec(json!({})),
            spec(json!({ "podSelector": selector })),
        ),
        (
            "apis/networking.k8s.io/v1/ingressclasses",
            "IngressClass",
            spec(json!({ "controller": "example.com/a" })),
            noted.clone(),
        ),
        (
            "apis/discovery.k8s.io/v1/namespaces/one/endpointslices",
            "EndpointSlice",
            json!({ "addressType": "IPv4" }),
            json!({ "metadata": { "labels": { "a": "x" } } }),
        ),
        ("apis/rbac.authorization.k8s.io/v1/namespaces/one/roles", "Role", json!({}), noted.clone()),
        ("apis/rbac.authorization.k8s.io/v1/clusterroles", "ClusterRole", json!({}), noted.clone()),
        (
            "apis/scheduling.k8s.io/v1/priorityclasses",
            "PriorityClass",
            json!({ "value": 1 }),
            json!({ "description": "x" }),
        ),
        (
            "apis/storage.k8s.io/v1/storageclasses",
            "StorageClass",
            json!({ "provisioner": "example.com/a" }),
            json!({ "allowVolumeExpansion": true }),
        ),
        ("apis/storage.k8s.io/v1/csidrivers", "CSIDriver", spec(json!({})), noted.clone()),
        ("apis/node.k8s.io/v1/runtimeclasses", "RuntimeClass", json!({ "handler": "a" }), noted.clone()),
        (
            "apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            "ValidatingWebhookConfiguration",
            json!({}),
            noted,
        ),
    ]
}

/// For each sample: its generations, whether a replace needs a version or creates, and what a delete answers.
async fn rules(client: &Client) -> Result<Vec<String>> {
    let mut rules: Vec<String> = Vec::new();
    for (url, kind, mut object, change) in samples() {
        object["metadata"]["name"] = json!("sample");
        let (collection, url) = (format!("/{url}"), format!("/{url}/sample"));
        let (creates, _) = Call::new("PUT", format!("{url}?dryRun=All"), object.clone()).send(client).await?;
        let created = Call::new("POST", collection, object).expect_ok(client).await?;
        let mut changed = Call::patch(MERGE, &url, change).expect_ok(client).await?;
        // An admission plugin gives some kinds a finalizer.
        changed["metadata"]["finalizers"].take();
        changed["metadata"]["resourceVersion"].take();
        let generations = [&created, &changed].map(|it| it["metadata"]["generation"].to_string());
        let (replaces, _) = Call::new("PUT", &url, changed).send(client).await?;
        let deleted = Call::new("DELETE", &url, json!({})).expect_ok(client).await?;
        rules.push(format!(
            "{kind}: {generations:?} {creates} {replaces} {} {}",
            deleted["kind"], deleted["metadata"]["finalizers"]
        ));
    }
    Ok(rules)
}

/// What each applier owns of a Deployment, and the containers that result, as one adds a sidecar and drops it again.
async fn shared_deployment(client: &Client) -> Result<Vec<Value>> {
    let main = json!({ "name": "main", "image": "x", "ports": [{ "containerPort": 1 }], "env": [{ "name": "A", "value": "1" }] });
    let sidecar = json!([{ "name": "sidecar", "image": "y" }, { "name": "main", "env": [{ "name": "B", "value": "2" }] }]);
    let mut outcomes: Vec<Value> = Vec::new();
    for (manager, containers) in [
        ("first", json!([main])),
        ("second", sidecar),
        ("second", json!([{ "name": "main", "image": "z" }])),
        ("second", json!([])),
    ] {
        let template =
            json!({ "metadata": { "labels": { "a": "x" } }, "spec": { "containers": containers } });
        let spec = json!({ "selector": { "matchLabels": { "a": "x" } }, "template": template });
        let applied = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "shared" }, "spec": spec });
        let url = format!("/apis/apps/v1/namespaces/one/deployments/shared?fieldManager={manager}");
        let (code, answer) = Call::patch(APPLY, url, applied).send(client).await?;
        let owned = Value::from_iter(
            elements(&answer["metadata"]["managedFields"]).iter().map(|it| it["fieldsV1"].clone()),
        );
        let containers = elements(&answer["spec"]["template"]["spec"]["containers"]).iter();
        let containers =
            Value::from_iter(containers.map(|it| json!([it["name"], it["image"], it["env"], it["ports"]])));
        outcomes.push(json!([code, owned, containers, answer["details"]["causes"]]));
    }
    Ok(outcomes)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn the_schemas_and_the_rules_of_built_in_kinds_are_the_real_ones() -> Result<()> {
    let (_plane, [real, ours]) = both().await?;
    for (name, text) in documents(&real).await? {
        if env::var_os("UPDATE_BUILT_IN").is_some() {
            fs::write(format!("{FOLDER}/{name}"), &text)?;
        }
        assert!(
            fs::read_to_string(format!("{FOLDER}/{name}"))? == text,
            "{name} differs from the server's documents"
        );
    }

    Call::new("POST", "/api/v1/namespaces/one/serviceaccounts", json!({ "metadata": { "name": "default" } }))
        .expect_ok(&real)
        .await?;
    let differences = Vec::from_iter(
        rules(&real).await?.into_iter().zip(rules(&ours).await?).filter(|(real, ours)| real != ours),
    );
    assert!(differences.is_empty(), "the real ones, and ours: {differences:#?}");
    assert_eq!(shared_deployment(&real).await?, shared_deployment(&ours).await?);
    Ok(())
}
