//! Tells the echoes of an object's own writes from other changes, and keeps what it needs for that.

use super::{
    Run,
    backoff::{Attempt, Backoff},
    write::{Author, Transition},
    writes::Writes,
};
use crate::{ObjectKey, plain::Map, queue::Priority};
use std::{sync::Arc, time::Duration};

/// A run may have this many undecided changes, and as many more for each write. Any further one is another writer's.
const MOST_UNDECIDED: usize = 8;

/// What an object keeps between runs. Most have none.
#[derive(Default)]
pub(super) struct History {
    pub(super) backoff: Backoff,
    pub(super) writes: Option<Box<Writes>>,
    /// That of the last run, which its echoes get.
    pub(super) priority: Priority,
}

pub(super) struct Running<C> {
    pub(super) run: Arc<Run<C>>,
    pub(super) began_at: Duration,
    pub(super) attempt: Attempt,
    pub(super) priority: Priority,
    /// Changes that may be echoes, which cannot be told until the run has had its answers. Each has the priority
    /// that it gives if it is none.
    pub(super) undecided: Vec<(Transition, Priority, C)>,
    /// Its object was deleted, so any object of that name is another.
    pub(super) is_deleted: bool,
}

pub(super) struct Objects<C> {
    pub(super) running: Map<ObjectKey, Running<C>>,
    pub(super) histories: Map<ObjectKey, History>,
}

/// What a change is to one object that it concerns.
pub(super) enum Verdict {
    Trigger,
    /// The end of the object's run decides.
    Undecided,
    Echo(Author),
}

impl<C> Objects<C> {
    /// `change` gives `None` if it is not of an object in a cache.
    pub(super) fn judge<'a>(
        &mut self,
        object: &ObjectKey,
        priority: Priority,
        change: impl FnOnce() -> Option<&'a Transition>,
        cause: impl FnOnce() -> C,
    ) -> Verdict {
        if let Some(Running { run, undecided, is_deleted: false, .. }) = self.running.get_mut(object) {
            let sent = run.writes.sent();
            if (sent > 0 || !run.writes.is_empty())
                && undecided.len() < MOST_UNDECIDED * (1 + sent)
                && let Some(change) = change()
            {
                undecided.push((change.clone(), priority, cause()));
                return Verdict::Undecided;
            }
            return Verdict::Trigger;
        }
        let writes = self.histories.get(object).and_then(|history| history.writes.as_ref());
        match writes.and_then(|writes| Some(writes.author_of(change()?))) {
            None | Some(Author::Other) => Verdict::Trigger,
            Some(author) => Verdict::Echo(author),
        }
    }
}
