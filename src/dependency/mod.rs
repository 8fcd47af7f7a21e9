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
// 7. it takes all who wait on the subjects that were touched out, and makes them *due*.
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
// - A reader that was taken out is handed out later, unless it has been handed out since the change. A run
//   begins after each handing out, and so sees the change.
// - Reading again never takes a reader out of the due ones: the same run may have used the old value.
// - Handing out marks the reader's dependencies as unread, a read clears its mark, and `finish` drops only
//   what is marked. So a run's reads and finishes may overlap freely.

mod causes;
mod counted;
mod due;
mod lease;
mod log;
mod reads;
mod subject;
mod waiting;

#[doc(hidden)]
pub use causes::Causes;
#[doc(hidden)]
pub use lease::Lease;
pub(crate) use lease::WeakLease;
pub use reads::{Reads, Recorder};
#[doc(hidden)]
pub use subject::{Label, Topic};

use crate::{
    plain::{Map, SmallMap, Trim},
    table::{RowChange, Term, TermSpace},
};
use counted::Counted;
use due::{Due, Moment, Wake};
use hashbrown::hash_map;
use log::{Entry, Log};
use std::{fmt, hash::Hash, mem, sync::Arc, task::Waker};
use subject::{Subject, key_term};
use waiting::{Cohort, Terms, Waiting};

#[derive(Default)]
struct Reader {
    /// Never empty.
    edges: SmallMap<Term, Edge>,
    handed_out_at: Moment,
}

struct Edge {
    is_unread: bool,
    /// To a key or a query, and not to a topic or a lease.
    is_to_rows: bool,
    is_labelled: bool,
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
/// Leave `C` as it is. `kube-lockfree` notes the causes of wake-ups in it.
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
pub struct Dependencies<R: Clone, C = ()> {
    log: Arc<Log<R>>,
    readers: Map<R, Reader>,
    waiting: Waiting<R>,
    due: Due<R, C>,
    /// The due readers that were asked for by name.
    requested: Map<R, Causes<C>>,
    now: Moment,
    /// Counting only those to rows.
    edges: usize,
    leases: Counted<Lease>,
    labels: Counted<Label>,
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
    pub fn wake<K: Hash, V: 'static>(&mut self, change: &RowChange<K, V>) {
        self.wake_because(change, || ());
    }

    /// Makes everybody due. `readers` names them all, and is consumed only as they are handed out.
    ///
    /// It takes the place of an earlier call's readers, if those still wait for a yet earlier one's to end.
    pub fn wake_all(&mut self, readers: impl Iterator<Item = R> + Send + 'static) {
        self.wake_all_because(readers, ());
    }

    /// Makes these readers due, whatever they have read.
    pub fn request(&mut self, readers: impl IntoIterator<Item = R>) {
        self.request_because(readers, &());
    }

    /// Hands out a reader that is due. The caller must run it, and that run must begin after this call.
    ///
    /// Causes take turns, so a change with many readers holds up no other.
    pub fn next_due(&mut self) -> Option<R> {
        self.next_due_with_causes().map(|(reader, _)| reader)
    }
}

impl<R: Hash + Eq + Clone, C: PartialEq + Clone> Dependencies<R, C> {
    /// The handle through which readers read.
    #[must_use]
    pub fn recorder(&self) -> Recorder<R> {
        Recorder(Arc::clone(&self.log))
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

    /// Each edge that has a label, in no particular order. The edges to one subject share one label.
    #[doc(hidden)]
    pub fn labelled(&mut self) -> impl Iterator<Item = (&R, &Label)> {
        self.take_in();
        let labels = &self.labels;
        self.readers.iter().flat_map(move |(reader, known)| {
            let labelled = known.edges.iter().filter(|(_, edge)| edge.is_labelled);
            labelled.filter_map(move |(subject, _)| Some((reader, labels.get(*subject)?)))
        })
    }

    /// As [`Dependencies::wake`]. `cause` runs only if somebody is woken.
    #[doc(hidden)]
    pub fn wake_because<K: Hash, V: 'static>(&mut self, change: &RowChange<K, V>, cause: impl Fn() -> C) {
        self.wake_subjects(cause, |waiting| waiting.touched_by(change));
    }

    /// Wakes the readers of a key, whatever part of its row they have read.
    #[doc(hidden)]
    pub fn wake_key(&mut self, table: TermSpace, key: &impl Hash, cause: impl Fn() -> C) {
        self.wake_subjects(cause, |waiting| waiting.of_key(key_term(table, key)));
    }

