//! The task that runs a derivation's rounds, and says so when it cannot go on.

use super::{
    inputs::Inputs,
    output::{Output, set},
    sources::{SourceKey, Sources},
    status::{Flush, Standing},
    wiring::Wiring,
};
use crate::{
    cache::object_named_by,
    collection::{Collection, Probe, RowKey, failure},
    error::{Error, ErrorKind},
    pace::{TimeSlice, discard},
};
use futures::StreamExt;
use kube_lockfree_core::{
    dependency::Reads,
    derivation::{Derivation, Outcome, RowId},
    source::Receiver,
};
use std::{
    future::poll_fn,
    mem,
    sync::Arc,
    task::{Context, Poll},
    thread,
};

/// A burst is taken in whole before anything is computed, unless that takes more slices than these.
const MOST_SLICES_TO_TAKE_IN: usize = 64;

type Function<C, K, V> =
    dyn Fn(&Inputs<'_>, &<C as Collection>::Key, &<C as Collection>::Row) -> Given<K, V> + Send;

type Given<K, V> = Result<Vec<(K, Arc<V>)>, Error>;

/// What to compute.
pub(super) struct Recipe<C: Collection, K, V> {
    pub(super) sources: Vec<C>,
    pub(super) function: Box<Function<C, K, V>>,
    /// The key that a source row gives, if that is known without running the function.
    pub(super) own_key: fn(&C::Key) -> Option<K>,
}

/// How far the taking in of updates has come.
#[derive(PartialEq)]
enum Progress {
    Nothing,
    Complete,
    Unfinished,
}

pub(super) struct Task<C: Collection, K: RowKey, V: PartialEq + Send + Sync + 'static> {
    sources: Sources<C>,
    function: Box<Function<C, K, V>>,
    own_key: fn(&C::Key) -> Option<K>,
    derivation: Derivation<SourceKey<C::Key>, K, V, Error>,
    wiring: Wiring,
    output: Output<K, V>,
    flush_requests: Receiver<Flush>,
    flushes: Vec<Flush>,
}

