//! What readers have done, until the owner of the dependencies takes it in.

use super::subject::{Subject, Topic};
use crate::{
    primitives::AtomicWaker,
    root::{Root, State},
    stack::Stack,
};
use std::{collections::VecDeque, task::Waker};

/// The owner is woken at each multiple of this many entries. It needs none of them until something changes.
const WORTH_A_WAKE_UP: usize = 256;

#[derive(Clone)]
pub(super) enum Entry {
    /// With a topic that was read along with it.
    Read(Subject, Option<Topic>),
    Finished,
    Gone,
}

#[derive(Clone)]
struct Entries<R> {
    stack: Stack<(R, Entry)>,
    len: usize,
    is_closed: bool,
}

impl<R: Clone> State for Entries<R> {}

pub(super) struct Log<R> {
    entries: Root<Entries<R>>,
    owner: AtomicWaker,
}

impl<R: Clone> Log<R> {
    pub(super) fn new() -> Self {
        let entries = Root::new(Entries { stack: Stack::new(), len: 0, is_closed: false });
        Self { entries, owner: AtomicWaker::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.read(|entries| entries.len)
    }

    pub(super) fn push(&self, reader: &R, entry: &Entry) {
        let len = self.entries.update(|Entries { stack, len, is_closed }| {
            let pushed = || stack.pushed((reader.clone(), entry.clone()));
            ((!is_closed).then(|| Entries { stack: pushed(), len: len + 1, is_closed: false }), len + 1)
        });
        if len.is_multiple_of(WORTH_A_WAKE_UP) {
            self.owner.wake();
        }
    }

    /// Oldest first.
    pub(super) fn take(&self) -> VecDeque<(R, Entry)> {
        let taken = self.entries.update(|entries| {
            let emptied = || Entries { stack: Stack::new(), len: 0, is_closed: false };
            ((entries.len > 0).then(emptied), entries.stack.clone())
        });
        taken.oldest_first()
    }

    pub(super) fn wake_when_long(&self, owner: &Waker) {
        self.owner.register(owner);
    }

    /// Drops every entry, later ones too.
    pub(super) fn close(&self) {
        self.entries.update(|_| (Some(Entries { stack: Stack::new(), len: 0, is_closed: true }), ()));
    }
}
