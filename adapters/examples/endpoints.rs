//! Serves each Service's endpoints, as a view of Services and Pods: `endpoints [ADDRESS]`, by default at 127.0.0.1:8080.
//!
//! `/endpoints` has all of them, `/endpoints/NAMESPACE/NAME` those of one Service, and `/readyz` the health. Anybody
//! who can connect gets them. It needs the rights to list and watch both kinds, and knows only each Pod's primary
//! address.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{Client, core::Selector};
use kube_lockfree::{Cache, Caches, Derived, Error, Inputs, KeyRef, ObjectKey, Query};
use serde::Serialize;
use std::collections::BTreeMap;
use tokio::net::TcpListener;

#[derive(Clone, PartialEq, Serialize)]
struct Endpoint {
    address: String,
    ready: bool,
}

type View = Derived<ObjectKey, Vec<Endpoint>>;

/// All that the view uses of a Pod. No other change of it costs a computation.
fn endpoint_of(pod: &Pod) -> Option<Endpoint> {
    let status =
        pod.status.as_ref().filter(|it| !matches!(it.phase.as_deref(), Some("Succeeded" | "Failed")))?;
    let is_serving = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    Some(Endpoint {
        address: status.pod_ip.clone()?,
        ready: is_serving && pod.metadata.deletion_timestamp.is_none(),
    })
}

fn endpoints_of(
    inputs: &Inputs,
    pods: &Cache<Pod>,
    service: &Service,
) -> Result<Option<Vec<Endpoint>>, Error> {
    let Some(spec) = service.spec.as_ref().filter(|spec| spec.external_name.is_none()) else {
        return Ok(None);
    };
    // A Service with no selector selects nothing, whereas an empty `Selector` matches everything.
    let Some(labels) = spec.selector.clone().filter(|labels| !labels.is_empty()) else { return Ok(None) };
    let namespace = service.metadata.namespace.as_deref().unwrap_or_default();
    let selected = Query::all().in_namespace(namespace).matching(Selector::from_iter(labels));
    let are_all_ready = spec.publish_not_ready_addresses == Some(true);
    let endpoints = inputs.list(&pods.part(endpoint_of), &selected)?.into_iter().flatten();
    Ok(Some(endpoints.map(|it| Endpoint { ready: it.ready || are_all_ready, ..it }).collect()))
}

async fn all(State(view): State<View>) -> Json<BTreeMap<String, Vec<Endpoint>>> {
    Json(
        view.snapshot()
            .iter()
            .map(|(service, endpoints)| (service.to_string(), endpoints.to_vec()))
            .collect(),
    )
}

async fn one(
    State(view): State<View>,
    Path([namespace, name]): Path<[String; 2]>,
) -> Result<Json<Vec<Endpoint>>, StatusCode> {
    let endpoints = view.get(&KeyRef::new(&namespace, &name)).ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(endpoints.to_vec()))
}

async fn readyz(State(view): State<View>) -> (StatusCode, String) {
    let health = view.health();
    (if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, health.to_string())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    tracing_subscriber::fmt().with_env_filter("kube_lockfree=info").with_writer(std::io::stderr).init();
    let caches = Caches::new(Client::try_default().await?);
    let (services, pods): (Cache<Service>, Cache<Pod>) = (caches.get(), caches.get());
    let view: View =
        Derived::map("endpoints", &services, move |inputs, _, service| endpoints_of(inputs, &pods, service));

    // Before this, a missing row would not mean that there is no such Service.
    view.ready().await?;
    let listener = TcpListener::bind(address).await?;
    println!("port={}", listener.local_addr()?.port());
    let routes = Router::new()
        .route("/endpoints", get(all))
        .route("/endpoints/{namespace}/{name}", get(one))
        .route("/readyz", get(readyz));
    Ok(axum::serve(listener, routes.with_state(view)).await?)
}
