//! A model of the API server. It knows no faults and no clock: each request is answered in one step.

mod admission;
mod built_in;
mod collector;
mod connection;
mod delete;
mod failure;
mod fields;
mod fixtures;
mod kind;
mod kinds;
mod metadata;
mod object;
mod patch;
mod request;
mod schema;
mod selection;
mod selector;
mod special;
mod storage;
mod target;
mod write;

pub(crate) use connection::Chunks;
pub use connection::Connection;
pub(crate) use failure::Failure;
pub(crate) use fixtures::goes_first;
pub(crate) use kind::Kind;
pub(crate) use object::Object;
pub(crate) use request::resource_of;
pub use request::{Request, Verb};
pub(crate) use selection::view;
pub(crate) use storage::{Key, Storage};

use collector::Collector;
use kind::CRDS;
use kinds::Kinds;
use selection::Selection;
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc};
use target::{Reply, Target};

/// A real server reads no more.
const MOST_BODY_BYTES: usize = 3 << 20;

pub(crate) struct Server {
    pub(crate) kinds: Kinds,
    pub(crate) storage: Storage,
    /// Oldest first. Some may have been closed.
    pub(crate) connections: Vec<Connection>,
    /// The resources whose watches hold their events back.
    pub(crate) lagging: BTreeSet<String>,
    collector: Collector,
    /// For UIDs and generated names.
    random: fastrand::Rng,
}

/// Where a read takes its answer from.
#[derive(Clone, Copy)]
pub(crate) enum Reading<'a> {
    Current,
    /// An object's state before its last change.
    Outdated,
    From(&'a Storage),
}

