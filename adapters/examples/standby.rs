//! The `operator` example as replicas that share a Lease. Each keeps its caches current, and only the leader reconciles.
//! So a standby takes over with no list, and a replica that loses the Lease can win it again.
//!
//! Run `standby NAME ADDRESS` once for each replica, such as `standby a 127.0.0.1:8081`. It serves `/readyz`, `/livez`,
//! `/metrics`, `/graph` (JSON) and `/graph.mmd` (Mermaid) there, to anybody who can connect. The graph has objects'
//! names.

mod app;

use anyhow::{Result, bail};
use app::{App, Context};
use axum::{Json, Router, extract::State, http::StatusCode, routing::get};
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{ConfigMap, Secret},
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, Client, runtime::watcher::Config};
use kube_lease_manager::LeaseManagerBuilder;
use kube_lockfree::{Cache, Caches, ControllerBuilder, ControllerHandle, DependencyGraph, Error, Health};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::{sync::Arc, time::Duration};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_blocking,
    time::sleep,
};

const LEASE: &str = "app-operator";
const LEASE_SECONDS: u64 = 10;

/// The Lease is renewed at half its duration. A leader that has seen no renewal for this long stops, before another
/// starts.
const RENEWAL_DEADLINE: SignedDuration = SignedDuration::from_secs(8);

/// The election hides its errors, so a leader that is cut off would go on. The Lease itself says who may work.
fn leads(caches: &Caches, replica: &str) -> bool {
    let lease = caches.get::<Lease>().get(caches.client().default_namespace(), LEASE);
    lease.and_then(|lease| lease.spec.clone()).is_some_and(|spec| {
        spec.holder_identity.as_deref() == Some(replica)
            && spec.renew_time.is_some_and(|at| Timestamp::now().duration_since(at.0) < RENEWAL_DEADLINE)
    })
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(200)).await;
    }
}

fn controller(caches: &Caches) -> ControllerBuilder<App> {
    caches.get::<App>().controller().keep_graph()
}

/// Runs a new controller for each term, and puts its handle into `latest`. It ends only if a cache has stopped.
async fn work(caches: &Caches, replica: &str, latest: watch::Sender<ControllerHandle>) -> Result<(), Error> {
    let context: Arc<Context> = Arc::new(Context { caches: caches.clone(), secrets_on_demand: false });
    loop {
        until(|| leads(caches, replica)).await;
        println!("leading");
        let builder: ControllerBuilder<App> = controller(caches);
        latest.send_replace(builder.handle());
        // Dropping the controller cancels its reconciles.
        tokio::select! {
            outcome = builder.run(app::reconcile, Arc::clone(&context)) => return outcome,
            () = until(|| !leads(caches, replica)) => println!("standing by"),
        }
    }
}

/// What the HTTP routes show.
#[derive(Clone)]
struct Shown {
    caches: Caches,
    /// That of the latest term. Its graph is empty while the replica stands by.
    controller: watch::Receiver<ControllerHandle>,
}

fn probe(shown: &Shown, passes: fn(&Health) -> bool) -> (StatusCode, String) {
    let health = shown.caches.health();
    (if passes(&health) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, health.to_string())
}

async fn graph(State(shown): State<Shown>) -> Result<Json<DependencyGraph>, StatusCode> {
    let controller: ControllerHandle = shown.controller.borrow().clone();
    let graph = spawn_blocking(move || controller.graph()).await;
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
    let Ok([replica, address]) = <[String; 2]>::try_from(Vec::from_iter(std::env::args().skip(1))) else {
        bail!("usage: standby NAME ADDRESS");
    };
    tracing_subscriber::fmt()
        .with_env_filter("kube_lockfree=info,kube_lease_manager=warn")
        .with_writer(std::io::stderr)
        .init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));

    let client = Client::try_default().await?;
    let caches = Caches::new(client.clone());
    let our_lease = Config::default().fields(&format!("metadata.name={LEASE}"));
    caches.configure(Cache::<Lease>::builder().watch(Api::default_namespaced(client.clone()), our_lease))?;
    // A cache starts, and counts towards `/readyz`, only once it is asked for. A standby's must be warm.
    let _ = (caches.get::<App>(), caches.get::<Secret>(), caches.get::<ConfigMap>(), caches.get::<Lease>());
    // Before the first term, a controller that never runs gives the empty graph.
    let (latest, controller) = watch::channel::<ControllerHandle>(controller(&caches).handle());

    let listener = TcpListener::bind(address).await?;
    println!("port={}", listener.local_addr()?.port());
    tokio::spawn(
        axum::serve(listener, routes(Shown { caches: caches.clone(), controller }, metrics)).into_future(),
    );

    caches.ready().await?;
    let election = LeaseManagerBuilder::new(client.clone(), LEASE)
        .with_namespace(client.default_namespace())
        .with_identity(&replica)
        .with_duration(LEASE_SECONDS)
        .with_grace(LEASE_SECONDS / 2);
    let (candidacy, campaign) = election.build().await?.watch().await;
    let mut terminate = signal(SignalKind::terminate())?;
    let outcome: Result<(), Error> = tokio::select! {
        outcome = work(&caches, &replica, latest) => outcome,
        _ = terminate.recv() => Ok(()),
    };
    // This releases the Lease.
    drop(candidacy);
    campaign.await??;
    Ok(outcome?)
}
