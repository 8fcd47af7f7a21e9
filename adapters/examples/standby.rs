//! The `operator` example as replicas that share a Lease. Each keeps its caches current, and only the leader reconciles.
//! So a standby takes over with no list, and a replica that loses the Lease can win it again.
//!
//! Run `standby NAME [ADDRESS]` once for each replica. It serves `/readyz`, `/livez`, `/metrics`, `/graph` (JSON) and
//! `/graph.mmd` (Mermaid) at that address, or else at 127.0.0.1:8080, to anybody who can connect. The graph has objects'
//! names.

mod app;

use anyhow::{Context as _, Result};
use app::{App, Context};
use axum::{Json, Router, extract::State, http::StatusCode, routing::get};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use kube_lockfree::{Caches, ControllerHandle, DependencyGraph, Election, Health};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::{sync::Arc, time::Duration};
use tokio::{net::TcpListener, task::spawn_blocking, time::sleep};

/// What the HTTP routes show.
#[derive(Clone)]
struct Shown {
    caches: Caches,
    controller: ControllerHandle,
}

fn probe(shown: &Shown, passes: fn(&Health) -> bool) -> (StatusCode, String) {
    let health = shown.caches.health();
    (if passes(&health) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, health.to_string())
}

async fn graph(State(shown): State<Shown>) -> Result<Json<DependencyGraph>, StatusCode> {
    let graph = spawn_blocking(move || shown.controller.graph()).await;
    graph.ok().flatten().map(Json).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn routes(shown: Shown, metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/readyz", get(async |State(shown): State<Shown>| probe(&shown, Health::is_ready)))
        .route("/livez", get(async |State(shown): State<Shown>| probe(&shown, Health::is_live)))
        .route("/metrics", get(async move || metrics.render()))
        .route("/graph", get(graph))
        .route("/graph.mmd", get(async |shown| graph(shown).await.map(|it| it.most_read(20).to_mermaid())))
        .with_state(shown)
}

/// Otherwise the recorder would keep each reconcile's durations until somebody scrapes them.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let replica: String = std::env::args().nth(1).context("usage: standby NAME [ADDRESS]")?;
    let address: String = std::env::args().nth(2).unwrap_or("127.0.0.1:8080".into());
    tracing_subscriber::fmt().with_env_filter("kube_lockfree=info").with_writer(std::io::stderr).init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));
    let caches = Caches::new(Client::try_default().await?);
    // A standby reconciles nothing, so nothing else would start these caches.
    let (apps, _, _) = (caches.get::<App>(), caches.get::<Secret>(), caches.get::<ConfigMap>());
    let controller = apps.controller().keep_graph().shutdown_on_signal();

    let listener = TcpListener::bind(address).await?;
    println!("port={}", listener.local_addr()?.port());
    let shown = Shown { caches: caches.clone(), controller: controller.handle() };
    tokio::spawn(axum::serve(listener, routes(shown, metrics)).into_future());
    caches.ready().await?;

    let election = Election::start(Api::default_namespaced(caches.client()), "app-operator", &replica);
    let context: Arc<Context> = Arc::new(Context { caches, secrets_on_demand: false });
    let outcome = controller.leader_election(&election).run(app::reconcile, context).await;
    election.resign().await;
    Ok(outcome?)
}
