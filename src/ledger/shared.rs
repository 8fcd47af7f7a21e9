//! Records of a watch whose holdings are a caller's version map.

use super::record::{Incoming, Outcome, Record};
use crate::{Observation, Relist, ResourceVersionMap, Scope, Vanished, version::rules::Deletion};
use std::mem;

/// One watch of a [`ResourceVersionMap`] that other threads, and the caller, write too.
///
/// It takes and gives the same as a [`StorelessLedger`](super::StorelessLedger), by the same rules. But the
/// map knows neither fingerprints nor which watch brought a state, so it has no floors: a slow watch can
/// report a deleted object again, until it reaches that delete itself.
#[derive(Debug)]
pub struct SharedLedger {
    versions: ResourceVersionMap,
    scope: Scope,
    list: Option<Relist>,
    has_listed: bool,
    trusts_versions: bool,
}

impl SharedLedger {
    /// A watch of `scope`.
    pub fn new(versions: ResourceVersionMap, scope: Scope) -> Self {
        Self { versions, scope, list: None, has_listed: false, trusts_versions: true }
    }

    /// Takes a record in. If it completes a list, this also returns what has vanished.
    pub fn record(&mut self, record: &Record<impl Incoming>) -> (Outcome, Vec<Vanished>) {
        match record {
            Record::Apply(object) | Record::InitApply(object) => return (self.apply(object), Vec::new()),
            Record::Delete(object) => return (self.delete(object), Vec::new()),
            Record::InitDone => {
                if let Some(list) = self.list.take() {
                    self.trusts_versions = true;
                    return (
                        Outcome::Listed { is_first: !mem::replace(&mut self.has_listed, true) },
                        list.finish(),
                    );
                }
            }
            Record::Init => self.list = Some(self.versions.relist(&self.scope)),
            Record::Interrupted => self.list = None,
            Record::Rewound => (self.list, self.trusts_versions) = (None, false),
        }
        (Outcome::Nothing, Vec::new())
    }

    fn apply(&mut self, object: &impl Incoming) -> Outcome {
        let (key, identity) = (object.key(), object.identity());
        let key = self.scope.key(key.namespace, key.name);
        let observation = match &mut self.list {
            Some(list) => list.observe(key, identity.uid, identity.version),
            None => self.versions.observe(key, identity.uid, identity.version),
        };
        match observation {
            Observation::Duplicate if identity.version.is_empty() || !self.trusts_versions => {
                Observation::Changed
            }
            other => other,
        }
        .into()
    }

    fn delete(&self, object: &impl Incoming) -> Outcome {
        let key = object.key();
        match self.versions.delete(self.scope.key(key.namespace, key.name), object.identity().uid) {
            Deletion::Effective | Deletion::Repeated => Outcome::Deleted,
            Deletion::Late => Outcome::Dropped,
        }
    }
}
