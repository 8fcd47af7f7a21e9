//! The collections that a derived one follows, and the state of each that its round reads.

use super::{cursor::Cursor, derivation::RowId, output::NewErrors};
use crate::{
    CauseKind, Error, ErrorKind,
    collection::{AnyState, Collection, Cut, Node, RowKey},
    coverage::CoverageChange,
    dependency::Dependencies,
    runtime::{Runtime, TimeSlice},
    table::{Basis, TermSpace, Update},
};
use std::{collections::BTreeMap, sync::Arc, task::Context};

/// The updates that are taken between two looks at the clock.
pub(super) const UPDATES_IN_A_STEP: usize = 64;

/// A [`Cursor`] without its types.
trait AnyCursor: Send {
    fn has_updates(&mut self, cx: &mut Context<'_>) -> bool;
    /// Wakes the readers of some updates up to `edition`. After the last, it says whether any were missed.
    fn step(
        &mut self,
        input: TermSpace,
        edition: u64,
        to: &mut Dependencies<RowId>,
        report: &mut NewErrors,
    ) -> Option<bool>;
}

impl<K: RowKey, V: Clone + Send + Sync + 'static, T> AnyCursor for Cursor<K, V, T> {
    fn has_updates(&mut self, cx: &mut Context<'_>) -> bool {
        self.has_updates(cx)
    }

    fn step(
        &mut self,
        input: TermSpace,
        edition: u64,
        to: &mut Dependencies<RowId>,
        report: &mut NewErrors,
    ) -> Option<bool> {
        for _ in 0..UPDATES_IN_A_STEP {
            let Some(update) = self.next_until(edition) else { return Some(self.stop_at(edition)) };
            to.wake_for(input, &update);
            report.pass_on(&update);
        }
        None
    }
}

struct Input {
    node: Arc<Node>,
    /// `None` for a source, whose updates the task takes itself.
    cursor: Option<Box<dyn AnyCursor>>,
    /// That of the last state which was read. No earlier one can be.
    edition: u64,
    /// Only during a round, so that no deleted row is kept. It is `None` then too if the table was dropped.
    state: Option<AnyState>,
}

/// Why a round ends before it has published anything.
pub(super) enum Abort {
    /// The inputs do not follow from the same states, so another cut is needed.
    Mixed,
    /// An input has stopped.
    Stopped(Error),
}

pub(super) struct Wiring {
    /// That of the derived collection.
    node: Arc<Node>,
    inputs: BTreeMap<TermSpace, Input>,
    /// The edition of each root behind this round's states.
    basis: BTreeMap<TermSpace, u64>,
    /// Set if the function has read a new input that does not fit this round.
    pub(super) abort: Option<Abort>,
}

impl Wiring {
    pub(super) fn new(node: &Arc<Node>) -> Self {
        Self { node: Arc::clone(node), inputs: BTreeMap::new(), basis: BTreeMap::new(), abort: None }
    }

    /// The source's cursor is at `edition`.
    pub(super) fn add_source(&mut self, source: Arc<Node>, edition: u64) {
        self.add(Input { node: source, cursor: None, edition, state: None });
    }

    fn add(&mut self, input: Input) {
        self.node.inputs.insert(input.node.id, Arc::clone(&input.node));
        input.node.dependents.insert(self.node.id, Arc::downgrade(&self.node));
        self.inputs.insert(input.node.id, input);
    }

    pub(super) fn has_updates(&mut self, cx: &mut Context<'_>) -> bool {
        self.inputs
            .values_mut()
            .filter_map(|input| input.cursor.as_mut())
            .any(|cursor| cursor.has_updates(cx))
    }

    pub(super) fn take_cut(&self) -> Arc<Cut> {
        Cut::take(self.inputs.values().map(|input| Arc::clone(&input.node)))
    }

    /// Takes the state of each input from `cut`.
    pub(super) async fn begin_round(&mut self, cut: &Cut) -> Result<(), Abort> {
        self.basis.clear();
        for (id, input) in &mut self.inputs {
            input.state = cut.state_of(&input.node).await;
            if let Some(state) = &input.state {
                extend_basis(&mut self.basis, *id, state)?;
                if state.edition() < input.edition {
                    return Err(Abort::Mixed);
                }
            }
        }
        Ok(())
    }

    /// Wakes the readers of all that the inputs' states show since the last round, and says whether any of that was
    /// missed.
    pub(super) async fn take_updates<R: Runtime>(
        &mut self,
        dependencies: &mut Dependencies<RowId>,
        report: &mut NewErrors,
        slice: &mut TimeSlice,
    ) -> bool {
        for (id, _) in self.inputs.extract_if(.., |_, input| input.state.is_none()) {
            // Its readers may have another collection to read in its place.
            dependencies
                .wake_for(id, &Update::<(), ()>::Coverage(CoverageChange::for_all(CauseKind::Failure)));
            self.node.inputs.remove(&id);
        }
        let mut has_missed = false;
        for (id, input) in &mut self.inputs {
            input.edition = input.state.as_ref().map_or(0, |state| state.edition());
            while let Some(cursor) = &mut input.cursor {
                if let Some(missed) = cursor.step(*id, input.edition, dependencies, report) {
                    has_missed |= missed;
                    break;
                }
                slice.step::<R>().await;
            }
        }
        has_missed
    }

    /// The state of `input` in this round. If that is a new input, it is followed from now on.
    pub(super) fn follow(&mut self, input: &impl Collection) -> Result<AnyState, Error> {
        let input = input.as_collection();
        let id = input.table.term_space();
        if !self.inputs.contains_key(&id) {
            let node = input.node();
            // Every edge then leads to an older collection.
            if node.is_derived() && id >= self.node.id {
                return Err(Error::new(
                    ErrorKind::Cycle,
                    node.name(),
                    "only a collection that is made after it may read it",
                ));
            }
            let (cursor, state) = Cursor::open(input.table);
            let (edition, state): (u64, AnyState) = (state.edition, Arc::new(state));
            let state = extend_basis(&mut self.basis, id, &state).map(|()| state);
            let state = state.map_err(|abort| self.abort = Some(abort)).ok();
            self.add(Input { node, cursor: Some(Box::new(cursor)), edition, state });
        }
        // With no state the round is aborted, so only the function sees this error.
        self.inputs[&id].state.clone().ok_or_else(|| Error::unlisted(input.node().name(), None))
    }

    pub(super) fn are_all_ready(&self) -> bool {
        self.inputs.values().filter_map(|input| input.state.as_ref()).all(|state| state.coverage().is_ready())
    }

    pub(super) fn basis(&self) -> Arc<Basis> {
        self.basis.iter().map(|(root, edition)| (*root, *edition)).collect()
    }

    pub(super) fn end_round(&mut self) {
        for input in self.inputs.values_mut() {
            input.state = None;
        }
    }
}

/// Adds the roots behind the state of collection `id`, unless that follows from other editions of them.
fn extend_basis(basis: &mut BTreeMap<TermSpace, u64>, id: TermSpace, state: &AnyState) -> Result<(), Abort> {
    if let Some(error) = state.coverage().stopped() {
        return Err(Abort::Stopped(error.clone()));
    }
    let itself = [(id, state.edition())];
    let roots =
        if state.coverage().progress.is_some() { state.basis().ok_or(Abort::Mixed)? } else { &itself };
    let agrees = roots.iter().all(|(root, edition)| basis.entry(*root).or_insert(*edition) == edition);
    if agrees { Ok(()) } else { Err(Abort::Mixed) }
}