impl<C: Collection, K: RowKey, V: PartialEq + Send + Sync + 'static> Task<C, K, V> {
    pub(super) fn new(
        recipe: Recipe<C, K, V>,
        output: Output<K, V>,
        flush_requests: Receiver<Flush>,
    ) -> Self {
        let Recipe { sources, function, own_key } = recipe;
        for source in sources.iter().map(C::probe) {
            output.status.inputs.insert(source.space(), source);
        }
        let (sources, (derivation, wiring, flushes)) = (Sources::new(sources), Default::default());
        Self { sources, function, own_key, derivation, wiring, output, flush_requests, flushes }
    }

    pub(super) async fn run(mut self) {
        let mut slice = TimeSlice::start();
        loop {
            let is_complete = self.take_in_a_burst(&mut slice).await;
            if self.wiring.notes.stopped.is_some() {
                return;
            }
            self.compute(&mut slice).await;
            let mut lapse = self.lapse();
            if lapse.is_none() && self.would_turn_readable_with_failures() {
                // An input may have recovered since they failed, and its notice not be here yet.
                self.derivation.request_failed(|error| error.kind() != ErrorKind::Failed);
                self.compute(&mut slice).await;
                lapse = self.lapse();
            }
            self.output.set_standing(self.is_waiting(), lapse);
            self.output.announce(&mut self.wiring.notes.report);
            if is_complete {
                self.flushes.clear();
            }
            slice.step().await;
        }
    }

    /// Waits for updates, and says whether it has taken in all that there were.
    async fn take_in_a_burst(&mut self, slice: &mut TimeSlice) -> bool {
        let mut has_waited = false;
        let first = poll_fn(|cx| {
            if has_waited {
                *slice = TimeSlice::start();
            }
            has_waited = true;
            Some(self.take_in(cx, slice))
                .filter(|it| *it != Progress::Nothing)
                .map_or(Poll::Pending, Poll::Ready)
        });
        let mut progress = first.await;
        for _ in 1..MOST_SLICES_TO_TAKE_IN {
            if progress != Progress::Unfinished {
                break;
            }
            slice.step().await;
            progress = poll_fn(|cx| Poll::Ready(self.take_in(cx, slice))).await;
        }
        progress != Progress::Unfinished
    }

    /// Makes rows due, until the slice is over.
    fn take_in(&mut self, cx: &mut Context<'_>, slice: &TimeSlice) -> Progress {
        let mut progress = Progress::Nothing;
        // Before the updates, so that each is answered after those that came before it.
        while let Poll::Ready(Some(Ok(flush))) = self.flush_requests.poll_next_unpin(cx) {
            self.flushes.push(flush);
            progress = Progress::Complete;
        }
        // No short circuit: each must have its turn.
        while self.sources.take_turns(cx, &mut self.derivation, &mut self.wiring)
            | self.wiring.take_turns(cx, self.derivation.dependencies())
        {
            if slice.is_over() {
                return Progress::Unfinished;
            }
            progress = Progress::Complete;
        }
        progress
    }

    /// Runs the function for each row that is due, and commits the result.
    async fn compute(&mut self, slice: &mut TimeSlice) {
        if mem::take(&mut self.wiring.notes.has_missed_changes) {
            tracing::debug!(source = %self.output.status.name, "computing every row");
            self.derivation.request_all();
        }
        self.sources.sweep(&mut self.derivation, slice).await;
        while let Some((key, reads)) = self.derivation.next_due() {
            let id = *reads.reader();
            let outcome = self.outcome_of(&key, reads);
            if let Some(error) = self.derivation.record(&key, outcome) {
                error.into_iter().for_each(|error| self.wiring.notes.report.add(error));
                set(&self.output.status.failures, id, error);
            }
            slice.step().await;
        }
        for (space, probe) in self.wiring.notes.inputs.drain(..) {
            match probe {
                Some(probe) => self.output.status.inputs.insert(space, probe),
                None => self.output.status.inputs.remove(&space),
            };
        }
        self.output.commit(&mut self.derivation, &mut self.wiring.notes.report, slice).await;
    }

    fn outcome_of(&mut self, (source, key): &SourceKey<C::Key>, reads: Reads<RowId>) -> Outcome<K, V, Error> {
        let Self { function, own_key, wiring, output: Output { status, .. }, .. } = self;
        let source = &self.sources.collections[*source];
        let of_row = |error: Error| error.of_row(&status.name, object_named_by(key));
        // Before and after, as a doubt is set before its row changes and lifted after.
        let doubt = source.doubt(key);
        let row = source.table().get(key);
        let doubt = doubt.or_else(|| row.is_none().then(|| source.doubt(key))?).map(of_row);
        let Some(row) = row else {
            return doubt.map_or(Outcome::Gone, |doubt| Outcome::Failed(doubt, own_key(key)));
        };
        match Inputs::run(reads, status.space(), wiring, |inputs| function(inputs, key, &row)) {
            Ok(rows) => Outcome::Gave(rows, doubt),
            Err(error) => Outcome::Failed(of_row(error), own_key(key)),
        }
    }

    fn is_waiting(&self) -> bool {
        !self.sources.have_listed || self.wiring.is_waiting()
    }

    /// An input is not needed now, unless some row has failed.
    fn lapse(&self) -> Option<Error> {
        let status = &self.output.status;
        let of_inputs = || status.inputs().iter().find_map(|input| input.lapse());
        let of_sources = self.sources.collections.iter().find_map(|source| failure(source.verdict(None)));
        of_sources.or_else(|| (!status.failures.is_empty()).then(of_inputs)?)
    }

    fn would_turn_readable_with_failures(&self) -> bool {
        let status = &self.output.status;
        let would_turn = |now: Standing| now.lapse.is_some() || !now.is_ready && !self.is_waiting();
        !status.failures.is_empty() && would_turn(status.standing())
    }
}

impl<C: Collection, K: RowKey, V: PartialEq + Send + Sync + 'static> Drop for Task<C, K, V> {
    fn drop(&mut self) {
        let Output { rows, status } = &self.output;
        discard((mem::take(&mut self.derivation), rows.snapshot()), rows.len());
        let fault = if thread::panicking() {
            Some("its function, or an index, part or filter, panicked".into())
        } else {
            self.wiring.notes.stopped.as_ref().map(Error::to_string)
        };
        if fault.is_none() && status.is_abandoned() {
            return;
        }
        let reason = fault.as_deref().unwrap_or("its runtime shut down");
        let error = Error::new(ErrorKind::Stopped, &status.name, format!("the collection stopped: {reason}"));
        if fault.is_some() {
            tracing::error!(source = %status.name, %error, "derived collection stopped");
        }
        // In this order: a subscriber that meets the end looks for the reason.
        status.set_standing(Standing { stopped: Some(error), ..status.standing() });
        rows.close();
    }
}
