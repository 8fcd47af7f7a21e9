//! Lets a client find the reconcile on whose behalf it writes.

use super::reads::Reads;
use crate::{
    ObjectKey,
    schedule::{Before, WriteLog},
    table::Term,
};
use std::{cell::RefCell, future::poll_fn, mem, pin::pin};

thread_local! {
    /// Those of the reconcile that this thread is polling.
    static CURRENT: RefCell<Option<Reads>> = const { RefCell::new(None) };
}

/// Holds the reads that were current before, and puts them back even if the poll panics.
struct Entered<'a>(&'a mut Option<Reads>);

impl Entered<'_> {
    fn swap(&mut self) {
        CURRENT.with_borrow_mut(|current| mem::swap(current, self.0));
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.swap();
    }
}

impl Reads {
    /// Makes the writes that `future` sends through a tracking client count as this reconcile's. Only a task that the
    /// reconcile spawns, and waits for, needs it: spawn `reads.scope(future)`.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let mut reads: Option<Reads> = Some(self.clone());
        async move {
            let mut future = pin!(future);
            let poll = poll_fn(|cx| {
                let mut entered = Entered(&mut reads);
                entered.swap();
                future.as_mut().poll(cx)
            });
            poll.await
        }
    }
}

/// A reconcile, as the client that sends its writes sees it.
#[derive(Debug)]
pub struct Writer(Reads);

impl Writer {
    /// The reconcile in whose [scope](Reads::scope) the caller is polled, if any.
    #[must_use]
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone).map(Self)
    }

    /// Where to announce and note its writes.
    #[must_use]
    pub fn log(&self) -> &WriteLog {
        &self.0.run.writes
    }

    /// What each mirror of `resource` that its controller follows holds under `key` now.
    #[must_use]
    pub fn before(&self, resource: Term, key: &ObjectKey) -> Vec<Before> {
        let inputs = self.0.attachment.node.inputs.snapshot();
        inputs
            .values()
            .flat_map(|input| input.mirrors_of(resource))
            .map(|mirror| mirror.before(key))
            .collect()
    }

    /// Whether its controller skips the echoes of its writes, and so needs proof of them.
    #[must_use]
    pub fn skips_own_writes(&self) -> bool {
        self.0.attachment.options.skips_own_writes
    }
}
