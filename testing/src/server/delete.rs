//! Deletes, and the finalizers that hold them up.

use super::{
    Server,
    admission::next_generation,
    failure::Failure,
    kind::{CRDS, NAMESPACES},
    metadata::{FOREGROUND, ORPHAN},
    object::{Object, now},
    storage::Key,
    target::{Reply, Target},
};
use serde_json::{Value, json};

/// What becomes of an object's dependents.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Propagation {
    Background,
    Foreground,
    Orphan,
}

impl Propagation {
    fn finalizer(self) -> Option<&'static str> {
        match self {
            Self::Background => None,
            Self::Foreground => Some(FOREGROUND),
            Self::Orphan => Some(ORPHAN),
        }
    }

    /// The one that the object's finalizers ask for.
    pub(super) fn of(object: &Value) -> Option<Self> {
        let finalizers = object.finalizers();
        [Self::Orphan, Self::Foreground]
            .into_iter()
            .find(|it| it.finalizer().is_some_and(|it| finalizers.contains(&it)))
    }
}

/// Whether it is removed only once all that it contains is gone.
pub(super) fn has_contents(key: &Key) -> bool {
    matches!(&*key.resource, NAMESPACES | CRDS)
}

/// The object as a delete leaves it, or `None` if nothing holds that up.
fn marked(key: &Key, object: &Value, propagation: Propagation) -> Option<Value> {
    let (mut finalizers, wanted) = (object.finalizers(), propagation.finalizer());
    finalizers.retain(|it| Some(*it) == wanted || ![ORPHAN, FOREGROUND].contains(it));
    finalizers.extend(wanted.filter(|it| !finalizers.contains(it)));
    if finalizers.is_empty() && !has_contents(key) {
        return None;
    }
    let mut marked = object.clone();
    marked.put_meta("finalizers", json!(finalizers));
    if !object.is_being_deleted() {
        marked.put_meta("deletionTimestamp", now());
        next_generation(&mut marked);
        match &*key.resource {
            NAMESPACES => marked.put("status", json!({ "phase": "Terminating" })),
            _ => marked.put_meta("deletionGracePeriodSeconds", json!(0)),
        }
    }
    Some(marked)
}

impl Server {
    /// `options` are a `DeleteOptions`.
    pub(super) fn delete(&mut self, target: &Target<'_>, options: &Value) -> Reply {
        let asked = match options["propagationPolicy"].text() {
            _ if !options["orphanDependents"].is_null() => {
                return Err(Failure::unmodelled("orphanDependents"));
            }
            "" => None,
            "Background" => Some(Propagation::Background),
            "Foreground" => Some(Propagation::Foreground),
            "Orphan" => Some(Propagation::Orphan),
            _ => return Err(Failure::new(422, "the propagationPolicy is not supported")),
        };
        let (kind, key) = (target.kind, target.key());
        let object = self.live(target).ok_or_else(|| target.not_found())?;
        for field in ["uid", "resourceVersion"] {
            if options["preconditions"][field].as_str().is_some_and(|expected| expected != object.meta(field))
            {
                return Err(Failure::conflict(
                    kind,
                    target.name,
                    &format!("Precondition failed: it has another {field}"),
                ));
            }
        }
        if *kind.resource == *NAMESPACES && matches!(target.name, "default" | "kube-system" | "kube-public") {
            return Err(Failure::new(403, "this namespace may not be deleted").about(kind, target.name));
        }
        let default =
            if kind.rules.orphans_by_default { Propagation::Orphan } else { Propagation::Background };
        let propagation = asked.or(Propagation::of(&object)).unwrap_or(default);
        let is_dry_run = target.is_dry_run || !options["dryRun"].elements().is_empty();
        let remains = if is_dry_run {
            marked(&key, &object, propagation)
        } else {
            self.begin_deleting(key, &object, propagation)
        };
        let mut details = kind.details(target.name);
        details["uid"] = json!(object.meta("uid"));
        let status = json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details });
        let last_state = kind.rules.delete_returns_object.then(|| {
            let mut object = object;
            object.put_meta("resourceVersion", json!(self.storage.revision.to_string()));
            object
        });
        Ok((200, remains.or(last_state).unwrap_or(status)))
    }

    /// An eviction is a delete, unless a PodDisruptionBudget might have a say.
    pub(super) fn evict(&mut self, target: &Target<'_>, eviction: &Value) -> Reply {
        let budgets =
            Key { resource: "poddisruptionbudgets.policy".into(), path: format!("{}/", target.namespace) };
        if !self.storage.scan(&budgets, u64::MAX).is_empty() {
            return Err(Failure::unmodelled("evictions from a namespace that has a PodDisruptionBudget"));
        }
        self.delete(target, &eviction["deleteOptions"])?;
        Ok((
            201,
            json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "code": 201 }),
        ))
    }

    /// Gives the object if it remains for now.
    pub(super) fn begin_deleting(
        &mut self,
        key: Key,
        object: &Value,
        propagation: Propagation,
    ) -> Option<Value> {
        match marked(&key, object, propagation) {
            Some(marked) if marked == *object => Some(marked),
            Some(marked) => Some(self.put(key, marked)),
            None => {
                self.remove([key]);
                None
            }
        }
    }

    /// Stores an update, or removes the object if that has taken its last finalizer.
    pub(super) fn put_or_finish_deleting(&mut self, key: Key, object: Value) -> Value {
        if object.is_being_deleted() && object.finalizers().is_empty() && !has_contents(&key) {
            self.remove([key]);
            return object;
        }
        self.put(key, object)
    }
}
