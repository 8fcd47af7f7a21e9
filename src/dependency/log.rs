//! What readers have done, until the owner of the dependencies takes it in.

use super::subject::{Label, Subject, Topic};
use crate::{
    primitives::AtomicWaker,
    root::{Root, State},
    stack::Stack,
    table::Term,
};
use std::{collections::VecDeque, task::Waker};

/// The owner is woken at each multiple of this many entries. It needs none of them until something changes.
const WORTH_A_WAKE_UP: usize = 256;

#[derive(Clone)]
pub(super) enum Entry {
    /// With a topic that was read along with it.
    Read(Subject, Option<Topic>),
    /// Gives an edge a label, or takes it away.
    Label(Term, Option<Label>),
    Finished,
    Gone,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Plain,
    /// A lease has been logged. Dropping an edge may release one, so that must not wait in the log.
    Leasing,
    NoLeases,
    Closed,
}

#[derive(Clone)]
struct Entries<R> {
    stack: Stack<(R, Entry)>,
    len: usize,
    mode: Mode,
}

impl<R: Clone> State for Entries<R> {}

pub(super) struct Log<R> {
    entries: Root<Entries<R>>,
    owner: AtomicWaker,
}

impl<R: Clone> Log<R> {
    pub(super) fn new() -> Self {
        let entries = Root::new(Entries { stack: Stack::new(), len: 0, mode: Mode::Plain });
        Self { entries, owner: AtomicWaker::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.read(|entries| entries.len)
    }

    pub(super) fn push(&self, reader: &R, entry: &Entry) {
        let is_lease = matches!(entry, Entry::Read(Subject::Lease(_), _));
        let drops_edges = matches!(entry, Entry::Finished | Entry::Gone);
        let wakes_owner = self.entries.update(|Entries { stack, len, mode }| {
            let mode = match mode {
                Mode::Closed => return (None, false),
                Mode::NoLeases if is_lease => return (None, false),
                _ if is_lease => Mode::Leasing,
                _ => *mode,
            };
            let (stack, len) = (stack.pushed((reader.clone(), entry.clone())), len + 1);
            let wakes_owner = len.is_multiple_of(WORTH_A_WAKE_UP) || drops_edges && mode == Mode::Leasing;
            (Some(Entries { stack, len, mode }), wakes_owner)
        });
        if wakes_owner {
            self.owner.wake();
        }
    }

    /// Oldest first.
    pub(super) fn take(&self) -> VecDeque<(R, Entry)> {
        let taken = self.entries.update(|entries| {
            let emptied = || Entries { stack: Stack::new(), len: 0, ..*entries };
            ((entries.len > 0).then(emptied), entries.stack.clone())
        });
        taken.oldest_first()
    }

    pub(super) fn wake_when_long(&self, owner: &Waker) {
        self.owner.register(owner);
    }

    pub(super) fn refuse_leases(&self) {
        self.entries.update(|entries| (Some(Entries { mode: Mode::NoLeases, ..entries.clone() }), ()));
    }

    /// Drops every entry, later ones too.
    pub(super) fn close(&self) {
        self.entries.update(|_| (Some(Entries { stack: Stack::new(), len: 0, mode: Mode::Closed }), ()));
    }
}
