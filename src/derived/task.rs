//! The task that keeps a derived collection current, in *rounds*:
//!
//! 1. It takes one state of each input from a [cut](Cut).
//! 2. It takes in the updates that have led to those states, and no later ones. They make source rows due.
//! 3. It runs the function for each of those, on those states.
//! 4. It commits the rows, their errors, the coverage and the basis together.
//!
//! # Invariants
//!
//! - After step 3, each source row's result is what the function gives on this round's states. So no state that is
//!   published mixes two states of a root, and no run sees such a mix.
//! - Nothing becomes due during step 3, so a round ends whatever keeps coming.
//! - If the function reads a new input that does not fit the round, that run is discarded and nothing is published.
//!   The next cut has that input, so this happens once for each.

use super::{
    derivation::{Derivation, Outcome, RowId},
    inputs::Inputs,
    output::{NewErrors, Output, set},
    sources::{SourceKey, Sources},
    wiring::{Abort, Wiring},
};
use crate::{
    CauseKind, Error,
    collection::{AnyState, Collection, Cut, Request, RowKey, downcast},
    coverage::{Coverage, CoverageChange, Progress, Readers},
    dependency::Reads,
    error::Class,
    key::namespace_of,
    runtime::{Observer, Round, Runtime, TimeSlice},
    source::Receiver,
    table::{Commit, TableSnapshot, Update},
};
use futures::{StreamExt, future::AbortHandle};
use std::{
    borrow::Borrow,
    cell::{OnceCell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    marker::PhantomData,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Poll},
    thread,
    time::Instant,
};

