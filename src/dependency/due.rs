//! The readers that must run, in lanes that take turns.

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

/// The readers of one cause.
struct Lane<R> {
    readers: Readers<R>,
    /// `None` for readers that were asked for by name.
    woken_at: Option<Moment>,
}

pub(super) struct Due<R> {
    lanes: VecDeque<Lane<R>>,
    /// What the first lane has given in this turn.
    given: usize,
    is_waking_all: bool,
    /// Waits for the lane of all readers to end. Starting that again could keep its last ones from ever running.
    next_of_all: Option<Lane<R>>,
}

impl<R> Due<R> {
    pub(super) fn new() -> Self {
        Self { lanes: VecDeque::new(), given: 0, is_waking_all: false, next_of_all: None }
    }

    pub(super) fn push(&mut self, readers: SmallVec<[R; 2]>, woken_at: Option<Moment>) {
        if !readers.is_empty() {
            self.lanes.push_back(Lane { readers: Readers::Some(readers.into_iter()), woken_at });
        }
    }

    pub(super) fn push_all(&mut self, readers: Box<dyn Iterator<Item = R> + Send>, now: Moment) {
        let lane = Lane { readers: Readers::All(readers), woken_at: Some(now) };
        if self.is_waking_all {
            self.next_of_all = Some(lane);
        } else {
            self.is_waking_all = true;
            self.lanes.push_back(lane);
        }
    }

    /// The next reader, and when it was woken.
    pub(super) fn pop(&mut self) -> Option<(R, Option<Moment>)> {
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
                return Some((reader, lane.woken_at));
            }
            self.lanes.pop_front();
            self.given = 0;
            if is_of_all {
                self.is_waking_all = self.next_of_all.is_some();
                self.lanes.extend(self.next_of_all.take());
            }
        }
    }
}
