//! Who read which key or query of which table, and so who must run again. Start at [`Dependencies`].

// # Register, then read. Commit, then wake.
//
// The dependencies have one owner. Readers reach it only through a lock-free log.
//
// A reader:
//
// 1. commits its subject, a key or a query, to the log;
// 2. runs a `SeqCst` fence;
// 3. reads the table.
//
// A change:
//
// 4. is committed to the table, and collected by the owner;
// 5. the owner runs a `SeqCst` fence;
// 6. it takes the log in, which makes each reader *wait* on its subject;
// 7. it takes all who wait on the subjects that were touched out, and makes them *due*: it adds them to its queue.
//
// One of the two fences comes first. If it is the reader's, step 6 finds the entry. If it is the owner's,
// step 3 sees the change. So the reader is either current or due.
//
// # Merging
//
// After step 7 nobody waits on the subject, so further changes of it cost nothing. A reader waits again only
// by step 1, after which step 3 sees those changes.
//
// # Invariants
//
// - A reader that was taken out is handed out later. A run begins after each handing out, and so sees the change.
// - Reading again never takes a reader out of the due ones: the same run may have used the old value.
// - Handing out marks the reader's dependencies as unread, a read clears its mark, and `finish` drops only
//   what is marked. So a run's reads and finishes may overlap freely.

mod lease;
mod reads;
mod subject;
mod waiting;

pub use lease::Lease;
pub(crate) use lease::WeakLease;
pub use reads::{Reads, Recorder};
pub(crate) use subject::{Subject, Topic};

use crate::{
    CauseKind, ObjectKey,
    key::object_named_by,
    mpsc::Consumer,
    plain::{Map, Set, SmallMap, Trim},
    queue::{Priority, Queue},
    table::{RowChange, Term, TermSpace, Update},
};
use derive_where::derive_where;
use hashbrown::hash_map;
use reads::Entry;
use std::{hash::Hash, mem};
use subject::{coverage_term, key_term};
use waiting::{Cohort, Terms, Waiting};

/// A change that concerns more readers than this is work in bulk.
const MOST_READERS_OF_A_SMALL_CHANGE: usize = 16;

/// How many subjects of bulk work are remembered.
const MOST_CROWDED: usize = 1024;

/// The room for records that is kept between calls.
const KEPT_RECORDS: usize = 64;

/// The priority of each reader of a change that has so many.
pub(crate) fn priority_among(readers: usize) -> Priority {
    if readers > MOST_READERS_OF_A_SMALL_CHANGE { Priority::Low } else { Priority::Normal }
}

/// One reader's edges. There is always at least one.
type Edges = SmallMap<Term, Edge>;

struct Edge {
    is_unread: bool,
    /// To a key or a query, and not to a topic or a lease.
    is_to_rows: bool,
    /// Spares a reader that still waits from being looked up among the subject's many.
    cohort: Cohort,
}

/// Knows what each reader `R` has read from any number of [`Table`](crate::table::Table)s, and which
/// readers must run again.
///
/// One thread owns it. Readers on any thread record their reads through a [`Recorder`], and neither side ever
/// waits for the other. Records are kept in a queue until the owner next calls a method that takes `&mut self`.
///
/// Subscribe to a table before anybody reads it. Pass each change to [`wake`](Self::wake), and call
/// [`wake_all`](Self::wake_all) after a [resync](crate::FeedEvent::Resync). Run each reader that
/// [`next_due`](Self::next_due) gives. Once the tables are quiet, every reader's last run saw the current
/// state of all that it read.
///
/// Wake-ups are merged. A reader that a key or query has woken costs its further changes nothing, and is not
/// woken by them, until it has read that key or query again.
///
/// Leave `C` as it is. A controller notes the causes of wake-ups in it.
///
/// ```
/// use kube_lockfree_core::{FeedEvent, dependency::Dependencies, table::Table};
///
/// let prices: Table<&str, u32> = Table::new();
/// let mut changes = prices.subscribe();
/// let mut dependencies: Dependencies<&str> = Dependencies::new();
///
/// let reads = dependencies.recorder().begin("invoice");
/// assert_eq!(reads.get(&prices, &"tea"), None);
/// reads.finish();
///
/// prices.apply([("coffee", Some(4)), ("tea", Some(3)), ("tea", Some(2))]);
/// while let Some(event) = changes.try_next() {
///     if let FeedEvent::Change(change) = event {
///         dependencies.wake(&change);
///     }
/// }
/// assert_eq!(dependencies.next_due(), Some("invoice"));
/// assert_eq!(dependencies.next_due(), None);
/// ```
#[derive_where(Default)]
pub struct Dependencies<R, C = ()> {
    log: Consumer<(R, Entry)>,
    /// Empty between calls. It is kept for its room.
    records: Vec<(R, Entry)>,
    readers: Map<R, Edges>,
    waiting: Waiting<R>,
    /// The readers that are due.
    pub(crate) queue: Queue<R, C>,
    /// Subjects that have woken many readers, of whom some may still be due. The few who have read one again must not
    /// overtake those at its next change.
    crowded: Set<Term>,
    /// Counting only those to rows.
    edges: usize,
    /// Apart from the edges, as few have one.
    leases: Map<(R, Term), Lease>,
}

