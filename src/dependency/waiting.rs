//! The readers that wait for each subject to change, and which subjects a change touches.

use super::subject::{Subject, TrackedQuery, key_term, rows_term, unindexed_rows_term};
use crate::{
    plain::{Groups, Map, SmallMap, Trim},
    table::{RowChange, Term, TermSpace},
};
use derive_where::derive_where;
use smallvec::SmallVec;
use std::{hash::Hash, mem, sync::Arc};

pub(super) type Terms = SmallVec<[Term; 4]>;

/// Tells the readers that wait on a subject from those that it has woken before.
pub(super) type Cohort = u64;

/// A query or topic, which a change finds by other terms than its own.
#[derive(Default)]
struct Filed {
    /// Several share a term only by collision, and then wake each other's readers.
    queries: SmallVec<[Arc<dyn TrackedQuery>; 1]>,
    places: SmallVec<[Term; 2]>,
}

/// A query or topic is filed for as long as a reader waits on it.
#[derive_where(Default)]
pub(super) struct Waiting<R> {
    /// No set is empty.
    readers: Map<Term, (Cohort, SmallMap<R>)>,
    last_cohort: Cohort,
    filed: Map<Term, Filed>,
    /// From the terms of rows and keys to the queries that their changes are tested against.
    queries: Groups<Term, Term>,
    /// From each group to its topics.
    topics: Groups<Term, Term>,
    /// The entries in `queries`.
    filings: usize,
}

impl<R: Hash + Eq + Clone> Waiting<R> {
    pub(super) fn filings(&self) -> usize {
        self.filings
    }

    pub(super) fn count(&self, subject: Term) -> usize {
        self.readers.get(&subject).map_or(0, |(_, readers)| readers.len())
    }

    /// Makes `reader` wait, unless it does: `joined` is what this returned for it before.
    pub(super) fn add(&mut self, reader: &R, joined: Option<Cohort>, subject: &Subject) -> Cohort {
        let term = subject.term();
        let (cohort, readers) = self.readers.entry(term).or_insert_with(|| {
            self.last_cohort += 1;
            (self.last_cohort, SmallMap::default())
        });
        let cohort = *cohort;
        if joined != Some(cohort) {
            readers.insert(reader.clone(), ());
        }
        match subject {
            Subject::Key(_) | Subject::Lease(_) => {}
            Subject::Topic(topic) => {
                if self.topics.insert(topic.group, term) {
                    self.filed.entry(term).or_default().places.push(topic.group);
                }
            }
            Subject::Query(query) => {
                let filed = self.filed.entry(term).or_default();
                if !filed.queries.iter().any(|held| held.is_like(&**query)) {
                    filed.queries.push(Arc::clone(query));
                    for place in query.places(&|place| self.queries.count(&place)) {
                        if self.queries.insert(place, term) {
                            filed.places.push(place);
                            self.filings += 1;
                        }
                    }
                }
            }
        }
        cohort
    }

    pub(super) fn remove(&mut self, reader: &R, subject: Term) {
        let Some((_, readers)) = self.readers.get_mut(&subject) else { return };
        readers.remove(reader);
        if readers.len() == 0 {
            self.remove_subject(subject);
        }
    }

    /// Takes a subject's readers out, but for those that are spared.
    pub(super) fn take_unless(
        &mut self,
        subject: Term,
        mut is_spared: impl FnMut(&R) -> bool,
    ) -> SmallVec<[R; 2]> {
        let Some((cohort, readers)) = self.readers.get_mut(&subject) else { return SmallVec::new() };
        let mut taken = SmallVec::with_capacity(readers.len());
        for reader in mem::take(readers).into_keys() {
            if is_spared(&reader) {
                readers.insert(reader, ());
            } else {
                taken.push(reader);
            }
        }
        // Those that were taken out must not pass for waiting when they read again.
        self.last_cohort += 1;
        *cohort = self.last_cohort;
        if readers.len() == 0 {
            self.remove_subject(subject);
        }
        taken
    }

    fn remove_subject(&mut self, subject: Term) {
        self.readers.remove(&subject);
        self.readers.trim();
        let Some(Filed { queries, places }) = self.filed.remove(&subject) else { return };
        self.filed.trim();
        let is_topic = queries.is_empty();
        let index = if is_topic { &mut self.topics } else { &mut self.queries };
        places.iter().for_each(|place| index.remove(place, &subject));
        self.filings -= if is_topic { 0 } else { places.len() };
    }

    /// The changed key, and each query that selects the old row or the new one, unless its part is the same.
    pub(super) fn touched_by<K: Hash + 'static, V: 'static>(&self, change: &RowChange<K, V>) -> Terms {
        let (mut touched, key) = (Terms::new(), key_term(change.table, change.key()));
        if !self.queries.is_empty() {
            let [old, new] = change.rows().map(|row| row.map_or(&[][..], |row| row.terms()));
            let terms = old.iter().chain(new.iter().filter(|term| old.binary_search(term).is_err()));
            for term in terms.copied().map(Some).chain([None]) {
                touched.extend(self.queries.get(&rows_term(change.table, term)).copied());
            }
            touched.extend(self.queries.get(&key).copied());
            touched.sort_unstable();
            touched.dedup();
            touched.retain(|term| self.filed[&*term].queries.iter().any(|query| query.is_touched_by(change)));
        }
        touched.push(key);
        touched
    }

    /// The row under this [`key_term`], and each part of it.
    pub(super) fn of_key(&self, key: Term) -> Terms {
        self.queries.get(&key).copied().chain([key]).collect()
    }

    /// The queries that may select a row of which only these built-in terms are known, if any.
    pub(super) fn may_select(&self, table: TermSpace, built_in: Option<&[Term]>) -> Terms {
        let Some(built_in) = built_in else {
            let queries = self.filed.values().flat_map(|filed| &filed.queries);
            let lists = queries.filter(|query| query.table() == table && query.key().is_none());
            return lists.map(|query| query.term()).collect();
        };
        let rows = built_in.iter().copied().map(Some).chain([None]).map(|term| rows_term(table, term));
        let filed = rows.chain([unindexed_rows_term(table)]).flat_map(|rows| self.queries.get(&rows));
        let may_select = |query: &Arc<dyn TrackedQuery>| query.may_select(built_in);
        filed.copied().filter(|term| self.filed[term].queries.iter().any(may_select)).collect()
    }

    /// This topic, or those of this group.
    pub(super) fn topics(&self, topic_or_group: Term) -> Terms {
        self.topics.get(&topic_or_group).copied().chain([topic_or_group]).collect()
    }
}

#[cfg(all(test, not(loom_model)))]
mod tests {
    use super::*;
    use crate::table::{Query, Table};

    #[test]
    fn ten_thousand_queries_that_share_a_key_are_not_filed_under_it() {
        let (table, mut waiting) = (Table::<u32, u32>::new(), Waiting::default());
        let [common, own] = [(); 2].map(|()| table.add_index(|value| [*value]));
        let query = |number: u32| Query::all().indexed(&common, 0_u32).indexed(&own, number);
        (0..10_000).for_each(|number| {
            _ = waiting.add(&number, None, &Subject::query(&table.snapshot(), &query(number), None))
        });

        let filed = |term: Option<Term>| waiting.queries.count(&rows_term(table.term_space(), term));
        let [common, own] = [0, 1].map(|at| Some(query(77).lookups[at].terms[0]));
        assert_eq!([filed(common), filed(own), filed(None)], [1, 1, 0]);
    }
}
