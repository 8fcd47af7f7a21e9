//! Who manages which field, and server-side apply.

mod set;
mod structure;

use super::{
    failure::{Failure, Violation},
    object::{Object, now},
    target::Target,
};
use serde_json::{Value, json};
use set::FieldSet;
use structure::Comparison;

/// The fields of the metadata that nobody manages.
const UNMANAGED: [&str; 8] = [
    "name",
    "namespace",
    "creationTimestamp",
    "selfLink",
    "uid",
    "generation",
    "managedFields",
    "resourceVersion",
];

/// An entry of `managedFields`.
#[derive(Clone, PartialEq)]
struct Manager {
    name: String,
    is_applier: bool,
    api_version: String,
    subresource: String,
    time: Value,
    fields: FieldSet,
}

impl Manager {
    fn new(name: &str, is_applier: bool, target: &Target<'_>) -> Self {
        Self {
            name: name.into(),
            is_applier,
            api_version: target.kind.api_version.clone(),
            subresource: if target.is_status { "status" } else { "" }.into(),
            time: now(),
            fields: FieldSet::default(),
        }
    }

    /// An applier stays the same one when it moves to another version.
    fn identity(&self) -> (bool, &str, &str, &str) {
        (self.is_applier, &self.name, if self.is_applier { "" } else { &self.api_version }, &self.subresource)
    }

    fn in_a_conflict(&self) -> String {
        let mut text = format!("conflict with {:?}", self.name);
        if !self.subresource.is_empty() {
            text += &format!(" with subresource {:?}", self.subresource);
        }
        if self.is_applier { text } else { format!("{text} using {}", self.api_version) }
    }
}

struct Managers(Vec<Manager>);

impl Managers {
    /// `None` if an entry is malformed.
    fn of(object: &Value) -> Option<Self> {
        let manager = |entry: &Value| {
            matches!(entry["operation"].text(), "Apply" | "Update").then(|| Manager {
                name: entry["manager"].text().into(),
                is_applier: entry["operation"] == "Apply",
                api_version: entry["apiVersion"].text().into(),
                subresource: entry["subresource"].text().into(),
                time: entry["time"].clone(),
                fields: FieldSet::from_json(&entry["fieldsV1"]),
            })
        };
        object["metadata"]["managedFields"].elements().iter().map(manager).collect::<Option<_>>().map(Self)
    }

    fn take(&mut self, like: &Manager) -> Option<Manager> {
        self.0.extract_if(.., |manager| manager.identity() == like.identity()).next()
    }

    /// Takes from every manager what a write has changed or removed, and names the former.
    fn displace(&mut self, Comparison { changed, removed }: &Comparison) -> Vec<Violation> {
        let mut conflicts: Vec<Violation> = Vec::new();
        for manager in &mut self.0 {
            manager.fields.subtract(removed);
            let lost = manager.fields.subtract(changed).paths().into_iter();
            conflicts.extend(
                lost.map(|path| Violation::new(path, "FieldManagerConflict", manager.in_a_conflict())),
            );
        }
        conflicts
    }

    fn record_update(&mut self, mut updater: Manager, target: &Target<'_>, old: &Value, new: &Value) {
        let comparison = compare(target, old, new);
        self.displace(&comparison);
        if !comparison.changed.is_empty() {
            updater.fields = self.take(&updater).map(|earlier| earlier.fields).unwrap_or_default();
            updater.fields.add(&comparison.changed);
            self.0.push(updater);
        }
    }

    fn store_in(mut self, object: &mut Value) {
        let order = |it: &Manager| {
            (
                !it.is_applier,
                it.time.text().to_owned(),
                it.name.clone(),
                it.api_version.clone(),
                it.subresource.clone(),
            )
        };
        self.0.sort_by_cached_key(order);
        let entry = |it: &Manager| {
            let mut entry = json!({
                "manager": it.name, "operation": if it.is_applier { "Apply" } else { "Update" },
                "apiVersion": it.api_version, "fieldsType": "FieldsV1", "fieldsV1": it.fields.to_json(),
            });
            entry.put("time", it.time.clone());
            entry.put("subresource", json!(Some(&it.subresource).filter(|name| !name.is_empty())));
            entry
        };
        object
            .put_meta("managedFields", self.0.iter().filter(|it| !it.fields.is_empty()).map(entry).collect());
    }
}