impl<R: Hash + Eq + Clone> Dependencies<R> {
    /// No readers yet.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes due the readers of the changed key, and of each query that selects the old row or the new one.
    /// Those who have read only a part of that row are spared if the part is the same.
    ///
    /// Reads are told apart by a hash, so a collision can wake a reader needlessly.
    pub fn wake<K: Hash + 'static, V: 'static>(&mut self, change: &RowChange<K, V>) {
        self.wake_unless(change, || (), |_, _| false);
    }

    /// As [`Self::wake`], for any of the [updates](crate::table::Table::updates) of `table`.
    pub fn wake_for<K: Hash + 'static, V: 'static>(&mut self, table: TermSpace, update: &Update<K, V>) {
        self.wake_because(table, update, |_, _| ());
    }

    /// Makes everybody due. `readers` names them all, and is consumed a few at a time as they are handed out.
    ///
    /// It takes the place of an earlier call's readers, if those still wait for a yet earlier one's to end.
    pub fn wake_all(&mut self, readers: impl Iterator<Item = R> + Send + 'static) {
        self.take_in();
        self.queue.add_all(readers, ());
    }

    /// Makes these readers due, whatever they have read.
    pub fn request(&mut self, readers: impl IntoIterator<Item = R>) {
        self.take_in();
        for reader in readers {
            self.queue.add(reader, Priority::Normal);
        }
    }

    /// Hands out a reader that is due. The caller must run it, and that run must begin after this call.
    ///
    /// The readers of a change that has few go first, so a change with many does not hold them up.
    pub fn next_due(&mut self) -> Option<R> {
        self.take_in();
        self.queue.take_done().inspect(|reader| self.mark_unread(reader))
    }
}

impl<R: Hash + Eq + Clone, C: PartialEq + Clone> Dependencies<R, C> {
    /// The handle through which readers read.
    #[must_use]
    pub fn recorder(&self) -> Recorder<R> {
        Recorder(self.log.producer())
    }

    /// As [`Recorder::begin`].
    pub(crate) fn begin(&self, reader: R) -> Reads<R> {
        Reads { log: self.log.producer(), reader }
    }

    /// The number of edges: one for each key or query of each reader, and about one for each distinct query.
    pub fn edges(&mut self) -> usize {
        self.take_in();
        self.edges + self.waiting.filings()
    }

    /// Every reader that depends on something, in no particular order.
    pub fn readers(&mut self) -> impl Iterator<Item = &R> {
        self.take_in();
        self.readers.keys()
    }

    /// As [`Dependencies::wake_for`]. `cause` runs only if somebody is woken.
    pub(crate) fn wake_because<K: Hash + 'static, V: 'static>(
        &mut self,
        table: TermSpace,
        update: &Update<K, V>,
        cause: impl Fn(CauseKind, Option<&ObjectKey>) -> C,
    ) {
        let nobody = |_: &R, _: Priority| false;
        match update {
            Update::Row(change) => {
                self.wake_unless(change, || cause(change.kind(), object_named_by(change.key())), nobody)
            }
            Update::Error(change) => {
                let touched = |waiting: &Waiting<R>| {
                    let queries =
                        change.states.iter().flat_map(|terms| waiting.may_select(table, terms.as_deref()));
                    queries.chain(waiting.of_key(key_term(table, &change.key))).collect()
                };
                self.wake_subjects(
                    || cause(CauseKind::Changed, object_named_by(&change.key)),
                    nobody,
                    touched,
                );
            }
            Update::Coverage(change) => {
                let topics = change.readers.iter().map(|readers| coverage_term(table, readers));
                let touched = |waiting: &Waiting<R>| topics.flat_map(|term| waiting.topics(term)).collect();
                self.wake_subjects(|| cause(change.kind, None), nobody, touched);
            }
            Update::Voided(lease) => {
                self.wake_subjects(
                    || cause(CauseKind::Recovery, None),
                    nobody,
                    |waiting| waiting.topics(*lease),
                );
            }
            Update::Failed(_) => {}
        }
    }

