//! Reverse selectors: which objects select these labels?

use super::condition::Condition;
use crate::object::label_terms;
use kube::core::{Selector, SelectorExt};
use kube_lockfree_core::table::{self, ReverseIndex, RowChange, Table};
use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

type SelectorOf<K> = dyn Fn(&K) -> Option<Selector> + Send + Sync;

/// An index of objects that have label selectors, from [`Cache::add_selector_index`](crate::Cache::add_selector_index).
/// Ask it with [`Query::selecting`](crate::Query::selecting).
///
/// Each selector is filed under the one of its `=`, `in` and `exists` requirements that the fewest others have. A
/// query tests those that are filed under its labels, and those that have no such requirement.
pub struct SelectorIndex<K> {
    index: ReverseIndex<Arc<K>>,
    selector_of: Arc<SelectorOf<K>>,
}

impl<K: Send + Sync + 'static> SelectorIndex<K> {
    pub(crate) fn add_to<Key, C>(
        table: &Table<Key, Arc<K>, C>,
        selector_of: impl Fn(&K) -> Option<Selector> + Send + Sync + 'static,
    ) -> Self
    where
        Key: Hash + Eq + Clone + Send + Sync + 'static,
        C: From<RowChange<Key, Arc<K>>>,
    {
        let selector_of = Arc::new(selector_of);
        let for_needs = Arc::clone(&selector_of);
        let index = table.add_reverse_index(move |object| {
            Some(for_needs(object)?.into_iter().filter_map(|it| Condition::Label(it).terms()).collect())
        });
        Self { index, selector_of }
    }

    /// For a [derived collection](crate::Derived::add_selector_index): the rows whose selectors match `labels`.
    pub fn selecting(&self, labels: &BTreeMap<String, String>) -> table::Query<Arc<K>> {
        self.narrow(table::Query::all(), labels)
    }

    /// Narrows `query` to the rows whose selectors match `labels`.
    pub(crate) fn narrow(
        &self,
        query: table::Query<Arc<K>>,
        labels: &BTreeMap<String, String>,
    ) -> table::Query<Arc<K>> {
        let question = Question { index: self.clone(), labels: labels.clone() };
        self.index.candidates(query, label_terms(labels)).filter(question, |question, object| {
            (question.index.selector_of)(object).is_some_and(|selector| selector.matches(&question.labels))
        })
    }
}

/// Equal questions are tracked as one.
struct Question<K> {
    index: SelectorIndex<K>,
    labels: BTreeMap<String, String>,
}

impl<K> PartialEq for Question<K> {
    fn eq(&self, other: &Self) -> bool {
        self.index.index.term_space() == other.index.index.term_space() && self.labels == other.labels
    }
}

impl<K> Eq for Question<K> {}

impl<K> Hash for Question<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.labels.hash(state);
    }
}

impl<K> Clone for SelectorIndex<K> {
    fn clone(&self) -> Self {
        Self { index: self.index.clone(), selector_of: Arc::clone(&self.selector_of) }
    }
}

impl<K> fmt::Debug for SelectorIndex<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectorIndex").finish_non_exhaustive()
    }
}
