//! The keys that are ready, in one first-in, first-out lane for each priority.

use derive_where::derive_where;
use std::collections::VecDeque;

/// Which keys are taken first. A lane that has been passed over seven times goes next, so none starves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// For work in bulk, and for retries.
    Low,
    /// The default.
    #[default]
    Normal,
    /// For what somebody waits for.
    High,
}

const MOST_TURNS_MISSED: u8 = 7;

/// A lane keeps room for this many items when it runs empty.
const KEPT_CAPACITY: usize = 32;

#[derive_where(Default)]
struct Lane<T> {
    items: VecDeque<T>,
    turns_missed: u8,
}

/// Indexed by priority.
#[derive_where(Default)]
pub(super) struct Lanes<T>([Lane<T>; 3]);

impl<T> Lanes<T> {
    pub(super) fn push(&mut self, priority: Priority, item: T) {
        self.0[priority as usize].items.push_back(item);
    }

    /// Drops the outdated items, if they are most of all. `current` is the number of the others.
    pub(super) fn compact(&mut self, current: usize, is_current: impl Fn(&T) -> bool) {
        if self.0.iter().map(|lane| lane.items.len()).sum::<usize>() > 2 * current + KEPT_CAPACITY {
            for lane in &mut self.0 {
                lane.items.retain(&is_current);
                lane.items.shrink_to(KEPT_CAPACITY);
            }
        }
    }

    /// The first result of `claim`, which gives `None` for an outdated item. Such an item costs its lane no turn.
    pub(super) fn pop<R>(&mut self, mut claim: impl FnMut(T) -> Option<R>) -> Option<R> {
        loop {
            let waiting = self.0.iter_mut().enumerate().filter(|(_, lane)| !lane.items.is_empty());
            let (served, lane) =
                waiting.max_by_key(|(priority, lane)| (lane.turns_missed >= MOST_TURNS_MISSED, *priority))?;
            let claimed = lane.items.pop_front().and_then(&mut claim);
            if lane.items.is_empty() {
                lane.items.shrink_to(KEPT_CAPACITY);
            }
            if claimed.is_some() {
                for (priority, lane) in self.0.iter_mut().enumerate() {
                    let is_passed_over = priority != served && !lane.items.is_empty();
                    lane.turns_missed = if is_passed_over { lane.turns_missed + 1 } else { 0 };
                }
                return claimed;
            }
        }
    }
}