    /// As [`Dependencies::wake`], but a reader for whom `is_spared` holds is not made due, and goes on waiting.
    /// That function is also told the priority which the reader would have had.
    pub(crate) fn wake_unless<K: Hash + 'static, V: 'static>(
        &mut self,
        change: &RowChange<K, V>,
        cause: impl Fn() -> C,
        is_spared: impl FnMut(&R, Priority) -> bool,
    ) {
        self.wake_subjects(cause, is_spared, |waiting| waiting.touched_by(change));
    }

    /// Drops every dependency of a reader that is gone.
    pub fn forget(&mut self, reader: &R) {
        self.take_in();
        self.drop_edges(reader, |_| true);
    }

    /// As [`Reads::finish`], for a reader that runs on the owner's thread.
    pub(crate) fn finish(&mut self, reader: &R) {
        self.take_in();
        self.drop_edges(reader, |edge| edge.is_unread);
    }

    /// Call it before a run of `reader` begins.
    pub(crate) fn mark_unread(&mut self, reader: &R) {
        self.take_in();
        if let Some(edges) = self.readers.get_mut(reader) {
            edges.retain(|_, edge| {
                edge.is_unread = true;
                true
            });
        }
    }

    fn wake_subjects(
        &mut self,
        cause: impl Fn() -> C,
        mut is_spared: impl FnMut(&R, Priority) -> bool,
        touched: impl FnOnce(&Waiting<R>) -> Terms,
    ) {
        self.take_in();
        for subject in touched(&self.waiting) {
            let readers = self.waiting.count(subject);
            if readers == 0 {
                continue;
            }
            if self.queue.depth() == 0 || self.crowded.len() == MOST_CROWDED {
                self.crowded.clear();
            }
            if priority_among(readers) == Priority::Low {
                self.crowded.insert(subject);
            }
            let priority = if self.crowded.contains(&subject) { Priority::Low } else { Priority::Normal };
            for reader in self.waiting.take_unless(subject, |reader| is_spared(reader, priority)) {
                self.queue.add_because(reader, priority, None, Some(cause()));
            }
        }
    }

    fn take_in(&mut self) {
        self.log.take_all(&mut self.records);
        if self.records.is_empty() {
            return;
        }
        let mut records = mem::take(&mut self.records);
        for (reader, entry) in records.drain(..) {
            match entry {
                Entry::Read(subject, topic) => {
                    self.add_edges(reader, [subject].into_iter().chain(topic.map(Subject::Topic)));
                }
                Entry::Finished => self.drop_edges(&reader, |edge| edge.is_unread),
            }
        }
        records.shrink_to(KEPT_RECORDS);
        self.records = records;
    }

    fn add_edges(&mut self, reader: R, subjects: impl Iterator<Item = Subject>) {
        let mut known = match self.readers.entry(reader) {
            hash_map::Entry::Occupied(known) => known,
            hash_map::Entry::Vacant(new) => new.insert_entry(Edges::default()),
        };
        for subject in subjects {
            let is_to_rows = matches!(subject, Subject::Key(_) | Subject::Query(_));
            let old = known.get().get(&subject.term());
            self.edges =
                self.edges + usize::from(is_to_rows) - usize::from(old.is_some_and(|it| it.is_to_rows));
            if let (Subject::Lease(lease), None) = (&subject, old) {
                self.leases.insert((known.key().clone(), lease.term()), lease.clone());
            }
            let cohort = self.waiting.add(known.key(), old.map(|edge| edge.cohort), &subject);
            known.get_mut().insert(subject.term(), Edge { is_unread: false, is_to_rows, cohort });
        }
    }

    fn drop_edges(&mut self, reader: &R, is_dropped: impl Fn(&Edge) -> bool) {
        let Some(edges) = self.readers.get_mut(reader) else { return };
        edges.retain(|subject, edge| {
            if is_dropped(edge) {
                self.waiting.remove(reader, *subject);
                if edge.is_to_rows {
                    self.edges -= 1;
                } else if !self.leases.is_empty() {
                    self.leases.remove(&(reader.clone(), *subject));
                    self.leases.trim();
                }
            }
            !is_dropped(edge)
        });
        if edges.len() == 0 {
            self.readers.remove(reader);
            self.readers.trim();
        }
    }
}

opaque_debug!(Dependencies<R, C>, readers: |it| it.readers.len());
