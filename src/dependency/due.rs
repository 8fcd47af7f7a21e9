//! The readers that must run, in lanes that take turns.

use super::waiting::Cohort;
use crate::plain::{Map, Trim};
use smallvec::SmallVec;
use std::collections::VecDeque;

/// Counts the readers that have been handed out.
pub(super) type Moment = u64;

/// How many readers a lane gives before the next has its turn.
const TURN: usize = 16;

enum Readers<R> {
    Some(smallvec::IntoIter<[R; 2]>),
    All(Box<dyn Iterator<Item = R> + Send>),
}

/// Why and when a cohort was woken.
pub(super) struct Wake<C> {
    pub(super) cause: C,
    pub(super) at: Moment,
}

/// The readers of one cause.
struct Lane<R> {
    readers: Readers<R>,
    /// `None` for readers that were asked for by name.
    cohort: Option<Cohort>,
}

pub(super) struct Due<R, C> {
    lanes: VecDeque<Lane<R>>,
    /// Of each lane's cohort.
    wakes: Map<Cohort, Wake<C>>,
    /// What the first lane has given in this turn.
    given: usize,
    is_waking_all: bool,
    /// Waits for the lane of all readers to end. Starting that again could keep its last ones from ever running.
    next_of_all: Option<Lane<R>>,
}

impl<R, C> Due<R, C> {
    pub(super) fn new() -> Self {
        let (lanes, wakes) = Default::default();
        Self { lanes, wakes, given: 0, is_waking_all: false, next_of_all: None }
    }

    pub(super) fn push_requested(&mut self, readers: SmallVec<[R; 2]>) {
        if !readers.is_empty() {
            self.lanes.push_back(Lane { readers: Readers::Some(readers.into_iter()), cohort: None });
        }
    }

    pub(super) fn push_woken(&mut self, readers: SmallVec<[R; 2]>, cohort: Cohort, wake: Wake<C>) {
        self.wakes.insert(cohort, wake);
        self.lanes.push_back(Lane { readers: Readers::Some(readers.into_iter()), cohort: Some(cohort) });
    }

    pub(super) fn push_all(
        &mut self,
        readers: Box<dyn Iterator<Item = R> + Send>,
        cohort: Cohort,
        wake: Wake<C>,
    ) {
        self.wakes.insert(cohort, wake);
        let lane = Lane { readers: Readers::All(readers), cohort: Some(cohort) };
        if self.is_waking_all {
            let replaced = self.next_of_all.replace(lane);
            self.end(replaced);
        } else {
            self.is_waking_all = true;
            self.lanes.push_back(lane);
        }
    }

    /// The cause of a cohort that is still due, unless it was woken before `moment`.
    pub(super) fn cause_since(&self, moment: Moment, cohort: Cohort) -> Option<&C> {
        self.wakes.get(&cohort).filter(|wake| wake.at >= moment).map(|wake| &wake.cause)
    }

    fn end(&mut self, lane: Option<Lane<R>>) {
        if let Some(cohort) = lane.and_then(|lane| lane.cohort) {
            self.wakes.remove(&cohort);
            self.wakes.trim();
        }
    }

    /// The next reader, and the cohort that it was woken with.
    pub(super) fn pop(&mut self) -> Option<(R, Option<Cohort>)> {
        loop {
            if self.given == TURN {
                self.lanes.rotate_left(1);
                self.given = 0;
            }
            let Some(lane) = self.lanes.front_mut() else {
                self.lanes.shrink_to(256);
                return None;
            };
            let (reader, is_of_all) = match &mut lane.readers {
                Readers::Some(readers) => (readers.next(), false),
                Readers::All(readers) => (readers.next(), true),
            };
            if let Some(reader) = reader {
                self.given += 1;
                return Some((reader, lane.cohort));
            }
            let ended = self.lanes.pop_front();
            self.end(ended);
            self.given = 0;
            if is_of_all {
                self.is_waking_all = self.next_of_all.is_some();
                self.lanes.extend(self.next_of_all.take());
            }
        }
    }
}
