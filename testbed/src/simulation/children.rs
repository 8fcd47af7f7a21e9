//! What the simulated owners write: one child each, by a generated name, and a note on themselves.

use super::server::Server;
use anyhow::Result;
use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    core::{Expression, ObjectMeta},
    runtime::watcher::Config,
};
use kube_lockfree::{Cache, Query, Reads, track_writes};
use serde_json::json;
use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

pub(super) struct Writer {
    owners: Client,
    children: Client,
    cache: Cache<Secret>,
    /// By UID, the version of the last note that was written.
    noted_at: Mutex<HashMap<String, u64>>,
    pub(super) faults: Mutex<Vec<String>>,
}

fn version(object: &ConfigMap) -> u64 {
    object.resource_version().and_then(|version| version.parse().ok()).expect("the server gives numbers")
}

impl Writer {
    pub(super) fn new(owners: &Server, children: &Server) -> Self {
        Self {
            owners: track_writes(owners.cluster.client()),
            children: track_writes(children.cluster.client()),
            cache: Cache::watch(children.api(), Config::default()),
            noted_at: Mutex::default(),
            faults: Mutex::default(),
        }
    }

    pub(super) async fn write(&self, owner: &ConfigMap, reads: &Reads) -> Result<()> {
        let (namespace, uid) = (owner.namespace().unwrap_or_default(), owner.uid().unwrap_or_default());
        if self.noted_at.lock().unwrap().get(&uid).is_some_and(|noted_at| *noted_at > version(owner)) {
            self.faults.lock().unwrap().push(format!("{} was reconciled without its note", owner.name_any()));
        }
        // Blindly, so that most of these change nothing.
        let note = Patch::Merge(json!({ "metadata": { "annotations": { "note": "reconciled" } } }));
        let owners: Api<ConfigMap> = Api::namespaced(self.owners.clone(), &namespace);
        let noted = owners.patch(&owner.name_any(), &Default::default(), &note).await?;
        // A note that reached a new object of the same name is not that object's own write.
        if noted.uid() == owner.uid() {
            self.noted_at.lock().unwrap().insert(uid.clone(), version(&noted));
        }

        let of_owner = Query::all().matching(Expression::Equal("owner".into(), uid.clone()));
        if reads.list(&self.cache, &of_owner).await?.is_empty() {
            let labels = Some([("owner".into(), uid)].into());
            let metadata =
                ObjectMeta { generate_name: Some("child-".into()), labels, ..ObjectMeta::default() };
            let children: Api<Secret> = Api::namespaced(self.children.clone(), &namespace);
            children.create(&Default::default(), &Secret { metadata, ..Secret::default() }).await?;
        }
        Ok(())
    }
}

pub(super) fn delete_a_child(children: &Server, rng: &mut Rng) {
    if let Some(child) = rng.choice(children.cluster.list::<Secret>()) {
        children
            .cluster
            .delete::<Secret>(&child.namespace().unwrap_or_default(), &child.name_any())
            .expect("it exists");
    }
}

/// How many children each owner's UID has.
pub(super) fn count_children(children: &Server) -> BTreeMap<String, usize> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for child in children.cluster.list::<Secret>() {
        *counts.entry(child.labels()["owner"].clone()).or_default() += 1;
    }
    counts
}
