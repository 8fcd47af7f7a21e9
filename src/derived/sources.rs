//! The collections whose rows a function is run for: which of those rows are due, and what they cover.

use super::{
    cursor::Cursor,
    derivation::Derivation,
    output::NewErrors,
    wiring::{UPDATES_IN_A_STEP, Wiring},
};
use crate::{
    CauseKind,
    collection::{AnyState, Collection, RowKey, downcast},
    coverage::{CoverageChange, Readers},
    key::namespace_of,
    runtime::{Runtime, TimeSlice},
    table::{Query, TableSnapshot, Update},
};
use std::{mem, task::Context};

/// The position of a source among those that are merged, and a key in it.
pub(super) type SourceKey<C> = (usize, <C as Collection>::Key);

pub(super) struct Sources<C: Collection> {
    pub(super) collections: Vec<C>,
    cursors: Vec<Cursor<C::Key, C::Row, C::Value>>,
    has_begun: bool,
    /// The changes of their coverage that have yet to be published.
    pub(super) coverage_changes: Vec<CoverageChange>,
}

impl<C: Collection> Sources<C> {
    pub(super) fn new(collections: Vec<C>, wiring: &mut Wiring) -> Self {
        let open = |source: &C| {
            let (cursor, state) = Cursor::open(source.as_collection().table);
            wiring.add_source(source.as_collection().node(), state.edition);
            cursor
        };
        let cursors = collections.iter().map(open).collect();
        Self { collections, cursors, has_begun: false, coverage_changes: Vec::new() }
    }

    pub(super) fn has_updates(&mut self, cx: &mut Context<'_>) -> bool {
        self.cursors.iter_mut().any(|cursor| cursor.has_updates(cx))
    }

    /// Makes due the rows that differ in `states` since the last round, and whoever has read them. The result says
    /// whether any update was missed.
    pub(super) async fn take_updates<K: RowKey, V: PartialEq, R: Runtime>(
        &mut self,
        states: &[AnyState],
        derivation: &mut Derivation<SourceKey<C>, K, V>,
        report: &mut NewErrors,
        slice: &mut TimeSlice,
    ) -> bool {
        let (is_first_round, mut has_missed) = (!mem::replace(&mut self.has_begun, true), false);
        for (at, (source, cursor)) in self.collections.iter().zip(&mut self.cursors).enumerate() {
            let state: &TableSnapshot<C::Key, C::Row, C::Value> = downcast(&states[at]);
            let (source, known, mut taken) = (source.as_collection(), self.coverage_changes.len(), 0_usize);
            while let Some(update) = cursor.next_until(state.edition) {
                derivation.dependencies().wake_for(state.rows.space, &update);
                report.pass_on(&update);
                match update {
                    Update::Row(change) if source.passes(&change) => {
                        derivation.request((at, change.key().clone()))
                    }
                    Update::Error(change) => derivation.request((at, change.key.clone())),
                    Update::Coverage(change) => self.coverage_changes.push(change),
                    _ => {}
                }
                taken += 1;
                if taken.is_multiple_of(UPDATES_IN_A_STEP) {
                    slice.step::<R>().await;
                }
            }
            // A mirror's row may be outdated for its namespace's sake, with no update of its own.
            for query in namespaces_in(&self.coverage_changes[known..]).filter(|_| source.state_of.is_some())
            {
                for (key, _) in state.select(&query) {
                    let key = (at, key.clone());
                    if derivation.has_failed(&key)
                        || state.coverage().stale_reason(|| namespace_of(&key.1)).is_some()
                    {
                        derivation.request(key);
                    }
                    slice.step::<R>().await;
                }
            }
            let missed = cursor.stop_at(state.edition);
            if missed || is_first_round {
                self.coverage_changes.push(CoverageChange::for_all(CauseKind::Resync));
                for key in state.iter().map(|(key, _)| key).chain(state.errors().map(|(key, _)| key)) {
                    derivation.request((at, key.clone()));
                    slice.step::<R>().await;
                }
            }
            has_missed |= missed;
        }
        has_missed
    }
}

/// A query for the rows of each namespace that these changes concern.
fn namespaces_in<T>(changes: &[CoverageChange]) -> impl Iterator<Item = Query<T>> {
    changes.iter().flat_map(|change| &*change.readers).filter_map(|readers| match readers {
        Readers::In(namespace, _) => Some(Query::all().in_namespace(namespace.as_deref()?)),
        Readers::Anywhere(_) => Some(Query::all()),
    })
}
