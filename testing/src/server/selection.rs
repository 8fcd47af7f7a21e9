//! The objects that a list or a watch is for.

use super::{
    failure::Failure,
    kind::Kind,
    object::Object,
    request::Request,
    selector::Selector,
    storage::{Change, Key, Storage},
};
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc};

/// The objects that a request is for, and the form in which it wants them.
#[derive(Debug)]
pub(crate) struct Selection {
    pub(crate) kind: Arc<Kind>,
    /// Their keys begin as this does.
    start: Key,
    selector: Selector,
    is_metadata_only: bool,
}

impl Selection {
    pub(super) fn of(request: &Request, kind: &Arc<Kind>) -> Result<Self, Failure> {
        let path = request.namespace().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        Ok(Self {
            kind: Arc::clone(kind),
            start: Key { resource: Arc::clone(&kind.resource), path },
            selector: Selector::of(request, kind)?,
            is_metadata_only: request.is_metadata_only(),
        })
    }

    pub(crate) fn view(&self, object: &Value) -> Value {
        view(&self.kind, self.is_metadata_only, object)
    }

    pub(super) fn at<'a>(&self, storage: &'a Storage, revision: u64) -> BTreeMap<&'a str, &'a Arc<Value>> {
        let mut objects = storage.scan(&self.start, revision);
        objects.retain(|_, object| self.selector.selects(object));
        objects
    }

    /// The type and the object of the event that a change is to a watch.
    pub(super) fn event(&self, change: &Change) -> Option<(&'static str, Value)> {
        if change.key.resource != self.start.resource || !change.key.path.starts_with(&self.start.path) {
            return None;
        }
        match [&change.old, &change.new].map(|side| side.as_ref().filter(|it| self.selector.selects(it))) {
            [None, new] => Some(("ADDED", self.view(new?))),
            [Some(_), Some(new)] => Some(("MODIFIED", self.view(new))),
            [Some(old), None] => {
                let mut last = self.view(old);
                last.put_meta("resourceVersion", json!(change.revision.to_string()));
                Some(("DELETED", last))
            }
        }
    }

    /// A list of `objects` with this metadata.
    pub(super) fn list_of<'a>(&self, objects: impl Iterator<Item = &'a Value>, metadata: Value) -> Value {
        let item = |object: &Value| {
            let mut item = self.view(object);
            // Only the items of built-in kinds lack their type.
            if !self.kind.rules.is_custom && !self.is_metadata_only {
                item.put("apiVersion", Value::Null);
                item.put("kind", Value::Null);
            }
            item
        };
        let mut list = self.view(&json!({ "kind": self.kind.name, "metadata": metadata }));
        list["kind"] = json!(format!("{}List", list["kind"].text()));
        list["items"] = objects.map(item).collect();
        list
    }

    pub(super) fn page(&self, request: &Request, storage: &Storage) -> Result<Value, Failure> {
        let (asked, limit) =
            (request.number("resourceVersion")?, request.number("limit")?.filter(|it| *it > 0));
        let (revision, after) =
            match (request.parameter("continue"), request.parameter("resourceVersionMatch")) {
                ("", "Exact") => (asked.unwrap_or_default(), ""),
                // A real server reads a first page at the very revision that it is given.
                ("", "") if limit.is_some() => (asked.filter(|it| *it > 0).unwrap_or(storage.revision), ""),
                ("", _) => (storage.revision, ""),
                (token, _) => {
                    let parts = token
                        .split_once(':')
                        .and_then(|(revision, after)| Some((revision.parse().ok()?, after)));
                    parts.ok_or_else(|| Failure::new(400, "invalid continue token"))?
                }
            };
        require_reached(storage, asked.unwrap_or_default())?;
        if !(storage.compacted..=storage.revision).contains(&revision) {
            return Err(Failure::new(410, "the resourceVersion or the continue token is too old"));
        }
        // A real server stops when the page is full, and so may promise another that turns out to be empty.
        let mut rest = storage.scan(&self.start, revision).into_iter().filter(|(path, _)| *path > after);
        let selected = rest.by_ref().filter(|(_, object)| self.selector.selects(object));
        let objects =
            Vec::from_iter(selected.take(limit.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)));
        let is_of_one =
            self.selector.names_one() && (request.namespace().is_some() || !self.kind.is_namespaced);
        let mut metadata = json!({ "resourceVersion": revision.to_string() });
        if let (Some((last, _)), remaining @ 1.., false) = (objects.last(), rest.count(), is_of_one) {
            metadata["continue"] = json!(format!("{revision}:{last}"));
            metadata.put("remainingItemCount", json!(self.selector.is_empty().then_some(remaining)));
        }
        Ok(self.list_of(objects.into_iter().map(|(_, object)| &**object), metadata))
    }
}

/// As much of `object` as was asked for, in the version that was asked for. A `Status` stays as it is.
pub(crate) fn view(kind: &Kind, is_metadata_only: bool, object: &Value) -> Value {
    if object["kind"] == "Status" && object["apiVersion"] == "v1" {
        return object.clone();
    }
    if is_metadata_only {
        return json!({ "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"] });
    }
    let mut object = object.clone();
    object.as_object_mut().map(|fields| fields.insert("apiVersion".into(), json!(kind.api_version)));
    object
}

pub(super) fn require_reached(storage: &Storage, revision: u64) -> Result<(), Failure> {
    let too_large = || {
        Failure::new(504, format!("Too large resource version: {revision}, current: {}", storage.revision))
    };
    (revision <= storage.revision).then_some(()).ok_or_else(too_large)
}