    /// Wakes the queries that may select a row of values `V`, if no more is known of it than its built-in terms.
    ///
    /// For `None`, not even those are known.
    #[doc(hidden)]
    pub fn wake_for_unknown<V: 'static>(
        &mut self,
        table: TermSpace,
        built_in: Option<&[Term]>,
        cause: impl Fn() -> C,
    ) {
        self.wake_subjects(cause, |waiting| waiting.may_select::<V>(table, built_in));
    }

    /// Wakes the readers of this topic or lease, or of any topic in this group.
    #[doc(hidden)]
    pub fn wake_topic(&mut self, topic_or_group: Term, cause: impl Fn() -> C) {
        self.wake_subjects(cause, |waiting| waiting.topics(topic_or_group));
    }

    /// As [`Dependencies::wake_all`].
    #[doc(hidden)]
    pub fn wake_all_because(&mut self, readers: impl Iterator<Item = R> + Send + 'static, cause: C) {
        self.due.push_all(Box::new(readers), self.waiting.new_cohort(), Wake { cause, at: self.now });
    }

    /// As [`Dependencies::request`].
    #[doc(hidden)]
    pub fn request_because(&mut self, readers: impl IntoIterator<Item = R>, cause: &C) {
        let new = readers.into_iter().filter(|reader| {
            let causes = self.requested.entry(reader.clone()).or_default();
            let is_new = causes.named().is_empty();
            causes.add(cause);
            is_new
        });
        self.due.push_requested(new.collect());
    }

    /// As [`Dependencies::next_due`], with each request for the reader and each wake-up of its subjects since it was
    /// last handed out. A wake-up of everybody is among them only if it is what hands the reader out.
    #[doc(hidden)]
    pub fn next_due_with_causes(&mut self) -> Option<(R, Causes<C>)> {
        self.take_in();
        loop {
            let (reader, woken_with) = self.due.pop()?;
            let mut causes = self.requested.remove(&reader).unwrap_or_default();
            self.requested.trim();
            let known = self.readers.get_mut(&reader);
            let last_run = known.as_ref().map_or(0, |known| known.handed_out_at);
            let cause_of = |cohort: Cohort| self.due.cause_since(last_run, cohort);
            woken_with.and_then(cause_of).into_iter().for_each(|cause| causes.add(cause));
            if causes.named().is_empty() {
                continue;
            }
            self.now += 1;
            if let Some(Reader { edges, handed_out_at }) = known {
                *handed_out_at = self.now;
                edges.retain(|_, edge| {
                    edge.is_unread = true;
                    // The other lanes will pass this reader over.
                    let other = Some(edge.cohort).filter(|cohort| Some(*cohort) != woken_with);
                    other.and_then(cause_of).into_iter().for_each(|cause| causes.add(cause));
                    true
                });
            }
            return Some((reader, causes));
        }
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

    /// Takes the records in, and has `owner` woken when there are many again.
    #[doc(hidden)]
    pub fn keep_up(&mut self, owner: &Waker) {
        self.log.wake_when_long(owner);
        self.take_in();
    }

    /// Lets go of every lease, later ones too, as no reader will run again.
    #[doc(hidden)]
    pub fn end_leases(&mut self) {
        self.log.refuse_leases();
        self.take_in();
        self.leases = Counted::default();
    }

    fn wake_subjects(&mut self, cause: impl Fn() -> C, touched: impl FnOnce(&Waiting<R>) -> Terms) {
        self.take_in();
        for subject in touched(&self.waiting) {
            if let Some((cohort, readers)) = self.waiting.take(subject) {
                self.due.push_woken(readers, cohort, Wake { cause: cause(), at: self.now });
            }
        }
    }

    fn take_in(&mut self) {
        for (reader, entry) in self.log.take() {
            match entry {
                Entry::Read(subject, topic) => {
                    self.add_edges(reader, [subject].into_iter().chain(topic.map(Subject::Topic)));
                }
                Entry::Label(subject, label) => self.set_label(&reader, subject, label),
                Entry::Finished => self.drop_edges(&reader, |edge| edge.is_unread),
                Entry::Gone => self.drop_edges(&reader, |_| true),
            }
        }
    }

    fn add_edges(&mut self, reader: R, subjects: impl Iterator<Item = Subject>) {
        let mut known = match self.readers.entry(reader) {
            hash_map::Entry::Occupied(known) => known,
            hash_map::Entry::Vacant(new) => new.insert_entry(Reader::default()),
        };
        for subject in subjects {
            let is_to_rows = matches!(subject, Subject::Key(_) | Subject::Query(_));
            let old = known.get().edges.get(&subject.term());
            self.edges =
                self.edges + usize::from(is_to_rows) - usize::from(old.is_some_and(|it| it.is_to_rows));
            if let (Subject::Lease(lease), None) = (&subject, old) {
                self.leases.add_edge(lease.term(), lease);
            }
            let is_labelled = old.is_some_and(|edge| edge.is_labelled);
            let cohort = self.waiting.add(known.key(), old.map(|edge| edge.cohort), &subject);
            let edge = Edge { is_unread: false, is_to_rows, is_labelled, cohort };
            known.get_mut().edges.insert(subject.term(), edge);
        }
    }

    fn set_label(&mut self, reader: &R, subject: Term, label: Option<Label>) {
        let Some(edge) = self.readers.get_mut(reader).and_then(|known| known.edges.get_mut(&subject)) else {
            return;
        };
        match (mem::replace(&mut edge.is_labelled, label.is_some()), label) {
            (false, Some(label)) => self.labels.add_edge(subject, &label),
            (true, None) => self.labels.remove_edge(subject),
            _ => {}
        }
    }

    fn drop_edges(&mut self, reader: &R, is_dropped: impl Fn(&Edge) -> bool) {
        let Some(Reader { edges, .. }) = self.readers.get_mut(reader) else { return };
        edges.retain(|subject, edge| {
            if is_dropped(edge) {
                self.waiting.remove(reader, *subject);
                if edge.is_labelled {
                    self.labels.remove_edge(*subject);
                }
                if edge.is_to_rows {
                    self.edges -= 1;
                } else {
                    self.leases.remove_edge(*subject);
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

impl<R: Hash + Eq + Clone, C> Default for Dependencies<R, C> {
    fn default() -> Self {
        let (log, waiting, due) = (Arc::new(Log::new()), Waiting::new(), Due::new());
        let (readers, requested, leases, labels) = Default::default();
        Self { log, readers, waiting, due, requested, now: 0, edges: 0, leases, labels }
    }
}

impl<R: Clone, C> Drop for Dependencies<R, C> {
    fn drop(&mut self) {
        self.log.close();
    }
}

impl<R: Clone, C> fmt::Debug for Dependencies<R, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dependencies").field("readers", &self.readers.len()).finish_non_exhaustive()
    }
}
