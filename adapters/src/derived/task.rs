//! The task that runs a derivation's rounds, and says so when it cannot go on.

use super::{
    inputs::Inputs,
    output::{Output, SourceKey, set},
    status::{Flush, Standing},
    wiring::{TURN, Wiring},
};
use crate::{
    cache::{RowUpdate, object_named_by},
    collection::{Collection, Keys, Probe, RowKey, failure},
    error::{Error, ErrorKind},
    pace::{TimeSlice, discard},
    watch::{Notice, Readers},
};
use futures::{StreamExt, stream::BoxStream};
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

type Function<C, K, V> = dyn Fn(&Inputs<'_>, &<C as Collection>::Key, &<C as Collection>::Row) -> Result<Vec<(K, Arc<V>)>, Error>
    + Send;

/// What to compute.
pub(super) struct Recipe<C: Collection, K, V> {
    pub(super) sources: Vec<C>,
    pub(super) function: Box<Function<C, K, V>>,
    /// The key that a source row gives, if that is known without running the function.
    pub(super) own_key: fn(&C::Key) -> Option<K>,
}

/// Source rows that are due. They may be many, so they are gone through in slices.
struct Sweep<Key> {
    source: usize,
    keys: Keys<Key>,
    only_failed: bool,
}

/// How far the taking in of updates has come.
#[derive(PartialEq)]
enum Intake {
    Nothing,
    Complete,
    Unfinished,
}

pub(super) struct Task<C: Collection, K: RowKey, V: PartialEq + Send + Sync + 'static> {
    recipe: Recipe<C, K, V>,
    /// For each source.
    updates: Vec<BoxStream<'static, RowUpdate<C::Key, C::Row>>>,
    /// Every source has listed.
    has_started: bool,
    sweeps: Vec<Sweep<C::Key>>,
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
        for source in recipe.sources.iter().map(C::probe) {
            output.status.inputs.insert(source.space(), source);
        }
        let updates = recipe.sources.iter().map(|source| source.filtered_updates().boxed()).collect();
        let (sweeps, derivation, wiring, flushes) = Default::default();
        Self {
            recipe,
            updates,
            has_started: false,
            sweeps,
            derivation,
            wiring,
            output,
            flush_requests,
            flushes,
        }
    }

    pub(super) async fn run(mut self) {
        let mut slice = TimeSlice::start();
        loop {
            let is_complete = self.take_in_a_burst(&mut slice).await;
            if self.wiring.tidings.stopped.is_some() {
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
            self.output.announce(&mut self.wiring.tidings.report);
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
                .filter(|it| *it != Intake::Nothing)
                .map_or(Poll::Pending, Poll::Ready)
        });
        let mut intake = first.await;
        for _ in 1..MOST_SLICES_TO_TAKE_IN {
            if intake != Intake::Unfinished {
                break;
            }
            slice.step().await;
            intake = poll_fn(|cx| Poll::Ready(self.take_in(cx, slice))).await;
        }
        intake != Intake::Unfinished
    }

    /// Makes rows due, until the slice is over.
    fn take_in(&mut self, cx: &mut Context<'_>, slice: &TimeSlice) -> Intake {
        let mut intake = Intake::Nothing;
        // Before the updates, so that each is answered after those that came before it.
        while let Poll::Ready(Some(Ok(flush))) = self.flush_requests.poll_next_unpin(cx) {
            self.flushes.push(flush);
            intake = Intake::Complete;
        }
        // No short circuit: each must have its turn.
        while self.start()
            | self.take_turns_of_sources(cx)
            | self.wiring.take_turns(cx, self.derivation.dependencies())
        {
            if slice.is_over() {
                return Intake::Unfinished;
            }
            intake = Intake::Complete;
        }
        intake
    }

    /// Makes every row due once all sources have listed, and says whether that was now.
    fn start(&mut self) -> bool {
        if self.has_started {
            return false;
        }
        self.has_started = true;
        for source in &self.recipe.sources {
            let verdict = source.verdict(None);
            if verdict.is_pending() {
                self.wiring.wait_for(source, None);
            }
            self.has_started &= matches!(verdict, Poll::Ready(Ok(_)));
        }
        for (source, rows) in self.recipe.sources.iter().enumerate().filter(|_| self.has_started) {
            self.sweeps.push(Sweep { source, keys: rows.keys(), only_failed: false });
        }
        self.has_started
    }

    fn take_turns_of_sources(&mut self, cx: &mut Context<'_>) -> bool {
        let mut took_any = false;
        for source in 0..self.updates.len() {
            for _ in 0..TURN {
                let Poll::Ready(Some(update)) = self.updates[source].poll_next_unpin(cx) else { break };
                self.wiring.tidings.note(&update);
                if self.has_started {
                    self.on_update_of_source(source, update);
                }
                took_any = true;
            }
        }
        took_any
    }

    fn on_update_of_source(&mut self, source: usize, update: RowUpdate<C::Key, C::Row>) {
        let rows = &self.recipe.sources[source];
        match update {
            RowUpdate::Changed(change) => self.derivation.request((source, change.key().clone())),
            RowUpdate::Upset(upset) => self.derivation.request((source, upset.key.clone())),
            RowUpdate::Resync(_) => self.sweeps.push(Sweep { source, keys: rows.keys(), only_failed: false }),
            RowUpdate::Notice(Notice::Outdated(readers, _)) => {
                for readers in &*readers {
                    let (Readers::In { were_answered, .. } | Readers::Anywhere { were_answered }) = readers;
                    self.sweeps.push(Sweep {
                        source,
                        keys: rows.keys_read_by(readers),
                        only_failed: !were_answered,
                    });
                }
            }
            _ => {}
        }
    }

    /// Runs the function for each row that is due, and commits the result.
    async fn compute(&mut self, slice: &mut TimeSlice) {
        if mem::take(&mut self.wiring.tidings.has_missed_changes) {
            tracing::debug!(source = %self.output.status.name, "computing every row");
            self.derivation.request_all();
        }
        for Sweep { source, keys, only_failed } in mem::take(&mut self.sweeps) {
            for key in keys {
                let key = (source, key);
                if !only_failed || self.derivation.has_failed(&key) {
                    self.derivation.request(key);
                }
                slice.step().await;
            }
        }
        while let Some((key, reads)) = self.derivation.next_due() {
            let id = *reads.reader();
            let outcome = self.outcome_of(&key, reads);
            if let Some(error) = self.derivation.record(&key, outcome) {
                error.into_iter().for_each(|error| self.wiring.tidings.report.add(error));
                set(&self.output.status.failures, id, error);
            }
            slice.step().await;
        }
        for (space, probe) in self.wiring.tidings.inputs.drain(..) {
            match probe {
                Some(probe) => self.output.status.inputs.insert(space, probe),
                None => self.output.status.inputs.remove(&space),
            };
        }
        self.output.commit(&mut self.derivation, &mut self.wiring.tidings.report, slice).await;
    }

    fn outcome_of(&mut self, (source, key): &SourceKey<C::Key>, reads: Reads<RowId>) -> Outcome<K, V, Error> {
        let (Recipe { sources, function, own_key }, status) = (&self.recipe, &self.output.status);
        let of_row = |error: Error| error.of_row(&status.name, object_named_by(key));
        // Before and after, as a doubt is set before its row changes and lifted after.
        let doubt = sources[*source].doubt(key);
        let row = sources[*source].table().get(key);
        let doubt = doubt.or_else(|| row.is_none().then(|| sources[*source].doubt(key))?).map(of_row);
        let Some(row) = row else {
            return doubt.map_or(Outcome::Gone, |doubt| Outcome::Failed(doubt, own_key(key)));
        };
        match Inputs::run(reads, status.space(), &mut self.wiring, |inputs| function(inputs, key, &row)) {
            Ok(rows) => Outcome::Gave(rows, doubt),
            Err(error) => Outcome::Failed(of_row(error), own_key(key)),
        }
    }

    fn is_waiting(&self) -> bool {
        !self.has_started || self.wiring.is_waiting()
    }

    /// An input is not needed now, unless some row has failed.
    fn lapse(&self) -> Option<Error> {
        let status = &self.output.status;
        let of_inputs = || status.inputs().iter().find_map(|input| input.lapse());
        let of_sources = self.recipe.sources.iter().find_map(|source| failure(source.verdict(None)));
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
            self.wiring.tidings.stopped.as_ref().map(Error::to_string)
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
