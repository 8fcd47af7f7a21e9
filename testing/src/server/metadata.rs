//! The rules for every object's metadata.

use super::{
    failure::Violation,
    kind::{Kind, NAMESPACES},
    object::Object,
};
use serde_json::Value;

pub(super) const ORPHAN: &str = "orphan";
pub(super) const FOREGROUND: &str = "foregroundDeletion";

const MOST_ANNOTATION_BYTES: usize = 256 << 10;

/// Letters and digits, with any of `joiners` between them.
fn is_word(text: &str, joiners: &str) -> bool {
    let is_alphanumeric = |it: char| it.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|it| is_alphanumeric(it) || joiners.contains(it))
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253
        && !text.contains(char::is_uppercase)
        && text.split('.').all(|label| is_word(label, "-"))
}

pub(super) fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_word(text, "-_.")
}

pub(super) fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && !name.is_empty() && is_label_value(name)
}

fn is_name(kind: &Kind, name: &str) -> bool {
    match &*kind.resource {
        NAMESPACES | "services" => is_subdomain(name) && name.len() <= 63 && !name.contains('.'),
        _ if kind.rules.has_free_names => !name.contains(['/', '%']) && !matches!(name, "." | ".."),
        _ => is_subdomain(name),
    }
}

pub(super) fn check(kind: &Kind, object: &Value) -> Vec<Violation> {
    let mut violations: Vec<Violation> = Vec::new();
    let mut require = |holds: bool, field: &str, message: &str| {
        violations.extend((!holds).then(|| Violation::invalid(format!("metadata.{field}"), message)));
    };
    let entries = |field: &str| object["metadata"][field].as_object().into_iter().flatten();
    let name = object.meta("name");
    require(name.is_empty() || is_name(kind, name), "name", "it is no valid name for this kind");
    for (key, value) in entries("labels") {
        require(is_label_key(key), "labels", &format!("{key:?} is no qualified name"));
        let message =
            format!("that of {key:?} is longer than 63 characters, or has some that a label cannot");
        require(is_label_value(value.text()), "labels", &message);
    }
    for (key, _) in entries("annotations") {
        require(is_label_key(&key.to_lowercase()), "annotations", &format!("{key:?} is no qualified name"));
    }
    let finalizers = object.finalizers();
    for finalizer in &finalizers {
        let is_standard = matches!(*finalizer, ORPHAN | FOREGROUND | "kubernetes");
        let needs_domain = kind.api_version == "v1" && !is_standard;
        let is_valid = is_label_key(finalizer) && (finalizer.contains('/') || !needs_domain);
        require(is_valid, "finalizers", &format!("{finalizer:?} is not of the form DOMAIN/NAME"));
    }
    let has_both = finalizers.contains(&ORPHAN) && finalizers.contains(&FOREGROUND);
    require(!has_both, "finalizers", "orphan and foregroundDeletion exclude each other");
    for owner in object.owners() {
        for field in ["apiVersion", "kind", "name", "uid"] {
            require(
                !owner[field].text().is_empty(),
                &format!("ownerReferences.{field}"),
                "it must not be empty",
            );
        }
    }
    let controllers = object.owners().iter().filter(|owner| owner["controller"] == true).count();
    require(controllers <= 1, "ownerReferences", "only one of them can be the controller");
    if entries("annotations").map(|(key, value)| key.len() + value.text().len()).sum::<usize>()
        > MOST_ANNOTATION_BYTES
    {
        violations.push(Violation::new("metadata.annotations", "FieldValueTooLong", "Too long"));
    }
    violations.extend(name.is_empty().then(|| Violation::required("metadata.name")));
    violations
}

pub(super) fn check_update(old: &Value, new: &Value) -> Vec<Violation> {
    let changed = ["uid", "deletionTimestamp"].into_iter().filter(|field| old.meta(field) != new.meta(field));
    let mut violations = Vec::from_iter(
        changed.map(|field| Violation::invalid(format!("metadata.{field}"), "field is immutable")),
    );
    let earlier = old.finalizers();
    if old.is_being_deleted() && !new.finalizers().iter().all(|finalizer| earlier.contains(finalizer)) {
        let message = "no new finalizers can be added if the object is being deleted";
        violations.push(Violation::forbidden("metadata.finalizers", message));
    }
    violations
}
