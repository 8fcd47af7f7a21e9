//! Services with 20 Pods each, and changes of those Pods of which one in ten changes a Service's addresses.

use crate::keys;
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};
use std::net::{IpAddr, Ipv4Addr};

const PODS_PER_SERVICE: usize = 20;
const SERVICES_PER_NAMESPACE: usize = 20;

/// The last of each so many changes is the one that matters.
pub(super) const CHANGES_PER_EFFECT: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Serving,
    Unready,
    Relabelled,
}

pub(super) struct Churn {
    pods: Vec<State>,
    changes: usize,
    random: fastrand::Rng,
}

/// The namespace and name of a Service.
pub(super) fn names(service: usize) -> [String; 2] {
    [format!("tenant-{:04}", service / SERVICES_PER_NAMESPACE), keys::name(service)]
}

fn address(pod: usize) -> IpAddr {
    Ipv4Addr::from_bits(10 << 24 | pod as u32).into()
}

impl Churn {
    pub(super) fn new(services: usize) -> Self {
        Self {
            pods: vec![State::Serving; services * PODS_PER_SERVICE],
            changes: 0,
            random: fastrand::Rng::with_seed(1),
        }
    }

    pub(super) fn pods(&self) -> usize {
        self.pods.len()
    }

    pub(super) fn services(&self) -> Vec<Service> {
        let service = |[namespace, name]: [String; 2]| {
            let metadata =
                json!({ "namespace": namespace, "name": name, "uid": name, "resourceVersion": "1" });
            serde_json::from_value(json!({ "metadata": metadata, "spec": { "selector": { "app": name } } }))
                .unwrap()
        };
        (0..self.pods.len() / PODS_PER_SERVICE).map(names).map(service).collect()
    }

    /// A Pod as it is now.
    pub(super) fn pod(&self, pod: usize) -> Value {
        let ([namespace, service], state) = (names(pod / PODS_PER_SERVICE), self.pods[pod]);
        let app = if state == State::Relabelled { "quarantined" } else { &service };
        let ready = if state == State::Unready { "False" } else { "True" };
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": namespace,
                "name": format!("{service}-{}", pod % PODS_PER_SERVICE),
                "uid": keys::uid(pod),
                "resourceVersion": (self.changes + 1).to_string(),
                "labels": { "app": app, "tier": "web" },
                "annotations": { "example.com/heartbeat": self.changes.to_string() },
            },
            "spec": {
                "nodeName": format!("node-{}", pod % 500),
                "containers": [{ "name": "web", "image": "web:1.0" }],
            },
            "status": {
                "phase": "Running",
                "podIP": address(pod),
                "conditions": [{ "type": "Ready", "status": ready }],
            },
        })
    }

    /// Changes a random Pod, and gives it and its Service.
    pub(super) fn change(&mut self) -> (Value, usize) {
        self.changes += 1;
        let pod = self.random.usize(..self.pods.len());
        if self.changes.is_multiple_of(CHANGES_PER_EFFECT) {
            self.pods[pod] = match self.pods[pod] {
                State::Serving if self.random.bool() => State::Unready,
                State::Serving => State::Relabelled,
                _ => State::Serving,
            };
        }
        (self.pod(pod), pod / PODS_PER_SERVICE)
    }

    /// What a view must show.
    pub(super) fn addresses(&self, service: usize) -> Vec<IpAddr> {
        let pods = service * PODS_PER_SERVICE..(service + 1) * PODS_PER_SERVICE;
        pods.filter(|pod| self.pods[*pod] == State::Serving).map(address).collect()
    }
}
