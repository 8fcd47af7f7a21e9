//! The writes of one object's runs, kept until the caches show them and their echoes have come.

use super::write::{Author, Effect, Transition, Write};
use crate::{
    KeyRef, ObjectKey, ResourceVersion,
    plain::{Map, SmallMap},
    table::{Term, TermSpace},
};
use smallvec::SmallVec;
use std::{
    mem,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Acquire, Release},
        },
    },
};

struct Noted {
    write: Arc<Write>,
    /// Its place among all of its object's writes.
    number: u64,
    shown_by: SmallVec<[TermSpace; 2]>,
}

/// One object's writes.
#[derive(Default)]
pub(super) struct Writes {
    /// Oldest first. A write of unknown names is under its namespace and the empty name.
    by_key: SmallMap<ObjectKey, SmallVec<[Noted; 1]>>,
    count: u64,
    /// Those from this number on are of the latest run.
    first_of_run: u64,
}

impl Writes {
    fn all(&self) -> impl Iterator<Item = &Noted> {
        self.by_key.iter().flat_map(|(_, writes)| writes)
    }

    fn of<'a>(&'a self, key: &ObjectKey) -> impl Iterator<Item = &'a Noted> + use<'a> {
        self.by_key.get(key).into_iter().flatten()
    }

    fn of_latest_run(&self) -> impl Iterator<Item = &Noted> {
        self.all().filter(|noted| noted.number >= self.first_of_run)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_key.len() == 0
    }

    pub(super) fn latest_run_may_have_changed_something(&self) -> bool {
        self.of_latest_run().any(|noted| noted.write.may_have_changed())
    }

    pub(super) fn creates_of_latest_run(&self) -> impl Iterator<Item = &Write> {
        self.of_latest_run()
            .map(|noted| &*noted.write)
            .filter(|write| matches!(write.effect, Effect::Created(_)))
    }

    pub(super) fn author_of(&self, change: &Transition) -> Author {
        let writes = self.of(&change.key).filter(|noted| noted.write.resource == change.resource);
        let author = |noted: &Noted| match noted.write.author_of(change) {
            // A later run has begun, which may have read the state from before this change.
            Author::CertainlySelf if noted.number < self.first_of_run => Author::ProbablySelf,
            author => author,
        };
        writes.map(author).max().unwrap_or(Author::Other)
    }

    /// Those of the latest run that `input` is not known to show.
    pub(super) fn awaited_by(&self, input: TermSpace) -> impl Iterator<Item = &Arc<Write>> {
        self.of_latest_run().filter(move |noted| !noted.shown_by.contains(&input)).map(|noted| &noted.write)
    }

    pub(super) fn mark_shown(&mut self, write: &Arc<Write>, input: TermSpace) {
        let mut writes = self.by_key.get_mut(&write.key).into_iter().flatten();
        if let Some(noted) = writes.rfind(|noted| Arc::ptr_eq(&noted.write, write))
            && !noted.shown_by.contains(&input)
        {
            noted.shown_by.push(input);
        }
    }

    /// Drops those of earlier runs, which every followed cache shows. The newest of each resource and namespace
    /// stays, for a cache that the controller reads for the first time later on.
    fn drop_earlier_runs(&mut self) {
        let mut newest: Map<(Term, &str), u64> = Map::default();
        for Noted { write, number, .. } in self.all() {
            let newest = newest.entry((write.resource, write.key.as_key_ref().namespace)).or_default();
            *newest = (*number).max(*newest);
        }
        let mut kept = Vec::from_iter(newest.into_values());
        kept.sort_unstable();
        self.by_key.retain(|_, writes| {
            writes.retain(|it| it.number >= self.first_of_run || kept.binary_search(&it.number).is_ok());
            !writes.is_empty()
        });
    }
}

/// The writes that one run has made, and those that it has from its object's earlier runs.
///
/// While it has none, its calls only load a flag. Otherwise they take a lock that no other run shares.
#[derive(Default)]
pub struct WriteLog {
    writes: Mutex<Option<Box<Writes>>>,
    has_writes: AtomicBool,
    sent: AtomicUsize,
}

impl WriteLog {
    pub(super) fn after(mut earlier: Option<Box<Writes>>) -> Self {
        if let Some(earlier) = &mut earlier {
            earlier.first_of_run = earlier.count;
        }
        let has_writes = AtomicBool::new(earlier.is_some());
        Self { writes: Mutex::new(earlier), has_writes, sent: AtomicUsize::new(0) }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Box<Writes>>> {
        self.writes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Call it before each write is sent, as the echo may come before the answer.
    pub fn announce(&self) {
        self.sent.fetch_add(1, Release);
    }

    /// Notes a write that has ended.
    pub fn note(&self, write: Write) {
        let mut writes = self.lock();
        let Writes { by_key, count, .. } = &mut **writes.get_or_insert_default();
        let noted = Noted { write: Arc::new(write), number: *count, shown_by: SmallVec::new() };
        *count += 1;
        match by_key.get_mut(&noted.write.key) {
            Some(earlier) => earlier.push(noted),
            None => drop(by_key.insert(noted.write.key.clone(), SmallVec::from_buf([noted]))),
        }
        self.has_writes.store(true, Release);
    }

    /// The version in the answer to the last write of an object.
    pub fn last_version(&self, resource: Term, key: &ObjectKey) -> Option<ResourceVersion> {
        let writes = self.lock();
        writes
            .as_ref()?
            .of(key)
            .filter(|it| it.write.resource == resource)
            .last()?
            .write
            .state()?
            .version
            .clone()
    }

    /// Whether it has no writes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_writes.load(Acquire)
    }

    /// Those that `input` is not known to show. With a `key`, only those that a read of that key could find.
    pub fn awaited_by(&self, input: TermSpace, key: Option<KeyRef<'_>>) -> Vec<Arc<Write>> {
        let Some(writes) = &*self.lock() else { return Vec::new() };
        let awaited = |noted: &Noted| (!noted.shown_by.contains(&input)).then(|| Arc::clone(&noted.write));
        let Some(key) = key else { return writes.all().filter_map(awaited).collect() };
        let keys = key.candidates().flat_map(|key| [key, KeyRef { name: "", ..key }]);
        keys.flat_map(|key| writes.of(&key.into())).filter_map(awaited).collect()
    }

    /// Notes that `input` shows `write`, or has nothing to do with it.
    pub fn mark_shown(&self, write: &Arc<Write>, input: TermSpace) {
        if let Some(writes) = &mut *self.lock() {
            writes.mark_shown(write, input);
        }
    }

    pub(super) fn sent(&self) -> usize {
        self.sent.load(Acquire)
    }

    pub(super) fn author_of(&self, change: &Transition) -> Author {
        self.lock().as_ref().map_or(Author::Other, |writes| writes.author_of(change))
    }

    /// What its object must keep once the run has ended.
    pub(super) fn close(&self) -> Option<Box<Writes>> {
        let mut writes = (!self.is_empty()).then(|| mem::take(&mut *self.lock()))??;
        writes.drop_earlier_runs();
        Some(writes).filter(|writes| !writes.is_empty())
    }
}

opaque_debug!(WriteLog, sent: |it| it.sent());
