//! Creates, replaces and patches.

use super::{
    Server,
    failure::{Failure, Violation},
    fields,
    kind::{CRDS, NAMESPACES},
    object::{Object, now},
    special,
    storage::Key,
    target::{Reply, Target},
};
use serde_json::{Value, json};

impl Server {
    /// The object as `target`'s version shows it.
    pub(super) fn live(&self, target: &Target<'_>) -> Option<Value> {
        let mut object = Value::clone(self.storage.get(&target.key())?);
        object.as_object_mut()?.insert("apiVersion".into(), json!(target.kind.api_version));
        Some(object)
    }

    pub(super) fn create(&mut self, target: &Target<'_>, mut object: Value) -> Reply {
        target.receive(None, &mut object, 400)?;
        let object = self.prepare(target, object)?;
        self.insert(target, object)
    }

    pub(super) fn replace(&mut self, target: &Target<'_>, mut object: Value) -> Reply {
        let old = self.live(target);
        target.receive(old.as_ref(), &mut object, 400)?;
        if old.is_none() && (!target.kind.rules.replace_creates || target.is_status) {
            return Err(target.not_found());
        }
        if !["", old.as_ref().map_or("", |old| old.meta("uid"))].contains(&object.meta("uid")) {
            return Err(Failure::conflict(
                target.kind,
                target.name,
                "Precondition failed: it has another UID",
            ));
        }
        if let Some(old) = old {
            return self.update(target, old, object);
        }
        object.put_meta("resourceVersion", Value::Null);
        let object = self.prepare(target, object)?;
        self.insert(target, object)
    }

    pub(super) fn patch(
        &mut self,
        target: &Target<'_>,
        edit: impl FnOnce(&mut Value) -> Result<(), Failure>,
    ) -> Reply {
        let old = self.live(target).ok_or_else(|| target.not_found())?;
        let mut object = old.clone();
        edit(&mut object)?;
        target.receive(Some(&old), &mut object, 422)?;
        self.update(target, old, object)
    }

    pub(super) fn apply(&mut self, target: &Target<'_>, applied: &Value, forces: bool) -> Reply {
        let old = self.live(target);
        if old.is_none() && target.is_status {
            return Err(target.not_found());
        }
        target.check_configuration(applied)?;
        if let Some(old) = old {
            let object = target.applied_to(&old, applied, forces)?;
            return self.update(target, old, object);
        }
        if !applied.meta("uid").is_empty() {
            return Err(Failure::conflict(
                target.kind,
                target.name,
                "uid mismatch: no existing object was found",
            ));
        }
        let object = self.prepare_applied(target, applied)?;
        self.insert(target, object)
    }

    /// The object that a configuration creates.
    pub(super) fn prepare_applied(&mut self, target: &Target<'_>, applied: &Value) -> Result<Value, Failure> {
        let mut object = target.applied_to(&target.kind.empty(), applied, true)?;
        object.put_meta("resourceVersion", Value::Null);
        self.prepare(target, object)
    }

    /// Gives a new object what the server gives it.
    fn prepare(&mut self, target: &Target<'_>, mut object: Value) -> Result<Value, Failure> {
        let kind = target.kind;
        if kind.is_namespaced {
            let namespaces = self.kinds.by_resource(NAMESPACES).expect("it is built in");
            let namespace = self.storage.get(&Key::cluster_scoped(NAMESPACES, target.namespace));
            if namespace.ok_or_else(|| Failure::not_found(&namespaces, target.namespace))?.is_being_deleted()
            {
                let message = format!(
                    "unable to create new content in namespace {:?} because it is being terminated",
                    target.namespace
                );
                let cause = Violation::new("metadata.namespace", "NamespaceTerminating", message.clone());
                return Err(Failure::new(403, message).about(kind, object.meta("name")).caused_by(&[cause]));
            }
        }
        if self
            .storage
            .get(&Key::cluster_scoped(CRDS, &kind.resource))
            .is_some_and(|crd| crd.is_being_deleted())
        {
            return Err(Failure::new(
                403,
                "create not allowed while custom resource definition is terminating",
            ));
        }
        if object.meta("name").is_empty() && !object.meta("generateName").is_empty() {
            let name = self.generate_name(object.meta("generateName"));
            object.put_meta("name", json!(name));
            special::fill_in(kind, &mut object);
        }
        for field in ["deletionTimestamp", "deletionGracePeriodSeconds"] {
            object.put_meta(field, Value::Null);
        }
        object.put_meta("uid", self.new_uid());
        object.put_meta("creationTimestamp", now());
        if kind.rules.has_generation {
            object.put_meta("generation", json!(1));
        }
        // A Node is created with its status.
        if kind.has_status && *kind.resource != *"nodes" {
            object.put("status", Value::Null);
        }
        special::start(kind, &mut object);
        Ok(object)
    }

    pub(super) fn insert(&mut self, target: &Target<'_>, mut object: Value) -> Reply {
        target.validate(None, &mut object)?;
        if !object.meta("resourceVersion").is_empty() && !target.is_dry_run {
            return Err(
                Failure::new(500, "resourceVersion should not be set on objects to be created").because("")
            );
        }
        let key = Key::of(target.kind, &object);
        if let Some(other) = self.storage.get(&key) {
            return Err(Failure::already_exists(target.kind, object.meta("name"), other.is_being_deleted()));
        }
        Ok((201, if target.is_dry_run { object } else { self.put(key, object) }))
    }

    fn update(&mut self, target: &Target<'_>, old: Value, new: Value) -> Reply {
        match new.meta("resourceVersion") {
            "" if target.kind.rules.replace_needs_version => {
                let violation =
                    Violation::invalid("metadata.resourceVersion", "must be specified for an update");
                return Err(Failure::invalid(target.kind, target.name, &[violation]));
            }
            version if !version.is_empty() && version != old.meta("resourceVersion") => {
                let why = "the object has been modified; please apply your changes to the latest version and try again";
                return Err(Failure::conflict(target.kind, target.name, why));
            }
            _ => {}
        }
        let mut new = target.restrict(&old, new)?;
        target.validate(Some(&old), &mut new)?;
        if fields::have_the_same_managers(&old, &new) {
            let managers = new["metadata"]["managedFields"].take();
            new.put_meta("managedFields", old["metadata"]["managedFields"].clone());
            if new == old {
                return Ok((200, old));
            }
            new.put_meta("managedFields", managers);
        }
        Ok((200, if target.is_dry_run { new } else { self.put_or_finish_deleting(target.key(), new) }))
    }

    fn generate_name(&mut self, prefix: &str) -> String {
        let suffix = (0..5).filter_map(|_| self.random.choice(b"bcdfghjklmnpqrstvwxz2456789"));
        prefix.chars().take(58).chain(suffix.map(|letter| char::from(*letter))).collect()
    }

    pub(super) fn new_uid(&mut self) -> Value {
        let (high, low) = (self.random.u32(..), self.random.u64(..1 << 48));
        json!(format!("{high:08x}-0000-4000-8000-{low:012x}"))
    }
}
