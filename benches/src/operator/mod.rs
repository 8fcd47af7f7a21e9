//! One operator, written twice: on kube-lockfree, and on stock kube-runtime with an index kept by hand.
//!
//! Each App reads the Secrets and ConfigMaps that it names. Pods are followed too, but no App names one.

pub mod caches;
pub mod controllers;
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
    runtime::{controller, watcher::Config},
};
use kube_lockfree::{Action, Cache, Error, Reads, Watchable};
use serde::{Deserialize, Serialize};
use std::{convert::Infallible, sync::Arc, time::Duration};

/// The name of the stock contender.
pub const INDEXED: &str = "indexed";

/// Our default, which both contenders get.
const CONCURRENCY: u16 = 16;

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

async fn read_all<K: Watchable>(
    reads: &Reads,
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

/// How an operator is set up.
#[derive(Clone, Copy)]
struct Options {
    /// Whether a ConfigMap's owners are reconciled when it changes.
    owns: bool,
    concurrency: u16,
    /// How long a reconcile waits after its reads, as if for a server.
    wait: Option<Duration>,
}

impl Options {
    const PLAIN: Self = Self { owns: false, concurrency: CONCURRENCY, wait: None };
}

/// What a reconcile does after its reads.
struct Work {
    on_reconcile: Box<dyn Fn(u64) + Send + Sync>,
    wait: Option<Duration>,
}

impl Work {
    async fn run(&self, app: &App, newest_input: u64) {
        (self.on_reconcile)(newest_input.max(version_of(app)));
        if let Some(wait) = self.wait {
            tokio::time::sleep(wait).await;
        }
    }
}

/// A running operator, as its Pods.
enum Operator {
    Ours(Cache<Pod>),
    Indexed(Followed<Pod>),
}

impl Operator {
    /// Starts `contender`. `on_reconcile` gets the newest version among an App and all that it read.
    async fn start(
        contender: &str,
        client: &Client,
        options: Options,
        on_reconcile: impl Fn(u64) + Send + Sync + 'static,
    ) -> Self {
        let work = Work { on_reconcile: Box::new(on_reconcile), wait: options.wait };
        if contender == OURS {
            start_ours(client, options, work)
        } else {
            start_indexed(client, options, work).await
        }
    }

    /// The version at which it holds a Pod.
    fn pod_version(&self, namespace: &str, name: &str) -> Option<u64> {
        let pod = match self {
            Self::Ours(pods) => pods.get(namespace, name),
            Self::Indexed(pods) => pods.get(namespace, name),
        };
        pod.map(|pod| version_of(&*pod))
    }
}

fn start_ours(client: &Client, options: Options, work: Work) -> Operator {
    type Context = (Cache<Secret>, Cache<ConfigMap>, Cache<Pod>, Work);

    fn cache<K: Watchable<DynamicType = ()>>(client: &Client) -> Cache<K> {
        Cache::watch(Api::all(client.clone()), Config::default())
    }

    async fn reconcile(app: Arc<App>, reads: Reads, context: Arc<Context>) -> Result<Action, Error> {
        let (secrets, config_maps, _, work) = &*context;
        let of_secrets = read_all(&reads, secrets, &app, &app.spec.secrets).await?;
        let of_config_maps = read_all(&reads, config_maps, &app, &app.spec.config_maps).await?;
        work.run(&app, of_secrets.max(of_config_maps)).await;
        Ok(Action::await_change())
    }

    let (secrets, config_maps, pods) = (cache(client), cache(client), cache(client));
    let builder = cache::<App>(client).controller().concurrency(options.concurrency);
    let builder = if options.owns { builder.owns(&config_maps) } else { builder };
    let controller = builder.run(reconcile, Arc::new((secrets, config_maps, pods.clone(), work)));
    tokio::spawn(controller.error_policy(|_, error, _| panic!("{error}")));
    Operator::Ours(pods)
}

async fn start_indexed(client: &Client, options: Options, work: Work) -> Operator {
    type Context = (Followed<Secret>, Followed<ConfigMap>, Work);

    async fn reconcile(app: Arc<App>, context: Arc<Context>) -> Result<controller::Action, Infallible> {
        let ((secrets, config_maps, work), reader) = (&*context, indexed::key_of(&*app));
        let of_secrets = secrets.read_all(&reader, located(&app, &app.spec.secrets));
        let of_config_maps = config_maps.read_all(&reader, located(&app, &app.spec.config_maps));
        work.run(&app, of_secrets.max(of_config_maps)).await;
        Ok(controller::Action::await_change())
    }

    let (controller, (secrets, config_maps, pods)) = indexed::wire(client, options.owns).await;
    let controller = controller.with_config(controller::Config::default().concurrency(options.concurrency));
    tokio::spawn(
        controller
            .run(reconcile, |_, error, _| match *error {}, Arc::new((secrets, config_maps, work)))
            .count(),
    );
    Operator::Indexed(pods)
}
