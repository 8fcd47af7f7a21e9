//! The fake server's objects, and the history that its watches resume from.

use super::request::Request;
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc};

/// `NAMESPACE/NAME`, or the name alone.
type Path = String;

#[derive(Clone, Debug)]
pub(super) struct Change {
    revision: u64,
    path: Path,
    /// With the change's version, as a delete shows it.
    old: Option<Value>,
    new: Option<Arc<Value>>,
}

impl Change {
    /// The type and the object of the event that this is to a watch.
    pub(super) fn event_for(&self, watch: &Request) -> Option<(&'static str, &Value)> {
        let is_selected = |object: &&Value| watch.selects(object);
        match (self.old.as_ref().filter(is_selected), self.new.as_deref().filter(is_selected)) {
            _ if self.revision <= watch.parameter("resourceVersion").parse().unwrap_or(0) => None,
            (None, new) => Some(("ADDED", new?)),
            (Some(_), Some(new)) => Some(("MODIFIED", new)),
            (Some(old), None) => Some(("DELETED", old)),
        }
    }
}

/// All that the server has stored. A clone is a backup.
#[derive(Clone, Debug)]
pub struct Storage {
    pub(super) revision: u64,
    pub(super) objects: BTreeMap<Path, Arc<Value>>,
    pub(super) history: Vec<Change>,
    /// The earliest version that a watch can resume from.
    pub(super) compacted: u64,
    /// By continue token, a list's version and the objects that it has yet to give.
    pages: BTreeMap<String, (u64, Vec<Arc<Value>>)>,
}

impl Storage {
    pub(super) fn new() -> Self {
        Self {
            revision: 1,
            objects: BTreeMap::new(),
            history: Vec::new(),
            compacted: 0,
            pages: BTreeMap::new(),
        }
    }

    /// Creates, replaces or deletes an object at the current revision.
    pub(super) fn write(&mut self, path: &str, new: Option<Value>) -> &Change {
        let version = json!(self.revision.to_string());
        let mut old = self.objects.remove(path).map(Arc::unwrap_or_clone);
        old.iter_mut().for_each(|old| old["metadata"]["resourceVersion"] = version.clone());
        let new = new.map(|mut new| {
            let (namespace, name) = path.split_once('/').unzip();
            let uid = old
                .as_ref()
                .map_or(json!(format!("uid-{}", self.revision)), |old| old["metadata"]["uid"].clone());
            let identity =
                [("name", json!(name.unwrap_or(path))), ("uid", uid), ("resourceVersion", version)];
            for (field, value) in identity.into_iter().chain(namespace.map(|it| ("namespace", json!(it)))) {
                new["metadata"][field] = value;
            }
            Arc::new(new)
        });
        self.objects.extend(new.clone().map(|new| (path.into(), new)));
        self.history.push_mut(Change { revision: self.revision, path: path.into(), old, new })
    }

    pub(super) fn compact(&mut self) {
        self.revision += 1;
        self.compacted = self.revision;
        self.history.clear();
        self.pages.clear();
    }

    pub(super) fn selected(&self, request: &Request) -> impl Iterator<Item = &Arc<Value>> {
        self.objects.values().filter(|object| request.selects(object))
    }

    /// The object's current state, or the one before if it `is_outdated` and there is one.
    pub(super) fn get(&self, path: &str, is_outdated: bool) -> Option<Value> {
        let current = self.objects.get(path);
        let states =
            self.history.iter().rev().filter(|change| change.path == path).flat_map(|change| &change.new);
        let earlier = states.filter(|_| is_outdated).find(|state| Some(*state) != current);
        earlier.or(current).map(|state| Value::clone(state))
    }

    /// `None` if the continue token has expired.
    pub(super) fn page(&mut self, request: &Request) -> Option<Value> {
        let (revision, mut items) = match request.parameter("continue") {
            "" => (self.revision, self.selected(request).cloned().collect()),
            token => self.pages.get(token)?.clone(),
        };
        let rest = items.split_off(request.parameter("limit").parse().unwrap_or(usize::MAX).min(items.len()));
        let mut metadata = json!({ "resourceVersion": revision.to_string() });
        if !rest.is_empty() && request.verb == super::Verb::List {
            let token = format!("{revision}-{}", self.pages.len());
            metadata["continue"] = json!(token);
            self.pages.insert(token, (revision, rest));
        }
        // As with the built-in kinds, an item lacks the kind that it has in a watch event.
        let without_kind = |item: Arc<Value>| {
            let mut item = request.view(&item);
            item.as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| key != "kind" && key != "apiVersion"));
            item
        };
        Some(json!({ "metadata": metadata, "items": Vec::from_iter(items.into_iter().map(without_kind)) }))
    }
}
