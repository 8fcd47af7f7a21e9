//! One version of a kind, and the failures that name its objects.

use super::{
    failure::{Failure, Violation, describe},
    object::Object,
    schema::Schema,
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

pub(super) const NAMESPACES: &str = "namespaces";
pub(super) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// One version of a kind.
#[derive(Debug)]
pub(crate) struct Kind {
    pub(super) api_version: String,
    pub(crate) name: String,
    pub(super) plural: String,
    /// `PLURAL.GROUP`, which all of its versions share.
    pub(crate) resource: Arc<str>,
    pub(crate) is_namespaced: bool,
    /// Whether it has the status subresource.
    pub(super) has_status: bool,
    pub(super) schema: Schema,
    pub(super) rules: Rules,
}

/// The ways in which the server treats kinds differently.
#[derive(Debug, Default)]
pub(super) struct Rules {
    pub(super) is_custom: bool,
    /// Whether its versions differ in nothing but `apiVersion`.
    pub(super) converts: bool,
    pub(super) has_generation: bool,
    pub(super) replace_needs_version: bool,
    pub(super) replace_creates: bool,
    pub(super) delete_returns_object: bool,
    pub(super) orphans_by_default: bool,
    /// Whether a name need not be a DNS subdomain.
    pub(super) has_free_names: bool,
    /// Besides the name and the namespace.
    pub(super) selectable_fields: Vec<String>,
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// `PLURAL.GROUP`, or the plural alone in the core group.
pub(crate) fn resource_name(api_version: &str, plural: &str) -> String {
    format!("{plural}.{}", group_of(api_version)).trim_end_matches('.').into()
}

impl Kind {
    /// A namespaced custom kind that has the status subresource and keeps every field.
    pub(super) fn new(api_version: &str, name: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.into(),
            name: name.into(),
            plural: plural.into(),
            resource: resource_name(api_version, plural).into(),
            is_namespaced: true,
            has_status: true,
            schema: Schema::default().into_resource(),
            rules: Rules {
                is_custom: true,
                has_generation: true,
                replace_needs_version: true,
                ..Rules::default()
            },
        }
    }

    /// Each version that a CRD serves.
    pub(super) fn of_crd(crd: &Value) -> Result<Vec<Arc<Self>>, Failure> {
        let spec = &crd["spec"];
        let of_version = |version: &Value| {
            let api_version = format!("{}/{}", spec["group"].text(), version["name"].text());
            let mut kind =
                Self::new(&api_version, spec["names"]["kind"].text(), spec["names"]["plural"].text());
            let schema = Schema::deserialize(&version["schema"]["openAPIV3Schema"]);
            let schema =
                schema.map_err(|_| Failure::new(422, "each version of a CRD needs a structural schema"))?;
            if *kind.resource != *crd.meta("name") || kind.name.is_empty() {
                return Err(Failure::new(422, "a CRD needs a kind, and the name PLURAL.GROUP"));
            }
            let selectable = version["selectableFields"].elements().iter().map(|it| it["jsonPath"].text());
            kind.schema = schema.into_resource();
            kind.is_namespaced = spec["scope"] == "Namespaced";
            kind.has_status = version["subresources"]["status"].is_object();
            kind.rules.converts = spec["conversion"]["strategy"] != "Webhook";
            kind.rules.selectable_fields =
                selectable.map(|path| path.trim_start_matches('.').into()).collect();
            Ok(Arc::new(kind))
        };
        spec["versions"]
            .elements()
            .iter()
            .filter(|version| version["served"] == true)
            .map(of_version)
            .collect()
    }

    /// Whether `object` can be shown in this version with no conversion but that of its `apiVersion`.
    pub(crate) fn is_served_as(&self, api_version: &str, object: &Value) -> bool {
        self.api_version == api_version && (self.rules.converts || object["apiVersion"] == api_version)
    }

    /// How a `Status` names an object.
    pub(super) fn details(&self, name: &str) -> Value {
        json!({ "name": name, "group": group_of(&self.api_version), "kind": self.plural })
    }

    /// The object that a create is compared with, to see what it has set.
    pub(super) fn empty(&self) -> Value {
        let mut object = json!({ "apiVersion": self.api_version, "kind": self.name, "metadata": {} });
        if !self.rules.is_custom {
            self.schema.normalize(&mut object);
        }
        object
    }
}

impl Failure {
    pub(super) fn not_found(kind: &Kind, name: &str) -> Self {
        Self::new(404, format!("{} {name:?} not found", kind.resource)).about(kind, name)
    }

    pub(super) fn already_exists(kind: &Kind, name: &str, is_being_deleted: bool) -> Self {
        let state = if is_being_deleted { "object is being deleted: " } else { "" };
        let message = format!("{state}{} {name:?} already exists", kind.resource);
        Self::new(409, message).because("AlreadyExists").about(kind, name)
    }

    pub(super) fn conflict(kind: &Kind, name: &str, why: &str) -> Self {
        Self::new(409, format!("Operation cannot be fulfilled on {} {name:?}: {why}", kind.resource))
            .about(kind, name)
    }

    pub(super) fn invalid(kind: &Kind, name: &str, violations: &[Violation]) -> Self {
        let message = format!("{} {name:?} is invalid: {}", kind.name, describe(violations));
        let mut failure = Self::new(422, message).about(kind, name).caused_by(violations);
        failure.details["kind"] = json!(kind.name);
        failure
    }

    pub(super) fn about(mut self, kind: &Kind, name: &str) -> Self {
        self.details = kind.details(name);
        self
    }
}
