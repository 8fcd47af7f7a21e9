//! Custom resources, whose schema can let through what their type does not, and can change or go.

use crate::{Cluster, PATIENCE, Tracker, apply, next_ok, support::*, until_holds};
use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, CustomResource, CustomResourceExt, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    core::{ApiResource, DeserializeGuard, DynamicObject},
    runtime::{finalizer::Event, watcher::Config},
};
use kube_lockfree::{Action, Cache, CacheEvent, ChangeFilter, ErrorKind, Health, Query, finalizer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};
use testbed::eventually;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced)]
struct WidgetSpec {
    replicas: u32,
    colour: Option<String>,
}

impl Cluster {
    fn widgets(&self) -> Api<Widget> {
        Api::namespaced(self.client.clone(), "one")
    }

    fn crds(&self) -> Api<CustomResourceDefinition> {
        Api::all(self.client.clone())
    }

    /// The schema lets `replicas` be a string, and has this for `colour`.
    async fn install_widgets(&self, colour: Value) -> Result<()> {
        let mut crd = json!(Widget::crd());
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
            json!({ "replicas": { "x-kubernetes-int-or-string": true }, "colour": colour });
        apply(&self.crds(), Widget::crd_name(), crd).await?;
        eventually("the CRD is served", async || {
            self.widgets().list_metadata(&Default::default()).await.is_ok()
        })
        .await;
        Ok(())
    }

    async fn put_widget(&self, name: &str, replicas: Value) -> Result<DynamicObject> {
        let api = Api::namespaced_with(self.client.clone(), "one", &ApiResource::erase::<Widget>(&()));
        apply(
            &api,
            name,
            json!({ "apiVersion": "example.com/v1", "kind": "Widget", "spec": { "replicas": replicas } }),
        )
        .await
    }
}

