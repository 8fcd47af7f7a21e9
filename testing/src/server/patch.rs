//! JSON patches, with the one way in which a real server departs from the RFC.

use super::failure::Failure;
use json_patch::{Patch, PatchOperation};
use serde::Deserialize;
use serde_json::Value;
use std::slice;

pub(super) fn apply(object: &mut Value, patch: &Value) -> Result<(), Failure> {
    let patch = Patch::deserialize(patch).map_err(|_| Failure::new(400, "the body is no JSON patch"))?;
    for (number, operation) in patch.iter().enumerate() {
        // A real server reads a field that is absent as null, and kube's finalizer relies on that.
        let (read, stays) = match operation {
            PatchOperation::Test(test) => (Some(&test.path), false),
            PatchOperation::Copy(copy) => (Some(&copy.from), false),
            PatchOperation::Replace(replace) => (Some(&replace.path), true),
            _ => (None, false),
        };
        let absent =
            read.filter(|path| object.pointer(path.as_str()).is_none()).and_then(|path| path.split_back());
        let edit_parent = |object: &mut Value, edit: fn(&mut serde_json::Map<String, Value>, &str)| {
            if let Some((parent, name)) = &absent
                && let Some(Value::Object(fields)) = object.pointer_mut(parent.as_str())
            {
                edit(fields, &name.decoded());
            }
        };
        edit_parent(object, |fields, name| _ = fields.insert(name.into(), Value::Null));
        json_patch::patch(object, slice::from_ref(operation)).map_err(|error| {
            Failure::new(422, format!("operation {number} of the patch failed: {}", error.kind))
        })?;
        if !stays {
            edit_parent(object, |fields, name| _ = fields.remove(name));
        }
    }
    Ok(())
}
