//! The test's own writes.

use super::{
    Server,
    admission::SYSTEM_FIELDS,
    failure::Failure,
    fields,
    kind::{CRDS, Kind, NAMESPACES},
    object::Object,
    special,
    storage::Key,
    target::Target,
};
use serde_json::{Value, json};
use std::sync::Arc;

const MANAGER: &str = "test";

/// Whether others may need it to be there.
pub(crate) fn goes_first(object: &Value) -> bool {
    matches!(object["kind"].text(), "Namespace" | "CustomResourceDefinition")
}

impl Server {
    /// Applies an object with force, and then its status. A new one keeps the identity that it was saved with.
    pub(crate) fn apply_fixture(&mut self, mut object: Value) -> Result<(), Failure> {
        let kind = self.make_room_for(&mut object)?;
        let saved = object["metadata"].clone();
        let target = Target {
            is_strict: true,
            ..Target::new(&kind, saved["namespace"].text(), saved["name"].text(), MANAGER)
        };
        object.put_meta("managedFields", Value::Null);
        target.check_configuration(&object)?;
        for field in SYSTEM_FIELDS {
            object.put_meta(field, Value::Null);
        }
        if *kind.resource == *"secrets" {
            special::encode_string_data(&mut object);
        }
        self.trust_owners_of(&object);
        let has_own_status =
            kind.has_status && !matches!(&*kind.resource, NAMESPACES | CRDS) && !object["status"].is_null();
        let status = has_own_status.then(
            || json!({ "apiVersion": kind.api_version, "kind": kind.name, "status": object["status"] }),
        );
        let of_status = Target { is_status: true, ..target };
        if self.live(&target).is_some() {
            // The status is tried first, so that a bad one leaves the object as it was.
            status.iter().try_for_each(|status| {
                self.apply(&Target { is_dry_run: true, ..of_status }, status, true).map(drop)
            })?;
            self.apply(&target, &object, true)?;
            let status = status.filter(|_| self.live(&target).is_some());
            return status.iter().try_for_each(|status| self.apply(&of_status, status, true).map(drop));
        }
        let mut new = self.prepare_applied(&target, &object)?;
        if let Some(status) = status {
            new = fields::apply(&of_status, &new, &status, true)?;
        }
        for field in
            SYSTEM_FIELDS.into_iter().filter(|field| *field != "resourceVersion" && !saved[field].is_null())
        {
            new.put_meta(field, saved[field].clone());
        }
        self.insert(&target, new).map(drop)
    }

    /// Stores an object with no check, and gives it only a UID and a version.
    pub(crate) fn store_fixture(&mut self, mut object: Value) -> Result<Value, Failure> {
        let kind = self.make_room_for(&mut object)?;
        let key = Key::of(&kind, &object);
        let uid = self.storage.get(&key).map(|old| old["metadata"]["uid"].clone());
        object.put_meta("uid", uid.unwrap_or_else(|| self.new_uid()));
        self.trust_owners_of(&object);
        Ok(self.put(key, object))
    }

    pub(crate) fn delete_fixture(&mut self, kind: &Kind, namespace: &str, name: &str) -> Result<(), Failure> {
        self.delete(
            &Target::new(kind, namespace, name, MANAGER),
            &json!({ "propagationPolicy": "Background" }),
        )
        .map(drop)
    }

    /// Sees to it that the object has a namespace if it needs one, and that this and its kind exist.
    fn make_room_for(&mut self, object: &mut Value) -> Result<Arc<Kind>, Failure> {
        let kind = self.kinds.of_fixture(object)?;
        self.kinds.note_use(&kind)?;
        if object.meta("name").is_empty() && object.meta("generateName").is_empty() {
            return Err(Failure::new(422, "it has no name"));
        }
        if !kind.is_namespaced {
            object.put_meta("namespace", Value::Null);
        } else if object["metadata"]["namespace"].is_null() || object["metadata"]["namespace"] == "" {
            object.put_meta("namespace", json!("default"));
        }
        if let Some(namespace) = object["metadata"]["namespace"].as_str() {
            self.add_namespace(namespace)?;
        }
        Ok(kind)
    }

    pub(super) fn add_namespace(&mut self, name: &str) -> Result<(), Failure> {
        if self.storage.get(&Key::cluster_scoped(NAMESPACES, name)).is_some() {
            return Ok(());
        }
        self.apply_fixture(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }))
    }

    /// An object that was saved from a cluster seldom comes with its owners, and must not be collected for that.
    fn trust_owners_of(&mut self, object: &Value) {
        self.collector.absent_owners.extend(object.owners().iter().map(|owner| owner["uid"].text().into()));
    }
}
