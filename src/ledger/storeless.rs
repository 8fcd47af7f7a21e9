//! Ledgers that keep an identity in place of each object.

use super::{
    KeyRef, Ledger, ObjectKey,
    identity::Identity,
    record::{Held, Incoming, Outcome, Record, Sink},
};
use crate::{DefaultHashBuilder, Observation, ResourceVersion, Scope, Vanished};
use derive_where::derive_where;
use hashbrown::HashMap;
use std::{hash::Hash, sync::Arc};
use triomphe::HeaderSlice;

/// An owned [`Identity`] in one allocation: the UID's length and the fingerprint, then the UID and version.
#[derive(Clone)]
struct OwnedIdentity(triomphe::Arc<HeaderSlice<(usize, Option<u64>), str>>);

impl OwnedIdentity {
    fn of(object: impl Incoming) -> Self {
        let Identity { uid, version, fingerprint } = object.identity();
        Self(triomphe::Arc::from_header_and_str((uid.len(), fingerprint), &[uid, version].concat()))
    }
}

impl Held for OwnedIdentity {
    fn identity(&self) -> Identity<'_> {
        let (uid_len, fingerprint) = self.0.header;
        let (uid, version) = self.0.slice.split_at(uid_len);
        Identity { uid, version, fingerprint }
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        triomphe::Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Notes what was hidden, if there is a scope to report it under. The outcome tells the rest.
struct Vanishing<'a>(Option<&'a Scope>, Vec<Vanished>);

impl Sink<OwnedIdentity> for Vanishing<'_> {
    fn show(&mut self, _: &ObjectKey, _: &OwnedIdentity, _: Observation) {}

    fn hide(&mut self, key: &ObjectKey, state: &OwnedIdentity) {
        self.1.extend(self.0.map(|scope| vanished(scope, key.as_key_ref(), state.identity())));
    }
}

/// An object that is gone, of which only this much is known.
pub fn vanished(scope: &Scope, key: KeyRef<'_>, identity: Identity<'_>) -> Vanished {
    Vanished {
        scope: scope.clone(),
        namespace: key.namespace.into(),
        name: key.name.into(),
        uid: identity.uid.into(),
        version: ResourceVersion::new(identity.version),
    }
}

/// Watches `W` of any kinds, with one ledger for each kind and selector.
#[derive_where(Default)]
#[derive(Debug)]
pub struct StorelessLedger<W> {
    scopes: HashMap<W, Scope, DefaultHashBuilder>,
    ledgers: HashMap<Arc<str>, Ledger<W, OwnedIdentity>, DefaultHashBuilder>,
    objects: usize,
}

impl<W: Copy + Hash + Eq> StorelessLedger<W> {
    /// The number of objects known.
    pub fn objects(&self) -> usize {
        self.objects
    }

    /// What a watch covers, and its family: the watches of one kind and selector, which share what they know.
    pub fn scope(&self, watch: W) -> Option<(&Scope, &Arc<str>)> {
        self.scopes.get(&watch).map(|scope| (scope, scope.family()))
    }

    /// Whether the watches of `family` know an object under `key`.
    pub fn knows(&self, family: &str, key: KeyRef<'_>) -> bool {
        self.ledgers.get(family).is_some_and(|ledger| ledger.shows(key))
    }

    /// Adds a watch. It repeats nothing that another of the same kind and selector has reported.
    pub fn add_watch(&mut self, watch: W, scope: &Scope) {
        let ledger = self.ledgers.entry(Arc::clone(scope.family())).or_insert_with(Ledger::storeless);
        ledger.add_watch(watch, scope.namespace());
        self.scopes.insert(watch, scope.clone());
    }

    /// Removes a watch, and silently forgets the objects that no other covers.
    ///
    /// Returns the watches that must relist, to confirm what only this one had seen.
    #[must_use]
    pub fn remove_watch(&mut self, watch: W) -> Vec<W> {
        let bequeath =
            |ledger: &mut Ledger<W, _>, _: &Scope| ledger.bequeath(watch, &mut Vanishing(None, Vec::new()));
        let must_relist = self.with_ledger(watch, bequeath).unwrap_or_default();
        if let Some(scope) = self.scopes.remove(&watch)
            && self.ledgers[scope.family()].watches.progress.is_empty()
        {
            self.ledgers.remove(scope.family());
        }
        must_relist.into_iter().collect()
    }

    /// As [`Ledger::age_floors`].
    pub fn age_floors(&mut self) {
        self.ledgers.values_mut().for_each(|ledger| ledger.age_floors(&mut Vanishing(None, Vec::new())));
    }

    /// Takes a record in. If it completes a list, this also returns what has vanished.
    pub fn record(&mut self, watch: W, record: &Record<impl Incoming>) -> (Outcome, Vec<Vanished>) {
        let recorded = self.with_ledger(watch, |ledger, scope| {
            let mut vanishing = Vanishing(matches!(record, Record::InitDone).then_some(scope), Vec::new());
            (ledger.record(watch, record.as_ref(), OwnedIdentity::of, &mut vanishing), vanishing.1)
        });
        recorded.unwrap_or((Outcome::Nothing, Vec::new()))
    }

    fn with_ledger<R>(
        &mut self,
        watch: W,
        work: impl FnOnce(&mut Ledger<W, OwnedIdentity>, &Scope) -> R,
    ) -> Option<R> {
        let scope = self.scopes.get(&watch)?;
        let ledger = self.ledgers.get_mut(scope.family())?;
        let elsewhere = self.objects - ledger.holdings.len();
        let result = work(ledger, scope);
        self.objects = elsewhere + ledger.holdings.len();
        Some(result)
    }
}
