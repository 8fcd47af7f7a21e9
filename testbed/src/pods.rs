//! Generated Pods of about 8 KB of JSON, as a Deployment and a kubelet would leave them.

use crate::{ControlPlane, Fleet};
use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams},
};
use serde_json::{Map, Value, json};

const NAMESPACES: usize = 40;
const REPLICAS: usize = 20;

/// Hexadecimal digits that depend on `seed` alone.
fn digest(seed: usize, len: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    (0..len).map(|_| rng.digit(16)).collect()
}

fn container(role: &str, port: usize, set: usize) -> Value {
    let settings = (0..8)
        .map(|at| json!({ "name": format!("SETTING_{port}_{at}"), "value": digest(set + port * at, 24) }));
    let node = json!({ "name": "NODE", "valueFrom": { "fieldRef": { "apiVersion": "v1", "fieldPath": "spec.nodeName" } } });
    let probe = |path: &str| json!({ "httpGet": { "path": path, "port": port, "scheme": "HTTP" }, "periodSeconds": 10 });
    json!({
        "name": role,
        "image": format!("registry.example.com/shop/{role}:{}", digest(set, 8)),
        "command": [format!("/bin/{role}"), format!("--listen=:{port}"), "--log-format=json"],
        "env": Vec::from_iter(settings.chain([node])),
        "ports": [{ "name": role, "containerPort": port, "protocol": "TCP" }],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": { "limits": { "memory": "1Gi" }, "requests": { "cpu": "250m", "memory": "256Mi" } },
        "securityContext": { "readOnlyRootFilesystem": true, "runAsNonRoot": true },
        "volumeMounts": [{ "name": "settings", "mountPath": "/settings" }, { "name": "scratch", "mountPath": "/tmp" }],
    })
}

fn status(number: usize, containers: &[Value]) -> Value {
    let since = format!("2026-01-01T{:02}:{:02}:00Z", number / 60 % 24, number % 60);
    let [pod_ip, host_ip] = [number, number / 30].map(|at| format!("10.{}.{}.9", at / 256 % 256, at % 256));
    let condition = |kind: &str| json!({ "type": kind, "status": "True", "lastTransitionTime": since });
    let running = |(at, container): (usize, &Value)| {
        json!({
            "name": container["name"], "image": container["image"], "ready": true, "started": true, "restartCount": 0,
            "imageID": format!("sha256:{}", digest(number / REPLICAS + at, 64)),
            "containerID": format!("containerd://{}", digest(number * 2 + at, 64)),
            "state": { "running": { "startedAt": since } },
        })
    };
    json!({
        "phase": "Running", "startTime": since,
        "hostIP": host_ip, "hostIPs": [{ "ip": host_ip }], "podIP": pod_ip, "podIPs": [{ "ip": pod_ip }],
        "conditions": (["PodScheduled", "Initialized", "ContainersReady", "Ready"].map(condition)),
        "containerStatuses": Vec::from_iter(containers.iter().enumerate().map(running)),
    })
}

/// The Pod with this number, without what a server adds. Twenty in a row share a template.
fn pod(number: usize) -> Value {
    let set = number / REPLICAS;
    let (app, template) = (format!("shop-{set}"), digest(set, 10));
    let containers = [container("server", 8080, set), container("sidecar", 9090, set)];
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": true,
        "name": format!("{app}-{template}"), "uid": digest(set, 36),
    });
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "namespace": format!("shops-{}", set % NAMESPACES),
            "name": format!("{app}-{template}-{number}"),
            "labels": { "app": app, "pod-template-hash": template, "team": format!("team-{}", set % 7) },
            "annotations": { "example.com/settings-digest": digest(set, 64) },
            "ownerReferences": [owner],
        },
        "status": status(number, &containers),
        "spec": {
            "nodeName": format!("node-{}", number / 30),
            "containers": containers,
            "volumes": [{ "name": "settings", "configMap": { "name": app } }, { "name": "scratch", "emptyDir": {} }],
        },
    })
}

/// The fields of `value`, in the form of `fieldsV1`.
fn fields(value: &Value) -> Value {
    let keyed = |item: &Value| {
        let key = item.get("name").or(item.get("type"))?;
        Some((format!("k:{}", json!({ "name": key })), fields(item)))
    };
    Value::Object(match value {
        Value::Object(object) => {
            object.iter().map(|(key, value)| (format!("f:{key}"), fields(value))).collect()
        }
        Value::Array(items) => items.iter().filter_map(keyed).collect(),
        _ => Map::new(),
    })
}

/// The Pod with this number, with managed fields such as a server would add.
pub fn as_stored(number: usize) -> Value {
    let mut pod = pod(number);
    let entry = |(manager, part): (&str, &str)| {
        let fields = fields(&json!({ part: pod[part] }));
        json!({ "manager": manager, "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields })
    };
    pod["metadata"]["managedFields"] =
        json!([("kube-controller-manager", "spec"), ("kubelet", "status")].map(entry));
    pod
}

/// Creates the first `count` Pods on a real server, with their namespaces and status.
pub async fn seed(client: &Client, count: usize) -> Result<()> {
    let add_namespace = async |at: usize| ControlPlane::add_namespace(client, &format!("shops-{at}")).await;
    Fleet::for_each(0..NAMESPACES, add_namespace).await?;
    Fleet::for_each(0..count, async |number| {
        let pod: DynamicObject = serde_json::from_value(pod(number))?;
        let [namespace, name] =
            [&pod.metadata.namespace, &pod.metadata.name].map(|it| it.as_deref().unwrap_or_default());
        let api: Api<DynamicObject> =
            Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
        api.create(
            &PostParams { field_manager: Some("kube-controller-manager".into()), dry_run: false },
            &pod,
        )
        .await?;
        let as_kubelet = PatchParams { field_manager: Some("kubelet".into()), ..PatchParams::default() };
        api.patch_status(name, &as_kubelet, &Patch::Merge(json!({ "status": pod.data["status"] }))).await?;
        Ok(())
    })
    .await
}