/// Leaves only what a write to `target` can own.
fn confine(fields: &mut FieldSet, target: &Target<'_>) {
    let mut metadata = fields.take_child("f:metadata");
    (metadata.is_member, fields.is_member) = (false, false);
    for field in UNMANAGED {
        metadata.take_child(&format!("f:{field}"));
    }
    fields.set_child("f:metadata", metadata);
    let ignored: &[&str] = match (target.is_status, target.kind.has_status) {
        (true, _) => &["f:spec"],
        (false, true) => &["f:status"],
        (false, false) => &[],
    };
    for step in ["f:apiVersion", "f:kind"].iter().chain(ignored) {
        fields.take_child(step);
    }
}

fn compare(target: &Target<'_>, old: &Value, new: &Value) -> Comparison {
    let mut comparison = target.kind.schema.compare(Some(old), Some(new));
    confine(&mut comparison.changed, target);
    confine(&mut comparison.removed, target);
    comparison
}

/// Gives the writer of a create, replace or patch the fields that it has changed.
pub(super) fn record_update(target: &Target<'_>, old: Option<&Value>, new: &mut Value) {
    let is_reset = new["metadata"]["managedFields"] == json!([{}]) && !target.is_status;
    let given = Managers::of(new).filter(|given| !given.0.is_empty() && !target.is_status);
    let mut managers =
        given.or_else(|| Managers::of(old.filter(|_| !is_reset)?)).unwrap_or(Managers(Vec::new()));
    let updater = Manager::new(target.manager, false, target);
    match old {
        None => managers.record_update(updater, target, &target.kind.empty(), new),
        // A real server tracks an object that has no managers only from its next apply on.
        Some(_) if managers.0.is_empty() => {}
        Some(old) => managers.record_update(updater, target, old, new),
    }
    managers.store_in(new);
}

/// The object that results from applying a configuration to `live`.
pub(super) fn apply(
    target: &Target<'_>,
    live: &Value,
    applied: &Value,
    forces: bool,
) -> Result<Value, Failure> {
    let (schema, mut managers) = (&target.kind.schema, Managers::of(live).unwrap_or(Managers(Vec::new())));
    if managers.0.is_empty() {
        managers.record_update(
            Manager::new("before-first-apply", false, target),
            target,
            &target.kind.empty(),
            live,
        );
    }
    let mut applier = Manager::new(target.manager, true, target);
    applier.fields = schema.applied_fields(applied);
    confine(&mut applier.fields, target);

    let mut merged = live.clone();
    schema.merge(&mut merged, applied);
    let earlier = managers.take(&applier);
    if let Some(earlier) = &earlier {
        // The metadata stays, whoever owns what is in it.
        let mut owned = FieldSet::from_json(&json!({ "f:metadata": {} }));
        for manager in managers.0.iter().chain([&applier]) {
            owned.add(&manager.fields);
        }
        schema.prune(&mut merged, &earlier.fields, Some(&owned));
    }
    let conflicts = managers.displace(&compare(target, live, &merged));
    if !forces && !conflicts.is_empty() {
        let list =
            Vec::from_iter(conflicts.iter().map(|it| format!("{}: {}", it.message, it.field.escape_debug())));
        let count = if list.len() == 1 { "1 conflict".into() } else { format!("{} conflicts", list.len()) };
        return Err(Failure::new(409, format!("Apply failed with {count}: {}", list.join(", ")))
            .caused_by(&conflicts));
    }
    if merged == *live {
        applier.time = earlier.map(|earlier| earlier.time).unwrap_or_default();
    }
    managers.0.push(applier);
    managers.store_in(&mut merged);
    Ok(merged)
}

/// Whether the same managers own the same fields in both, whenever they last wrote.
pub(super) fn have_the_same_managers(one: &Value, other: &Value) -> bool {
    let [one, other] = [one, other].map(|object| {
        let managers = Managers::of(object).into_iter().flat_map(|managers| managers.0);
        Vec::from_iter(managers.map(|manager| Manager { time: Value::Null, ..manager }))
    });
    one.len() == other.len() && one.iter().all(|manager| other.contains(manager))
}
