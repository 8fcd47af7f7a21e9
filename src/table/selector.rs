//! An index of rows that are themselves selectors: which of them select these labels?
//!
//! A selector is filed under a single requirement, as whatever it selects must meet that one. Any choice is correct, so
//! it takes the one that the fewest rows have had. Otherwise rows that all need `env=prod` could be candidates of every
//! lookup.

use super::{
    condition::{Fact, Requirement},
    query::Query,
    term::{Term, TermSpace},
};
use crate::Error;
use derive_where::derive_where;
use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

const COUNTERS: usize = 1024;

type SelectorOf<T> = dyn Fn(&T) -> Result<Option<Vec<Requirement>>, Error> + Send + Sync;

/// An index of values that have label selectors, from `add_selector_index`. Ask it with [`Query::selecting`].
///
/// Each selector is filed under the one of its `=`, `in` and `exists` requirements that the fewest others have. A
/// query tests those that are filed under its labels, and those that have no such requirement.
#[derive_where(Clone)]
pub struct SelectorIndex<T> {
    pub(super) space: TermSpace,
    pub(super) selector_of: Arc<SelectorOf<T>>,
}

impl<T> SelectorIndex<T> {
    /// A function that gives the terms under which to file a value.
    pub(super) fn indexer(
        &self,
    ) -> impl Fn(&T, &mut dyn FnMut(Term)) -> Result<(), Error> + Send + Sync + use<T> {
        let Self { space, selector_of } = self.clone();
        // About how often each term was required. It is a hint, so loom need not see it.
        let popularity: Box<[AtomicU64]> = (0..COUNTERS).map(|_| AtomicU64::new(0)).collect();
        move |value, add| {
            let Some(selector) = selector_of(value)? else { return Ok(()) };
            let count = |term: &Term| popularity[term.bucket(COUNTERS)].fetch_add(1, Relaxed);
            let requirements = selector.iter().filter_map(Requirement::terms);
            match requirements.min_by_key(|terms| terms.iter().map(count).sum::<u64>()) {
                Some(rarest) => rarest.iter().for_each(|term| add(space.term(Some(term)))),
                None => add(space.term(None::<Term>)),
            }
            Ok(())
        }
    }
}

impl<T: 'static> Query<T> {
    /// Only those whose own selector, in `index`, matches `labels`.
    pub fn selecting(self, index: &SelectorIndex<T>, labels: &BTreeMap<String, String>) -> Self {
        let mut terms = vec![index.space.term(None::<Term>)];
        for (key, value) in labels {
            Fact::Label(key, value).add_terms(&mut |term| terms.push(index.space.term(Some(term))));
        }
        let argument = Selecting {
            space: index.space,
            selector_of: Arc::clone(&index.selector_of),
            labels: labels.clone(),
        };
        self.with_lookup(index.space, terms.into(), None).filter(argument, |it, value| {
            let selector = (it.selector_of)(value).ok().flatten();
            selector.is_some_and(|all| all.iter().all(|one| one.is_met_by(it.labels.get(&one.key))))
        })
    }
}

/// Queries with equal ones are tracked as one.
#[derive_where(PartialEq, Eq, Hash)]
struct Selecting<T> {
    space: TermSpace,
    #[derive_where(skip)]
    selector_of: Arc<SelectorOf<T>>,
    labels: BTreeMap<String, String>,
}

opaque_debug!(SelectorIndex<T>);
