//! The kinds that a cluster serves.

use super::{
    built_in,
    failure::Failure,
    kind::{Kind, group_of},
    object::Object,
};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};

#[derive(Clone, Debug)]
pub(crate) struct Kinds {
    served: Vec<Arc<Kind>>,
    /// The one version in which each resource that does not convert has been used.
    used: HashMap<Arc<str>, Arc<Kind>>,
}

impl Kinds {
    pub(super) fn built_in() -> Self {
        Self { served: built_in::KINDS.clone(), used: HashMap::new() }
    }

    pub(crate) fn by_plural(&self, api_version: &str, plural: &str) -> Option<Arc<Kind>> {
        self.served.iter().find(|kind| kind.plural == plural && kind.api_version == api_version).cloned()
    }

    pub(crate) fn by_name(&self, api_version: &str, name: &str) -> Option<Arc<Kind>> {
        self.served.iter().find(|kind| kind.name == name && kind.api_version == api_version).cloned()
    }

    /// Any version of it.
    pub(crate) fn by_resource(&self, resource: &str) -> Option<Arc<Kind>> {
        self.served.iter().find(|kind| *kind.resource == *resource).cloned()
    }

    /// The kind of an object that the test gives. A custom one that has no CRD is served from now on.
    pub(super) fn of_fixture(&mut self, object: &Value) -> Result<Arc<Kind>, Failure> {
        let [api_version, name] = ["apiVersion", "kind"].map(|field| object[field].text());
        if let Some(kind) = self.by_name(api_version, name) {
            return Ok(kind);
        }
        if name.is_empty() || api_version.is_empty() {
            return Err(Failure::new(
                400,
                if name.is_empty() { "it has no kind" } else { "it has no apiVersion" },
            ));
        }
        let group = group_of(api_version);
        let is_known = |kind: &Arc<Kind>| {
            group_of(&kind.api_version) == group && (kind.name == name || !kind.rules.is_custom)
        };
        if !group.contains('.') || self.served.iter().any(is_known) {
            return Err(Failure::new(404, format!("the cluster serves no kind {name:?} in {api_version:?}")));
        }
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", name)).plural;
        Ok(Arc::clone(self.served.push_mut(Arc::new(Kind::new(api_version, name, &plural)))))
    }

    /// Serves these versions of a resource, and no others.
    pub(super) fn define(&mut self, resource: &str, versions: Vec<Arc<Kind>>) {
        self.served.retain(|kind| *kind.resource != *resource);
        self.served.extend(versions);
        self.used.remove(resource);
    }

    /// Fails if the answer might need a conversion from another version.
    pub(crate) fn note_use(&mut self, kind: &Arc<Kind>) -> Result<(), Failure> {
        // Two groups serve the same Events.
        let resource = if *kind.resource == *"events.events.k8s.io" {
            "events".into()
        } else {
            Arc::clone(&kind.resource)
        };
        let first = self.used.entry(resource).or_insert_with(|| Arc::clone(kind));
        if kind.rules.converts || first.api_version == kind.api_version {
            return Ok(());
        }
        let (name, from, to) = (&kind.name, &first.api_version, &kind.api_version);
        Err(Failure::unmodelled(format_args!("the conversion of {name} between {from} and {to}")))
    }
}