impl Server {
    pub(crate) fn new() -> Self {
        let mut server = Self {
            kinds: Kinds::built_in(),
            storage: Storage::new(),
            connections: Vec::new(),
            lagging: BTreeSet::new(),
            collector: Collector::default(),
            random: fastrand::Rng::new(),
        };
        for name in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            server.add_namespace(name).expect("the name is valid");
        }
        server
    }

    /// Answers anything but a watch.
    pub(crate) fn serve(&mut self, request: &Request, body: &[u8], reading: Reading<'_>) -> Reply {
        let kind = self.kind_of(request)?;
        let storage = if let Reading::From(earlier) = reading { earlier } else { &self.storage };
        let (code, answer) = match request.verb() {
            Verb::List => return Ok((200, Selection::of(request, &kind)?.page(request, storage)?)),
            Verb::Get => {
                selection::require_reached(storage, request.number("resourceVersion")?.unwrap_or_default())?;
                let target = target_of(request, &kind);
                let earlier =
                    matches!(reading, Reading::Outdated).then(|| storage.earlier(&target.key())).flatten();
                (200, Value::clone(earlier.or(storage.get(&target.key())).ok_or_else(|| target.not_found())?))
            }
            _ => {
                let reply = self.write(request, &kind, body);
                self.collect_garbage();
                reply?
            }
        };
        let is_a_list = request.verb() == Verb::DeleteCollection;
        Ok((code, if is_a_list { answer } else { view(&kind, request.is_metadata_only(), &answer) }))
    }

    pub(crate) fn watch(
        &mut self,
        request: &Request,
        reading: Reading<'_>,
        marks_end: bool,
    ) -> Result<Chunks, Failure> {
        let kind = self.kind_of(request)?;
        let storage = if let Reading::From(earlier) = reading { earlier } else { &self.storage };
        let is_lagging = self.lagging.contains(&*kind.resource);
        let (connection, chunks) =
            Connection::open(Selection::of(request, &kind)?, request, storage, is_lagging, marks_end)?;
        self.connections.push(connection);
        Ok(chunks)
    }

    /// It also refuses a path that the kind does not have.
    fn kind_of(&mut self, request: &Request) -> Result<Arc<Kind>, Failure> {
        let (api_version, plural) = (request.api_version(), request.plural());
        let missing = |what: String| Failure::new(404, format!("the cluster serves no {what}"));
        let Some(kind) = self.kinds.by_plural(api_version, plural) else {
            // These are served, but store nothing.
            if api_version.starts_with("authorization.k8s.io/")
                || api_version.starts_with("authentication.k8s.io/")
                || plural == "bindings"
            {
                return Err(Failure::unmodelled(format_args!("{plural:?}")));
            }
            return Err(missing(format!(
                "{plural:?} in {api_version:?}. A custom kind needs its CRD, or a fixture"
            )));
        };
        let needs_namespace = kind.is_namespaced && !matches!(request.verb(), Verb::List | Verb::Watch);
        if request.namespace().map_or(needs_namespace, |_| !kind.is_namespaced) {
            let scope = if kind.is_namespaced { "outside" } else { "inside" };
            return Err(missing(format!(
                "{plural:?} {scope} a namespace. A cluster-scoped kind needs its CRD"
            )));
        }
        match request.subresource() {
            None => {}
            Some("status") if !kind.has_status && kind.rules.is_custom => {
                return Err(Failure::not_found(&kind, request.name().unwrap_or_default()));
            }
            Some("status") if !kind.has_status => return Err(missing(format!("status of {plural:?}"))),
            Some("status") if matches!(request.verb(), Verb::Get | Verb::Update | Verb::Patch) => {}
            Some("eviction") if *kind.resource == *"pods" && request.verb() == Verb::Create => {}
            Some(other) => return Err(Failure::unmodelled(format_args!("the subresource {other:?}"))),
        }
        self.kinds.note_use(&kind)?;
        Ok(kind)
    }

    fn write(&mut self, request: &Request, kind: &Arc<Kind>, body: &[u8]) -> Reply {
        if body.len() > MOST_BODY_BYTES {
            return Err(Failure::new(413, format!("Request entity too large: limit is {MOST_BODY_BYTES}"))
                .because("RequestEntityTooLarge"));
        }
        let target = target_of(request, kind);
        let body: Value = match serde_json::from_slice(body) {
            Ok(body) => body,
            Err(_) if body.is_empty() => Value::Null,
            Err(_) if request.content_type().contains("yaml") => {
                return Err(Failure::unmodelled("bodies that are not JSON"));
            }
            Err(_) => return Err(Failure::new(400, "the body is not JSON")),
        };
        match (request.verb(), request.name()) {
            (Verb::Create, None) => self.create(&target, body),
            (Verb::Create, _) if request.subresource().is_some() => self.evict(&target, &body),
            (Verb::Update, Some(_)) => self.replace(&target, body),
            (Verb::Delete, _) => self.delete(&target, &body),
            (Verb::DeleteCollection, _) => {
                let selection = Selection::of(request, kind)?;
                let objects = Vec::from_iter(selection.at(&self.storage, u64::MAX).into_values().cloned());
                let metadata = json!({ "resourceVersion": self.storage.revision.to_string() });
                for object in &objects {
                    self.delete(&Target { name: object.meta("name"), ..target }, &body)?;
                }
                Ok((200, selection.list_of(objects.iter().map(|object| &**object), metadata)))
            }
            (Verb::Patch, Some(_)) => match request.content_type() {
                "application/apply-patch+yaml" if request.parameter("fieldManager").is_empty() => {
                    Err(Failure::new(422, "fieldManager is required for apply patch"))
                }
                "application/apply-patch+yaml" => {
                    self.apply(&target, &body, request.parameter("force") == "true")
                }
                "application/json-patch+json" => self.patch(&target, |object| patch::apply(object, &body)),
                "application/merge-patch+json" => self.patch(&target, |object| {
                    json_patch::merge(object, &body);
                    Ok(())
                }),
                "application/strategic-merge-patch+json" if !kind.rules.is_custom => {
                    Err(Failure::unmodelled("strategic merge patches. Apply, or send a merge or JSON patch"))
                }
                _ => Err(Failure::new(415, "the body of the request was in an unknown format")),
            },
            _ => Err(Failure::new(405, "the server does not allow this method on the requested resource")),
        }
    }

    /// Stores an object at a new revision, and returns it with that.
    fn put(&mut self, key: Key, object: Value) -> Value {
        self.storage.revision += 1;
        self.commit(key, Some(object)).map(|stored| Value::clone(&stored)).unwrap_or_default()
    }

    /// Removes objects, all at one new revision.
    pub(crate) fn remove(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.storage.revision += 1;
        for key in keys {
            self.commit(key, None);
        }
    }

    fn commit(&mut self, key: Key, object: Option<Value>) -> Option<Arc<Value>> {
        let change = self.storage.write(key, object);
        self.connections.retain(Connection::is_open);
        for connection in &mut self.connections {
            connection.announce(&change);
        }
        if *change.key.resource == *CRDS {
            self.serve_crd(&change.key.path, change.new.as_deref());
        }
        self.note_for_collection(&change);
        change.new
    }

    fn serve_crd(&mut self, resource: &str, crd: Option<&Value>) {
        self.kinds.define(resource, crd.and_then(|crd| Kind::of_crd(crd).ok()).unwrap_or_default());
        if crd.is_none() {
            self.connections
                .iter_mut()
                .filter(|it| *it.selection.kind.resource == *resource)
                .for_each(Connection::close);
        }
    }

    pub(crate) fn back_up(&self) -> Backup {
        Backup(Arc::new((self.storage.clone(), self.kinds.clone())))
    }

    pub(crate) fn restore(&mut self, backup: &Backup) {
        (self.storage, self.kinds) = (backup.storage().clone(), backup.0.1.clone());
    }
}

/// All that a cluster had stored at one time, from [`Cluster::back_up`](crate::Cluster::back_up).
#[derive(Clone, derive_more::Debug)]
#[debug("Backup(at {})", self.storage().revision)]
pub struct Backup(Arc<(Storage, Kinds)>);

impl Backup {
    pub(crate) fn storage(&self) -> &Storage {
        &self.0.0
    }
}

fn target_of<'a>(request: &'a Request, kind: &'a Kind) -> Target<'a> {
    let manager =
        Some(request.parameter("fieldManager")).filter(|name| !name.is_empty()).unwrap_or("unknown");
    Target {
        is_status: request.subresource() == Some("status"),
        is_dry_run: !request.parameter("dryRun").is_empty(),
        is_strict: request.parameter("fieldValidation") == "Strict",
        ..Target::new(
            kind,
            request.namespace().unwrap_or_default(),
            request.name().unwrap_or_default(),
            manager,
        )
    }
}
