//! The example operator on plain kube-runtime: reflectors for its inputs, and mappers that scan the store.

use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, CustomResource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use kube_lockfree::Watchable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// The example's resource, which it must match in size.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
#[serde(rename_all = "camelCase")]
struct AppSpec {
    secrets: Option<Vec<Input>>,
    config_maps: Option<Vec<Input>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Input {
    name: String,
    namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AppStatus {
    observed_generation: Option<i64>,
    inputs: Vec<String>,
}

struct Context(Client, Store<Secret>, Store<ConfigMap>);

/// The namespace and name of each input.
fn located<'a>(app: &'a App, inputs: &'a Option<Vec<Input>>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let namespace = |input: &'a Input| input.namespace.as_deref().or(app.metadata.namespace.as_deref());
    inputs.iter().flatten().map(move |input| (namespace(input).unwrap_or_default(), input.name.as_str()))
}

async fn describe<K: Watchable<DynamicType = ()>>(
    store: &Store<K>,
    app: &App,
    inputs: &Option<Vec<Input>>,
) -> Vec<String> {
    store.wait_until_ready().await.expect("the controller owns the writer");
    let describe = |(namespace, name): (&str, &str)| {
        let version =
            store.get(&ObjectRef::new(name).within(namespace)).and_then(|found| found.resource_version());
        format!("{}/{namespace}/{name}@{}", K::kind(&()), version.as_deref().unwrap_or("missing"))
    };
    located(app, inputs).map(describe).collect()
}

async fn reconcile(app: Arc<App>, context: Arc<Context>) -> kube::Result<Action> {
    let (Context(client, secrets, config_maps), namespace) = (&*context, app.namespace().unwrap_or_default());
    println!("reconciled {namespace}/{}", app.name_any());
    let mut inputs = BTreeSet::from_iter(describe(secrets, &app, &app.spec.secrets).await);
    inputs.extend(describe(config_maps, &app, &app.spec.config_maps).await);
    let status = AppStatus { observed_generation: app.metadata.generation, inputs: Vec::from_iter(inputs) };
    if app.status.as_ref() != Some(&status) {
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        Api::<App>::namespaced(client.clone(), &namespace)
            .patch_status(&app.name_any(), &PatchParams::default(), &patch)
            .await?;
    }
    Ok(Action::await_change())
}

fn note_lists<K>(event: &watcher::Event<K>) {
    if let watcher::Event::InitDone = event {
        eprintln!("watch recovered by listing");
    }
}

fn reflect<K: Watchable<DynamicType = ()>>(
    client: &Client,
) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + use<K>) {
    let (store, writer) = reflector::store();
    (
        store,
        watcher(Api::all(client.clone()), watcher::Config::default())
            .inspect_ok(note_lists)
            .reflect(writer)
            .touched_objects(),
    )
}

fn readers<K: Watchable>(
    apps: Store<App>,
    inputs: fn(&App) -> &Option<Vec<Input>>,
) -> impl Fn(K) -> Vec<ObjectRef<App>> {
    move |changed| {
        let (namespace, name) = (changed.namespace().unwrap_or_default(), changed.name_any());
        let reads_it =
            |app: &App| located(app, inputs(app)).any(|input| input.1 == name && input.0 == namespace);
        apps.state_filter(reads_it).iter().map(|app| ObjectRef::from_obj(&**app)).collect()
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // The example's logger, as it counts towards resident memory.
    tracing_subscriber::fmt().with_env_filter("stock=info").with_writer(std::io::stderr).init();
    let client = Client::try_default().await?;
    let ((secrets, secret_events), (config_maps, config_map_events)) = (reflect(&client), reflect(&client));
    let (apps, app_events) = reflect::<App>(&client);
    Controller::for_stream(app_events, apps.clone())
        .watches_stream(secret_events, readers(apps.clone(), |app| &app.spec.secrets))
        .watches_stream(config_map_events, readers(apps, |app| &app.spec.config_maps))
        .with_config(Config::default().concurrency(16))
        .shutdown_on_signal()
        .run(
            reconcile,
            |_, _, _| Action::requeue(Duration::from_secs(2)),
            Arc::new(Context(client, secrets, config_maps)),
        )
        .for_each(async |outcome| outcome.err().iter().for_each(|error| eprintln!("{error}")))
        .await;
    Ok(())
}