async fn with_widgets() -> Result<Cluster> {
    let cluster = Cluster::start("").await?;
    cluster.install_widgets(json!({ "type": "string" })).await?;
    Ok(cluster)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn one_bad_object_among_five_harms_only_itself() -> Result<()> {
    let cluster = with_widgets().await?;
    for name in ["a", "b", "c", "d", "e"] {
        cluster.put_widget(name, if name == "c" { json!("three") } else { json!(1) }).await?;
    }
    let cache = Cache::watch(cluster.widgets(), Config::default());
    let guarded: Cache<DeserializeGuard<Widget>> =
        Cache::watch(Api::all(cluster.client.clone()), Config::default());
    tokio::try_join!(cache.ready(), guarded.ready())?;
    assert_eq!(names(cache.snapshot()), ["a", "b", "d", "e"]);
    assert_eq!((guarded.snapshot().len(), guarded.health()), (5, Health::Healthy));
    assert_eq!(
        cache.health().to_string().split(" at line").next().unwrap(),
        r#"degraded; Widget.example.com in namespace one: "one/c" does not deserialize: invalid type, expected u32"#
    );

    cluster.put_widget("a", json!("three")).await?;
    cluster.put_widget("b", json!(2)).await?;
    eventually("the good one is current", async || cache.get("one", "b").unwrap().spec.replicas == 2).await;
    eventually("both bad ones are listed", async || cache.undecodable().len() == 2).await;
    assert_eq!(cache.get("one", "a").unwrap().spec.replicas, 1);
    let mut tracker = Tracker::start(cache.controller()).await;
    let reads = tracker.reads("one/b").await;
    assert_eq!(reads.get(&cache, "one", "a").await.unwrap_err().kind(), ErrorKind::Undecodable);
    assert_eq!(reads.list(&cache, &Query::all()).await.unwrap_err().kind(), ErrorKind::Undecodable);
    assert_eq!(names(reads.list(&cache, &Query::all().skip_undecodable()).await?), ["b", "d", "e"]);

    for name in ["a", "c"] {
        cluster.put_widget(name, json!(3)).await?;
    }
    until_holds(&cache, &["a", "b", "c", "d", "e"]).await;
    eventually("it is healthy", async || cache.health() == Health::Healthy).await;
    assert_eq!(cache.stats().relists, 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_new_default_is_a_change_and_a_crd_that_goes_fails_reads() -> Result<()> {
    let cluster = with_widgets().await?;
    cluster.put_widget("a", json!(1)).await?;
    let cache = Cache::watch(cluster.widgets(), Config::default());
    cache.ready().await?;
    let mut events = cache.subscribe();
    next_ok(&mut events).await;

    cluster.install_widgets(json!({ "type": "string", "default": "red" })).await?;
    eventually("the default is served", async || {
        cluster.widgets().get("a").await.is_ok_and(|it| it.spec.colour.is_some())
    })
    .await;
    cache.relist();
    let CacheEvent::Updated { old, new } = next_ok(&mut events).await else { panic!("no update") };
    assert_eq!(old.resource_version(), new.resource_version());
    assert_eq!(new.spec.colour.as_deref(), Some("red"));

    let mut tracker = Tracker::start(cache.controller()).await;
    let reads = tracker.reads("one/a").await;
    cluster.crds().delete(Widget::crd_name(), &DeleteParams::default()).await?;
    let outcome = async || reads.get(&cache, "one", "a").await.map_err(|error| error.kind());
    eventually("reads fail", async || matches!(outcome().await, Err(ErrorKind::NotFound))).await;
    cluster.install_widgets(json!({ "type": "string" })).await?;
    eventually("reads work", async || matches!(outcome().await, Ok(None))).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn finalizers_work_under_the_generation_filter_and_with_a_wait_for_their_removal() -> Result<()> {
    let cluster = with_widgets().await?;
    let (api, cache) = (cluster.widgets(), Cache::watch(cluster.widgets(), Config::default()));
    let steps: Arc<Mutex<Vec<&str>>> = Arc::default();
    let noted = Arc::clone(&steps);
    let running =
        Running::start(cache.filtered(ChangeFilter::generation()).controller(), move |widget, _| {
            let (api, noted) = (api.clone(), Arc::clone(&noted));
            let note = async move |event: Event<Widget>| {
                noted.lock().unwrap().push(if matches!(event, Event::Apply(_)) {
                    "apply"
                } else {
                    "cleanup"
                });
                io::Result::Ok(Action::await_change())
            };
            async move { Ok(finalizer(&api, "example.com/mine", widget, note).await.map(drop)?) }.boxed()
        });
    cluster.put_widget("a", json!(1)).await?;
    eventually("it is applied", async || *steps.lock().unwrap() == ["apply"]).await;
    cluster.widgets().delete("a", &DeleteParams::default()).await?;
    until_holds(&cache, &[]).await;
    assert_eq!(*steps.lock().unwrap(), ["apply", "cleanup"]);
    drop(running);

    let set_finalizers = async |finalizers: Value| {
        let patch = Patch::Merge(json!({ "metadata": { "finalizers": finalizers } }));
        cluster.widgets().patch("b", &PatchParams::default(), &patch).await
    };
    for _ in 0..30 {
        cluster.put_widget("b", json!(1)).await?;
        let held = set_finalizers(json!(["example.com/mine"])).await?;
        cluster.widgets().delete("b", &DeleteParams::default()).await?;
        cache.wait_for_delete(&held, PATIENCE).await?;
        cache.wait_for_write(&set_finalizers(json!([])).await?, PATIENCE).await?;
        assert!(cache.get("one", "b").is_none());
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_controller_that_owns_an_optional_kind_runs_as_its_crd_comes_and_goes() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("one/owner").await?;
    let optional = |api: Api<Widget>| Cache::builder().optional().watch(api, Config::default()).build();
    let forbidden = optional(Api::all(cluster.plane.client("limited").await?));
    let widgets = optional(cluster.widgets());
    let saw: Arc<Mutex<Option<(bool, usize)>>> = Arc::default();
    let (read_from, noted) = (widgets.clone(), Arc::clone(&saw));
    let builder = cluster.cache("one", Config::default()).await?.controller().owns(&widgets);
    let _running = Running::start(builder, move |_, reads| {
        let (widgets, noted) = (read_from.clone(), Arc::clone(&noted));
        let reconcile = async move {
            let seen = (reads.is_absent(&widgets).await?, reads.list(&widgets, &Query::all()).await?.len());
            *noted.lock().unwrap() = Some(seen);
            Ok(())
        };
        reconcile.boxed()
    });
    let until_it_saw =
        async |what: &str, seen| eventually(what, async || *saw.lock().unwrap() == Some(seen)).await;
    until_it_saw("no CRD", (true, 0)).await;
    assert_eq!(widgets.health().to_string(), "healthy; not installed: Widget.example.com");

    cluster.install_widgets(json!({ "type": "string" })).await?;
    until_it_saw("the CRD", (false, 0)).await;
    assert_eq!(
        forbidden.ready_within(Duration::from_secs(1)).await.unwrap_err().kind(),
        ErrorKind::Forbidden
    );
    cluster.put_widget("a", json!(1)).await?;
    until_it_saw("the Widget", (false, 1)).await;
    assert_eq!(widgets.health(), Health::Healthy);

    cluster.crds().delete(Widget::crd_name(), &DeleteParams::default()).await?;
    until_it_saw("no CRD again", (true, 0)).await;
    assert!(widgets.health().is_ready());
    Ok(())
}