/// It is also given the sources that come before the row's own.
type Function<C, K, V> =
    dyn Fn(&Inputs<'_>, &[C], &<C as Collection>::Key, &<C as Collection>::Row) -> Given<K, V> + Send;

type Given<K, V> = Result<Vec<(K, Arc<V>)>, Error>;

type OwnKey<C, K> = fn(&<C as Collection>::Key) -> K;

/// What to compute.
pub(super) struct Recipe<C: Collection, K, V> {
    pub(super) sources: Vec<C>,
    pub(super) function: Box<Function<C, K, V>>,
    /// The one key that a source row can give, unless it can give any.
    pub(super) own_key: Option<OwnKey<C, K>>,
}

pub(super) struct Task<C: Collection + 'static, K: RowKey, V: PartialEq + Send + Sync + 'static, R: Runtime> {
    sources: Sources<C>,
    function: Box<Function<C, K, V>>,
    own_key: Option<OwnKey<C, K>>,
    derivation: Derivation<SourceKey<C>, K, V>,
    wiring: Wiring,
    output: Output<K, V>,
    report: NewErrors,
    inbox: Receiver<Request>,
    requests: VecDeque<Request>,
    slice: TimeSlice,
    observer: Observer,
    runs: u64,
    /// It is aborted when the last handle is dropped.
    abort: AbortHandle,
    stopped_input: Option<Error>,
    runtime: PhantomData<fn() -> R>,
}

impl<C: Collection + 'static, K: RowKey, V: PartialEq + Send + Sync + 'static, R: Runtime> Task<C, K, V, R> {
    pub(super) fn new(
        recipe: Recipe<C, K, V>,
        output: Output<K, V>,
        inbox: Receiver<Request>,
        abort: AbortHandle,
    ) -> Self {
        let mut wiring = Wiring::new(&output.node);
        Self {
            sources: Sources::new(recipe.sources, &mut wiring),
            function: recipe.function,
            own_key: recipe.own_key,
            derivation: Derivation::default(),
            wiring,
            observer: R::observer(output.node.name()),
            output,
            report: NewErrors::default(),
            inbox,
            requests: VecDeque::new(),
            slice: TimeSlice::start(),
            runs: 0,
            abort,
            stopped_input: None,
            runtime: PhantomData,
        }
    }

    pub(super) async fn run(mut self) {
        let mut is_behind = true;
        loop {
            let mut has_waited = false;
            poll_fn(|cx| {
                if mem::replace(&mut has_waited, true) {
                    self.slice = TimeSlice::start();
                }
                if self.has_work(cx) || is_behind { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
            let asked = self.requests.iter_mut().find_map(|request| request.cut.take());
            let outcome = self.round(asked.unwrap_or_else(|| self.wiring.take_cut())).await;
            self.wiring.end_round();
            if let Err(Abort::Stopped(error)) = outcome {
                self.stopped_input = Some(error);
                return;
            }
            for request in mem::take(&mut self.requests) {
                match request.cut {
                    Some(_) => self.requests.push_back(request),
                    None => _ = request.reply.send(Arc::new(self.output.table.snapshot())),
                }
            }
            is_behind = outcome.is_err();
            if is_behind {
                R::pause().await;
            }
            self.slice.step::<R>().await;
        }
    }

    fn has_work(&mut self, cx: &mut Context<'_>) -> bool {
        while let Poll::Ready(Some(Ok(request))) = self.inbox.poll_next_unpin(cx) {
            self.requests.push_back(request);
        }
        !self.requests.is_empty() || self.sources.has_updates(cx) || self.wiring.has_updates(cx)
    }

    async fn round(&mut self, cut: Arc<Cut>) -> Result<(), Abort> {
        self.wiring.begin_round(&cut).await?;
        drop(cut);
        let began_at = Instant::now();
        let states = self.sources.collections.iter().map(|source| self.wiring.follow(source));
        let states: Vec<AnyState> = states.collect::<Result<_, _>>().map_err(Abort::Stopped)?;

        let Self { sources, derivation, wiring, report, slice, .. } = self;
        if sources.take_updates::<K, V, R>(&states, derivation, report, slice).await
            | wiring.take_updates::<R>(derivation.dependencies(), report, slice).await
        {
            tracing::debug!(source = %self.output.node.name(), "computing every row");
            self.derivation.request_all();
        }

        self.derivation.begin_round();
        while let Some((key, reads)) = self.derivation.next_due() {
            let id = *reads.reader();
            let outcome = self.outcome_of(downcast(&states[key.0]), &key, reads);
            if let Some(abort) = self.wiring.abort.take() {
                self.derivation.request(key);
                return Err(abort);
            }
            if let Some(error) = self.derivation.record(&key, outcome, || Some(self.own_key?(&key.1))) {
                if let Some(error) = &error {
                    self.report.add(error);
                }
                set(&self.output.faults.failures, id, error);
            }
            self.slice.step::<R>().await;
        }
        self.publish(&states, began_at).await;
        Ok(())
    }

    fn outcome_of(
        &mut self,
        state: &TableSnapshot<C::Key, C::Row, C::Value>,
        (at, key): &SourceKey<C>,
        reads: Reads<RowId>,
    ) -> Outcome<K, V> {
        let (name, sources) = (self.output.node.name(), &self.sources.collections);
        let failed = |error: Error| Outcome::Failed(error.of_row(name, key));
        let Some(row) = state.get(key) else {
            return state.error(key).cloned().map_or(Outcome::Gone, failed);
        };
        let state_of = sources[*at].as_collection().state_of;
        let inputs = Inputs {
            reads,
            namespace: namespace_of(key),
            uid: &|| Some(state_of?(row.borrow()).uid),
            wiring: RefCell::new(&mut self.wiring),
            fatal: OnceCell::new(),
        };
        self.runs += 1;
        let given = catch_unwind(AssertUnwindSafe(|| (self.function)(&inputs, &sources[..*at], key, row)));
        let outdated =
            state.error(key).or_else(|| state.coverage().stale_reason(|| inputs.namespace)).cloned();
        match (inputs.fatal.into_inner(), given) {
            (None, Ok(Ok(rows))) => Outcome::Gave(rows, outdated.map(|error| error.of_row(name, key))),
            // The gap that an input's outranked row stands for is none of this collection's.
            (Some(error), _) | (None, Ok(Err(error))) => failed(error.outranked(false)),
            (None, Err(_)) => failed(Error::panicked(&"its function".into(), "it", key)),
        }
    }

    async fn publish(&mut self, sources: &[AnyState], began_at: Instant) {
        let mut commit: Commit<K, Arc<V>> = Commit::default();
        let (coverage, changes) = self.next_coverage(sources);
        commit.notices.extend(changes.into_iter().map(Update::Coverage));
        let is_ready = coverage.is_ready();
        commit.derived = Some((coverage, self.wiring.basis()));
        let Self { output, derivation, report, slice, .. } = self;
        output.resolve::<C::Key, R>(derivation, &mut commit, report, slice).await;
        if let edits @ 1.. = commit.len() {
            tracing::trace!(source = %output.node.name(), edits, "commit");
        }
        output.table.commit::<R>(commit).await;
        (self.observer)(Some(&Round {
            runs: mem::take(&mut self.runs),
            took: began_at.elapsed(),
            rows: self.output.table.len(),
            failures: self.output.faults.failures.len(),
            conflicts: self.output.faults.conflicts.len(),
            is_ready,
        }));
    }

    /// Also returns what the readers must hear.
    fn next_coverage(&mut self, sources: &[AnyState]) -> (Coverage, Vec<CoverageChange>) {
        let (earlier_gaps, was_ready) =
            self.output.table.read(|state| (state.coverage().gaps.clone(), state.coverage().is_ready()));
        let mut coverage = Coverage::union(sources.iter().map(|source| source.coverage()));
        let (of_sources, mut changes) =
            (coverage.gaps_in(None), mem::take(&mut self.sources.coverage_changes));
        if self.own_key.is_none() {
            // Any key may come from any source row, so whatever is unknown of the source is unknown of every key.
            self.derivation.rank_failures(coverage.gaps.errors().find(|it| it.class() != Class::Pending));
            coverage = Coverage::default();
            for error in of_sources.errors().chain(self.derivation.first_failures().map(|(_, error)| error)) {
                coverage.gaps.add(error);
            }
            let readers: Arc<[Readers]> =
                earlier_gaps.outdated_by(&coverage.gaps).map(Readers::Anywhere).collect();
            let kind = if coverage.gaps.is_empty() { CauseKind::Recovery } else { CauseKind::Failure };
            changes = Vec::from_iter((!readers.is_empty()).then_some(CoverageChange { readers, kind }));
        }
        let has_failed =
            |class: Class| self.derivation.first_failures().any(|(_, error)| error.class() == class);
        let has_pending_rows = has_failed(Class::Pending);
        // An input that is not ready matters only if some row could not read it.
        let is_ready = was_ready
            || of_sources.pending.is_none()
                && !has_pending_rows
                && sources.iter().all(|source| source.coverage().is_ready())
                && (!has_failed(Class::Unavailable) || self.wiring.are_all_ready());
        if is_ready != was_ready {
            // Those that are derived from this one may have waited only for that.
            changes.push(CoverageChange { readers: Arc::default(), kind: CauseKind::Recovery });
        }
        coverage.progress = Some(Progress { is_ready, has_pending_rows });
        (coverage, changes)
    }
}

impl<C: Collection + 'static, K: RowKey, V: PartialEq + Send + Sync + 'static, R: Runtime> Drop
    for Task<C, K, V, R>
{
    fn drop(&mut self) {
        let (name, table) = (self.output.node.name(), &self.output.table);
        R::discard((mem::take(&mut self.derivation), table.snapshot()), table.len());
        (self.observer)(None);
        let fault = match &self.stopped_input {
            None if thread::panicking() => {
                Some("comparing, hashing or dropping its keys or values panicked".into())
            }
            stopped => stopped.as_ref().map(Error::to_string),
        };
        if fault.is_some() || !self.abort.is_aborted() {
            table.stop_with_task(name, fault.as_deref());
        }
    }
}
