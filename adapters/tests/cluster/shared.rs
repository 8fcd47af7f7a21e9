//! A set of caches, the namespaces that one follows, and what its controllers can tell of themselves.

use crate::{Cluster, Tracker, apply, support::*, until_holds};
use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
    core::{ApiResource, DynamicObject, Expression},
    runtime::watcher::Config,
};
use kube_lockfree::{Cache, Caches, ErrorKind, Health, Query};
use serde_json::json;
use std::sync::{Arc, Mutex};
use testbed::eventually;

impl Cluster {
    /// By the server's own count.
    async fn watches_of(&self, resource: &str) -> Result<u32> {
        let metrics = self.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let is_wanted = |line: &&str| {
            line.starts_with("apiserver_longrunning_requests")
                && line.contains(&format!("resource=\"{resource}\""))
        };
        Ok(metrics
            .lines()
            .filter(is_wanted)
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok())
            .sum())
    }

    async fn label_namespace(&self, name: &str, tenant: &str) -> Result<()> {
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "labels": { "tenant": tenant } } });
        apply(&Api::<Namespace>::all(self.client.clone()), name, namespace).await.map(drop)
    }

    /// No controller runs here to finalize it.
    async fn remove_namespace(&self, name: &str) -> Result<()> {
        let api: Api<Namespace> = Api::all(self.client.clone());
        api.delete(name, &DeleteParams::default()).await?;
        let released = Namespace { spec: None, ..api.get(name).await? };
        api.replace_subresource("finalize", name, &PostParams::default(), &released).await?;
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn five_controllers_make_one_watch_and_each_says_why_it_ran_and_what_it_reads() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.put("one/owner").await?;
    let (caches, before) = (Caches::new(cluster.client.clone()), cluster.watches_of("secrets").await?);
    caches.configure(Cache::builder().watch(cluster.maps("one"), Config::default()))?;
    let causes: Arc<Mutex<Vec<String>>> = Arc::default();
    let controllers = [(); 5].map(|()| {
        let builder = caches.get::<ConfigMap>().controller().keep_graph();
        let (handle, caches, causes) = (builder.handle(), caches.clone(), Arc::clone(&causes));
        let running = Running::start(builder, move |owner, reads| {
            let (why, caches, causes) = (reads.causes(), caches.clone(), Arc::clone(&causes));
            let reconcile = async move {
                reads.get(&caches.get::<Secret>(), "two", "tls").await?;
                reads.list(&caches.get::<Secret>(), &Query::all().in_namespace("two")).await?;
                causes.lock().unwrap().push(format!("{}: {why}", owner.name_any()));
                Ok(())
            };
            reconcile.boxed()
        });
        (handle, running)
    });
    let each_ran_for = async |cause: &str| {
        eventually(cause, async || causes.lock().unwrap().len() >= 5).await;
        assert_eq!(std::mem::take(&mut *causes.lock().unwrap()), [cause; 5]);
    };
    each_ran_for("owner: start").await;
    let secrets: Api<Secret> = Api::namespaced(cluster.client.clone(), "two");
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "stringData": { "key": "hunter2" } });
    apply(&secrets, "tls", secret).await?;
    each_ran_for("owner: Secret two/tls added").await;
    cluster.put("one/owner edited=yes").await?;
    each_ran_for("owner: own change").await;
    assert_eq!(cluster.watches_of("secrets").await?, before + 1);

    let input = |query: Option<&str>| json!({ "cache": "Secret", "query": query, "objects": ["two/tls"], "readers": ["one/owner"] });
    let graph =
        json!({ "controller": "ConfigMap", "inputs": [input(None), input(Some("in two"))], "views": [] });
    assert_eq!(json!(controllers[0].0.graph()), graph);

    let dynamic = caches.get_with::<DynamicObject>(&ApiResource::erase::<Namespace>(&()));
    caches.ready().await?;
    assert!(dynamic.get("", "two").is_some());
    assert_eq!(caches.health(), Health::Healthy);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn a_cache_follows_namespaces_as_they_come_are_relabelled_and_go() -> Result<()> {
    let cluster = Cluster::start("").await?;
    cluster.label_namespace("one", "yes").await?;
    cluster.put("one/a").await?;
    cluster.put("two/b").await?;
    let before = cluster.watches_of("configmaps").await?;
    let tenants = Expression::Equal("tenant".into(), "yes".into());
    let cache: Cache<ConfigMap> =
        Cache::builder().watch_namespaces(cluster.client.clone(), tenants, Config::default()).build();
    cache.ready().await?;
    assert_eq!(names(cache.snapshot()), ["a"]);
    let mut tracker = Tracker::start(cache.controller()).await;
    let unwatched = tracker.reads("one/a").await.get(&cache, "two", "b").await.unwrap_err();
    assert_eq!(unwatched.kind(), ErrorKind::Unwatched);

    cluster.label_namespace("two", "yes").await?;
    cluster.label_namespace("three", "yes").await?;
    cluster.put("three/c").await?;
    until_holds(&cache, &["a", "b", "c"]).await;
    cluster.label_namespace("one", "no").await?;
    until_holds(&cache, &["b", "c"]).await;
    cluster.remove_namespace("three").await?;
    until_holds(&cache, &["b"]).await;
    eventually("one watch is left", async || cluster.watches_of("configmaps").await.unwrap() == before + 1)
        .await;
    assert_eq!(cache.health(), Health::Healthy);
    Ok(())
}
