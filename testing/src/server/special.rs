//! What the server does for a few kinds alone.

use super::{
    failure::{Failure, Violation},
    kind::{CRDS, Kind, NAMESPACES},
    object::{Object, now},
};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

/// For an object that has passed its schema.
pub(super) fn fill_in(kind: &Kind, object: &mut Value) {
    match &*kind.resource {
        "secrets" => {
            encode_string_data(object);
            if object["type"].text().is_empty() {
                object["type"] = json!("Opaque");
            }
        }
        NAMESPACES => {
            object["metadata"]["labels"]["kubernetes.io/metadata.name"] = json!(object.meta("name"))
        }
        _ => {}
    }
}

pub(super) fn encode_string_data(secret: &mut Value) {
    if let Some(Value::Object(texts)) = secret.as_object_mut().and_then(|it| it.remove("stringData")) {
        for (key, text) in texts {
            secret["data"][key] = json!(ByteString(text.text().into()));
        }
    }
}

/// Gives a new object what a real cluster soon would.
pub(super) fn start(kind: &Kind, object: &mut Value) {
    match &*kind.resource {
        NAMESPACES => {
            object["spec"] = json!({ "finalizers": ["kubernetes"] });
            object["status"] = json!({ "phase": "Active" });
        }
        CRDS => {
            let condition =
                |name: &str| json!({ "type": name, "status": "True", "lastTransitionTime": now() });
            let conditions = ["NamesAccepted", "Established"].map(condition);
            object["status"] = json!({ "acceptedNames": object["spec"]["names"], "conditions": conditions });
        }
        _ => {}
    }
}

/// Any change outside the metadata usually does.
pub(super) fn counts_as_a_generation(kind: &Kind, old: &Value, new: &Value) -> bool {
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let has_new_spec = names.filter(|name| *name != "metadata").any(|name| old.get(name) != new.get(name));
    let differs = |field: &str| old["metadata"][field] != new["metadata"][field];
    match &*kind.resource {
        "deployments.apps" => has_new_spec || differs("annotations"),
        "endpointslices.discovery.k8s.io" => has_new_spec || differs("labels"),
        "priorityclasses.scheduling.k8s.io" => false,
        _ => has_new_spec,
    }
}

pub(super) fn check(kind: &Kind, old: Option<&Value>, new: &Value) -> Result<Vec<Violation>, Failure> {
    let mut violations: Vec<Violation> = Vec::new();
    if *kind.resource == *CRDS {
        Kind::of_crd(new)?;
    }
    if !matches!(&*kind.resource, "secrets" | "configmaps") {
        return Ok(violations);
    }
    for field in ["data", "binaryData"] {
        let is_valid = |key: &str| {
            !key.is_empty() && key.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        let invalid = new[field].as_object().into_iter().flatten().filter(|(key, _)| !is_valid(key));
        let message = "a key must consist of letters, digits, '-', '_' or '.'";
        violations.extend(invalid.map(|(key, _)| Violation::invalid(format!("{field}[{key}]"), message)));
    }
    let Some(old) = old else { return Ok(violations) };
    violations.extend((old["type"] != new["type"]).then(|| Violation::invalid("type", "field is immutable")));
    if old["immutable"] == true {
        let changed =
            ["immutable", "data", "binaryData"].into_iter().filter(|field| old[field] != new[field]);
        violations.extend(
            changed.map(|field| Violation::forbidden(field, "field is immutable when `immutable` is set")),
        );
    }
    Ok(violations)
}
