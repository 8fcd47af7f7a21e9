//! The parts of an object's JSON that every kind has.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub(crate) trait Object {
    /// A text field of the metadata, or the empty string.
    fn meta(&self, field: &str) -> &str;
    fn finalizers(&self) -> Vec<&str>;
    fn owners(&self) -> &[Value];
    fn is_being_deleted(&self) -> bool;
    /// The elements of an array. Anything else has none.
    fn elements(&self) -> &[Value];
    /// A string's text. Anything else has none.
    fn text(&self) -> &str;
    /// Sets a field. Null removes it.
    fn put(&mut self, field: &str, value: Value);
    /// Sets a field of the metadata, which must be absent or an object. Null or an empty list removes it.
    fn put_meta(&mut self, field: &str, value: Value);
}

impl Object for Value {
    fn meta(&self, field: &str) -> &str {
        self["metadata"][field].text()
    }

    fn finalizers(&self) -> Vec<&str> {
        self["metadata"]["finalizers"].elements().iter().map(Self::text).collect()
    }

    fn owners(&self) -> &[Value] {
        self["metadata"]["ownerReferences"].elements()
    }

    fn is_being_deleted(&self) -> bool {
        !self.meta("deletionTimestamp").is_empty()
    }

    fn elements(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn put(&mut self, field: &str, value: Value) {
        if !value.is_null() {
            self[field] = value;
        } else if let Some(fields) = self.as_object_mut() {
            fields.remove(field);
        }
    }

    fn put_meta(&mut self, field: &str, value: Value) {
        let is_empty = value.as_array().is_some_and(Vec::is_empty);
        self["metadata"].put(field, if is_empty { Value::Null } else { value });
    }
}

/// The time in whole seconds, as metadata has it.
pub(super) fn now() -> Value {
    json!(format!("{:.0}", Timestamp::now()))
}
