//! What the server does to an object between the request and the storage.

use super::{
    failure::{Failure, Violation, describe},
    fields,
    kind::NAMESPACES,
    metadata,
    object::Object,
    schema::Findings,
    special,
    target::Target,
};
use serde_json::{Value, json};

/// etcd takes no more.
const MOST_OBJECT_BYTES: usize = 1536 << 10;

/// The fields of the metadata that only the server writes.
pub(super) const SYSTEM_FIELDS: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

impl Target<'_> {
    /// Does to an object what a real server does while it decodes one. `code` is that of a failure. It says whether
    /// each field has its type, which is left for the validation to require.
    fn decode(&self, object: &mut Value, code: u16) -> Result<bool, Failure> {
        let Findings { unknown, undecodable, mistyped, .. } = self.kind.schema.normalize(object);
        if !object.is_object() || !undecodable.is_empty() {
            return Err(Failure::new(
                code,
                format!("it is no {}: {}", self.kind.name, describe(&undecodable)),
            ));
        }
        if self.is_strict && !unknown.is_empty() {
            return Err(Failure::new(code, format!("strict decoding error: unknown fields {unknown:?}")));
        }
        for (field, expected) in [("apiVersion", &self.kind.api_version), ("kind", &self.kind.name)] {
            if object[field] != **expected && (self.kind.rules.is_custom || !object[field].text().is_empty())
            {
                return Err(Failure::new(400, format!("its {field} must be {expected}")));
            }
            object[field] = json!(expected);
        }
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|_, value| *value != "");
        }
        if self.kind.is_namespaced && !["", self.namespace].contains(&object.meta("namespace")) {
            return Err(Failure::new(
                400,
                "the namespace of the object does not match the namespace in the URL",
            ));
        }
        if !self.name.is_empty() && object.meta("name") != self.name {
            return Err(Failure::new(400, "the name of the object does not match the name in the URL"));
        }
        object.put_meta("namespace", json!(self.kind.is_namespaced.then_some(self.namespace)));
        special::fill_in(self.kind, object);
        Ok(mistyped.is_empty())
    }

    /// Decodes the result of a create, a replace or a patch, and gives its writer the fields that it has changed.
    pub(super) fn receive(&self, old: Option<&Value>, new: &mut Value, code: u16) -> Result<(), Failure> {
        if self.decode(new, code)? {
            fields::record_update(self, old, new);
        } else {
            // The write succeeds if it ignores the field in question, and a real server then forgets every manager.
            new.put_meta("managedFields", Value::Null);
        }
        Ok(())
    }

    /// A configuration to apply need not be a whole object, but its fields must be known.
    pub(super) fn check_configuration(&self, applied: &Value) -> Result<(), Failure> {
        if applied["apiVersion"] != *self.kind.api_version || applied["kind"] != *self.kind.name {
            return Err(Failure::new(
                400,
                "what is applied must have the apiVersion and the kind of its resource",
            ));
        }
        if !applied["metadata"]["managedFields"].is_null() {
            return Err(Failure::new(400, "metadata.managedFields must be nil"));
        }
        let Findings { unknown, undecodable, mistyped, repeated, .. } =
            self.kind.schema.normalize(&mut applied.clone());
        // Base64 is decoded only after the merge.
        let undecodable = undecodable.into_iter().filter(|it| !it.message.ends_with("Base64"));
        let unknown =
            unknown.into_iter().map(|field| Violation::new(field, "", "field not declared in schema"));
        match &Vec::from_iter(unknown.chain(undecodable).chain(mistyped).chain(repeated))[..] {
            [] => Ok(()),
            violations => Err(Failure::new(500, describe(violations)).because("")),
        }
    }

    /// A real server does not decode the result, so it refuses the nulls in a custom object that it would otherwise drop.
    pub(super) fn applied_to(&self, live: &Value, applied: &Value, forces: bool) -> Result<Value, Failure> {
        let mut object = fields::apply(self, live, applied, forces)?;
        let Findings { mut nulls, undecodable, .. } = self.kind.schema.normalize(&mut object);
        if !undecodable.is_empty() {
            return Err(Failure::new(500, describe(&undecodable)).because(""));
        }
        nulls.retain(|null| !self.kind.has_status || null.field.starts_with("status") == self.is_status);
        if !nulls.is_empty() {
            return Err(Failure::invalid(self.kind, self.name, &nulls));
        }
        self.decode(&mut object, 400)?;
        Ok(object)
    }

    pub(super) fn validate(&self, old: Option<&Value>, new: &mut Value) -> Result<(), Failure> {
        let Findings { mistyped, invalid, .. } = self.kind.schema.normalize(new);
        let mut violations = metadata::check(self.kind, new);
        violations.extend(old.into_iter().flat_map(|old| metadata::check_update(old, new)));
        violations.extend(special::check(self.kind, old, new)?.into_iter().chain(mistyped).chain(invalid));
        if !violations.is_empty() {
            return Err(Failure::invalid(self.kind, new.meta("name"), &violations));
        }
        if new.to_string().len() > MOST_OBJECT_BYTES {
            return Err(Failure::new(500, "etcdserver: request is too large").because(""));
        }
        Ok(())
    }

    /// Undoes what this write may not change, and counts the generation.
    pub(super) fn restrict(&self, old: &Value, mut new: Value) -> Result<Value, Failure> {
        let kind = self.kind;
        if self.is_status {
            let differs = |field: &&str| old["metadata"][field] != new["metadata"][field];
            if let Some(field) =
                ["labels", "annotations", "finalizers"].iter().find(|it| !kind.rules.is_custom && differs(it))
            {
                return Err(Failure::unmodelled(format_args!(
                    "a write to the {field} of a {} through its status",
                    kind.name
                )));
            }
            let mut restricted = old.clone();
            restricted.put("status", new["status"].take());
            restricted.put_meta("managedFields", new["metadata"]["managedFields"].take());
            return Ok(restricted);
        }
        if kind.has_status {
            new.put("status", old["status"].clone());
        }
        if *kind.resource == *NAMESPACES {
            new.put("spec", old["spec"].clone());
        }
        for field in SYSTEM_FIELDS {
            // A wrong UID, and a deletion that the writer has made up, are left for the validation to refuse.
            let is_left = field == "uid" && !new.meta(field).is_empty()
                || field == "deletionTimestamp" && !old.is_being_deleted();
            if !is_left {
                new.put_meta(field, old["metadata"][field].clone());
            }
        }
        if special::counts_as_a_generation(kind, old, &new) {
            next_generation(&mut new);
        }
        Ok(new)
    }
}

/// Does nothing to an object that has no generation.
pub(super) fn next_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        object.put_meta("generation", json!(generation.saturating_add(1)));
    }
}
