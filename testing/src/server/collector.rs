//! What the garbage collector, the namespace controller and the CRD finalizer of a real cluster do after a write.
//!
//! Each change names the objects that it may concern, and those are examined in turn until none is left.

use super::{
    Server,
    delete::{Propagation, has_contents},
    fields,
    kind::{CRDS, NAMESPACES},
    metadata::{FOREGROUND, ORPHAN},
    object::Object,
    storage::{Change, Key},
    target::Target,
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

#[derive(Default)]
pub(super) struct Collector {
    queue: VecDeque<Key>,
    queued: BTreeSet<Key>,
    /// The UIDs of owners that the test's own objects name, and that are not in the cluster. They count as present.
    pub(super) absent_owners: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Present,
    Gone,
    /// It is being deleted in the foreground.
    Waiting,
}

impl Server {
    pub(super) fn note_for_collection(&mut self, Change { key, old, new, .. }: &Change) {
        let Some(object) = new.as_ref().or(old.as_ref()) else { return };
        let mut concerned: Vec<Key> = Vec::new();
        if new.as_ref().is_none_or(|new| new.is_being_deleted()) {
            self.collector.absent_owners.remove(object.meta("uid"));
            concerned.extend(self.storage.dependents(object.meta("uid")).cloned());
        }
        concerned.push(key.clone());
        if let Some(old) = old {
            let containers = [(NAMESPACES, old.meta("namespace")), (CRDS, &key.resource)];
            let containers = containers.map(|(resource, name)| Key::cluster_scoped(resource, name));
            let waiting =
                old.owners().iter().filter_map(|owner| self.key_of_owner(old, owner)).chain(containers);
            concerned
                .extend(waiting.filter(|key| self.storage.get(key).is_some_and(|it| it.is_being_deleted())));
        }
        let Collector { queue, queued, .. } = &mut self.collector;
        queue.extend(concerned.into_iter().filter(|key| queued.insert(key.clone())));
    }

    pub(crate) fn collect_garbage(&mut self) {
        while let Some(key) = self.collector.queue.pop_front() {
            self.collector.queued.remove(&key);
            match self.storage.get(&key).cloned() {
                Some(object) if object.is_being_deleted() => self.finalize(key, &object),
                Some(object) => self.follow_owners(key, &object),
                None => {}
            }
        }
    }

    /// `None` if a real collector could not look it up, and so would leave its dependent alone.
    pub(super) fn key_of_owner(&self, dependent: &Value, owner: &Value) -> Option<Key> {
        let kind = self.kinds.by_name(owner["apiVersion"].text(), owner["kind"].text())?;
        let namespace = dependent.meta("namespace");
        (!kind.is_namespaced || !namespace.is_empty())
            .then(|| Key::new(&kind, namespace, owner["name"].text()))
    }

    fn state_of_owner(&self, dependent: &Value, owner: &Value) -> Owner {
        let uid = owner["uid"].text();
        let Some(key) = self.key_of_owner(dependent, owner) else { return Owner::Present };
        match self.storage.get(&key).filter(|found| found.meta("uid") == uid) {
            Some(found) if found.is_being_deleted() && found.finalizers().contains(&FOREGROUND) => {
                Owner::Waiting
            }
            None if !self.collector.absent_owners.contains(uid) => Owner::Gone,
            _ => Owner::Present,
        }
    }

    fn follow_owners(&mut self, key: Key, object: &Value) {
        let states = Vec::from_iter(object.owners().iter().map(|owner| self.state_of_owner(object, owner)));
        if states.iter().all(|state| *state == Owner::Present) {
            return;
        }
        if states.contains(&Owner::Present) {
            let present = object.owners().iter().zip(states).filter(|(_, state)| *state == Owner::Present);
            return self.set(key, "ownerReferences", present.map(|(owner, _)| owner.clone()).collect());
        }
        let (mut object, dependents) = (object.clone(), self.dependents_of(object));
        let mut propagation = Propagation::of(&object).unwrap_or(Propagation::Background);
        if states.contains(&Owner::Waiting) && !dependents.is_empty() {
            propagation = Propagation::Foreground;
            // Owners that form a cycle would wait for each other for ever.
            if dependents.iter().any(|(_, it)| it.is_being_deleted() && it.finalizers().contains(&FOREGROUND))
            {
                let owners = object["metadata"]["ownerReferences"].as_array_mut().into_iter().flatten();
                owners
                    .filter(|it| it["blockOwnerDeletion"] == true)
                    .for_each(|it| it["blockOwnerDeletion"] = json!(false));
            }
        }
        self.begin_deleting(key, &object, propagation);
    }

    fn finalize(&mut self, key: Key, object: &Value) {
        let (uid, finalizers) = (object.meta("uid"), object.finalizers());
        let without = |finalizer: &str| finalizers.iter().copied().filter(|it| *it != finalizer).collect();
        let blocks = |owner: &Value| owner["uid"] == uid && owner["blockOwnerDeletion"] == true;
        let is_blocking = |key: &Key| self.storage.get(key).is_some_and(|it| it.owners().iter().any(blocks));
        if finalizers.contains(&ORPHAN) {
            for (key, dependent) in self.dependents_of(object) {
                let others = dependent.owners().iter().filter(|owner| owner["uid"] != uid);
                self.set(key, "ownerReferences", others.cloned().collect());
            }
            self.set(key, "finalizers", without(ORPHAN));
        } else if finalizers.contains(&FOREGROUND) && !self.storage.dependents(uid).any(is_blocking) {
            self.set(key, "finalizers", without(FOREGROUND));
        } else if has_contents(&key) {
            let is_inside = |(inner, content): &(&Key, &Arc<Value>)| match &*key.resource {
                NAMESPACES => content.meta("namespace") == key.path,
                _ => *inner.resource == key.path,
            };
            let contents = Vec::from_iter(
                self.storage.all().filter(is_inside).map(|(key, it)| (key.clone(), Arc::clone(it))),
            );
            if contents.is_empty() && finalizers.is_empty() {
                self.remove([key]);
            }
            for (key, content) in contents {
                self.begin_deleting(key, &content, Propagation::Background);
            }
        }
    }

    fn dependents_of(&self, owner: &Value) -> Vec<(Key, Arc<Value>)> {
        let with_object = |key: &Key| Some((key.clone(), Arc::clone(self.storage.get(key)?)));
        self.storage.dependents(owner.meta("uid")).filter_map(with_object).collect()
    }

    /// Writes one field of an object's metadata.
    fn set(&mut self, key: Key, field: &str, value: Value) {
        let Some(old) = self.storage.get(&key).cloned() else { return };
        let mut new = Value::clone(&old);
        new.put_meta(field, value);
        if let Some(kind) = self.kinds.by_resource(&key.resource) {
            let target = Target::new(&kind, "", "", "kube-controller-manager");
            fields::record_update(&target, Some(&old), &mut new);
        }
        self.put_or_finish_deleting(key, new);
    }
}
