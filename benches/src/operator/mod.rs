//! One operator, written twice: on kube-lockfree, and on stock kube-runtime with an index kept by hand.
//!
//! Each App reads the Secrets and ConfigMaps that it names. Pods are followed too, but no App names one.

pub mod caches;
mod indexed;
pub mod live;
pub(crate) mod playback;
pub mod scenarios;
mod stage;
pub mod sweep;

use crate::OURS;
use futures::StreamExt;
use indexed::Followed;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    Api, Client, CustomResource, Resource,
    runtime::{Controller, controller::Action, watcher::Config},
};
use kube_lockfree::{Cache, Error, Reads, Tracker, Watchable};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The name of the stock contender.
pub const INDEXED: &str = "indexed";

/// The example operator's resource.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "App",
    namespaced,
    status = "AppStatus",
    schema = "disabled"
)]
#[serde(rename_all = "camelCase")]
struct AppSpec {
    secrets: Option<Vec<Input>>,
    config_maps: Option<Vec<Input>>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Input {
    name: String,
    namespace: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct AppStatus {
    observed_generation: Option<i64>,
    inputs: Vec<String>,
}

/// The namespace and name of each input.
fn located<'a>(app: &'a App, inputs: &'a Option<Vec<Input>>) -> impl Iterator<Item = (&'a str, &'a str)> {
    let namespace = |input: &'a Input| input.namespace.as_deref().or(app.metadata.namespace.as_deref());
    inputs.iter().flatten().map(move |input| (namespace(input).unwrap_or_default(), input.name.as_str()))
}

fn version_of(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

enum Inputs {
    Ours(Tracker<App>, Cache<Secret>, Cache<ConfigMap>, Cache<Pod>),
    Indexed(Followed<Secret>, Followed<ConfigMap>, Followed<Pod>),
}

async fn read_all<K: Watchable>(
    reads: &Reads<App>,
    cache: &Cache<K>,
    app: &App,
    inputs: &Option<Vec<Input>>,
) -> Result<u64, Error> {
    let mut newest = 0;
    for (namespace, name) in located(app, inputs) {
        newest = newest.max(reads.get(cache, namespace, name).await?.map_or(0, |input| version_of(&*input)));
    }
    Ok(newest)
}

/// A running operator.
struct Operator {
    inputs: Inputs,
    on_reconcile: Box<dyn Fn(u64) + Send + Sync>,
}

impl Operator {
    /// Starts `contender`. `on_reconcile` gets the newest version among an App and all that it read.
    ///
    /// With `owns`, a ConfigMap's owners are reconciled when it changes.
    async fn start(
        contender: &str,
        client: &Client,
        owns: bool,
        on_reconcile: impl Fn(u64) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (controller, inputs) =
            if contender == OURS { ours(client, owns) } else { indexed::wire(client, owns).await };
        let operator = Arc::new(Self { inputs, on_reconcile: Box::new(on_reconcile) });
        let outcomes =
            controller.run(Self::reconcile, |_, error, _| panic!("{error}"), Arc::clone(&operator));
        tokio::spawn(outcomes.for_each(async |_| ()));
        operator
    }

    async fn reconcile(app: Arc<App>, operator: Arc<Self>) -> Result<Action, Error> {
        let newest = match &operator.inputs {
            Inputs::Ours(tracker, secrets, config_maps, _) => {
                let reads = tracker.begin(&app);
                let of_secrets = read_all(&reads, secrets, &app, &app.spec.secrets).await?;
                let of_config_maps = read_all(&reads, config_maps, &app, &app.spec.config_maps).await?;
                reads.finish();
                of_secrets.max(of_config_maps)
            }
            Inputs::Indexed(secrets, config_maps, _) => {
                let reader = indexed::key_of(&*app);
                let of_secrets = secrets.read_all(&reader, located(&app, &app.spec.secrets));
                of_secrets.max(config_maps.read_all(&reader, located(&app, &app.spec.config_maps)))
            }
        };
        (operator.on_reconcile)(newest.max(version_of(&*app)));
        Ok(Action::await_change())
    }

    /// The version at which it holds a Pod.
    fn pod_version(&self, namespace: &str, name: &str) -> Option<u64> {
        let pod = match &self.inputs {
            Inputs::Ours(.., pods) => pods.get(namespace, name),
            Inputs::Indexed(.., pods) => pods.get(namespace, name),
        };
        pod.map(|pod| version_of(&*pod))
    }
}

fn ours(client: &Client, owns: bool) -> (Controller<App>, Inputs) {
    fn cache<K: Watchable<DynamicType = ()>>(client: &Client) -> Cache<K> {
        Cache::watch(Api::all(client.clone()), Config::default())
    }
    let (secrets, config_maps, pods) = (cache(client), cache(client), cache(client));
    let builder = cache::<App>(client).controller();
    let builder = if owns { builder.owns(&config_maps) } else { builder };
    let inputs = Inputs::Ours(builder.tracker(), secrets, config_maps, pods);
    (builder.build(), inputs)
}
