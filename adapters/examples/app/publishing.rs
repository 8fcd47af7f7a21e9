//! An App that is published has its inputs listed in two ConfigMaps.
//!
//! The *child* is in the App's namespace, so an owner reference sees to its deletion. The *public copy* is in another
//! namespace, where it can have no owner, so that takes a finalizer.

use super::App;
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Resource, ResourceExt, api::ObjectMeta, runtime::finalizer::Event};
use kube_lockfree::{Action, Caches, Query, Reads, finalizer};
use std::{collections::BTreeMap, sync::Arc};

const FINALIZER: &str = "example.com/public-copy";
const PUBLIC: &str = "kube-public";

type Data = BTreeMap<String, String>;

pub async fn reconcile(app: Arc<App>, inputs: &[String], reads: &Reads, caches: &Caches) -> Result<Action> {
    if !app.spec.publish && !app.finalizers().iter().any(|name| name == FINALIZER) {
        return Ok(Action::await_change());
    }
    let (namespace, uid) = (app.namespace().unwrap_or_default(), app.uid().context("it has no UID")?);
    let (maps, copy_name) = (caches.get::<ConfigMap>(), format!("app-{uid}"));
    // These show what earlier reconciles wrote, however far the watch lags. So no second child is ever made.
    let children = reads.list(&maps, &Query::all().in_namespace(&namespace).owned_by(&uid)).await?;
    let copy = reads.get(&maps, PUBLIC, &copy_name).await?;

    let wanted: Option<Data> = app.spec.publish.then(|| [("inputs".into(), inputs.join("\n"))].into());
    let of_child = ObjectMeta {
        generate_name: Some(format!("{}-inputs-", app.name_any())),
        owner_references: Some(Vec::from_iter(app.controller_owner_ref(&()))),
        ..ObjectMeta::default()
    };
    let of_copy = ObjectMeta { name: Some(copy_name), ..ObjectMeta::default() };
    let api = |namespace: &str| Api::<ConfigMap>::namespaced(caches.client(), namespace);
    let handle = async |event: Event<App>| {
        if let Event::Apply(_) = event {
            keep(api(&namespace), children.first(), of_child, wanted.clone()).await?;
            keep(api(PUBLIC), copy.as_ref(), of_copy, wanted).await?;
        } else {
            keep(api(PUBLIC), copy.as_ref(), of_copy, None).await?;
        }
        Ok::<Action, kube::Error>(Action::await_change())
    };
    Ok(finalizer(&Api::namespaced(caches.client(), &namespace), FINALIZER, app, handle).await?)
}

/// Creates, replaces or deletes a ConfigMap, unless it has the wanted data.
async fn keep(
    api: Api<ConfigMap>,
    found: Option<&Arc<ConfigMap>>,
    metadata: ObjectMeta,
    data: Option<Data>,
) -> kube::Result<()> {
    match found {
        None if data.is_some() => api
            .create(&Default::default(), &ConfigMap { metadata, data, ..ConfigMap::default() })
            .await
            .map(drop),
        Some(found) if data.is_none() => api.delete(&found.name_any(), &Default::default()).await.map(drop),
        Some(found) if found.data != data => api
            .replace(&found.name_any(), &Default::default(), &ConfigMap { data, ..ConfigMap::clone(found) })
            .await
            .map(drop),
        _ => Ok(()),
    }
}
