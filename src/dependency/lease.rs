//! Something that is kept for as long as a reader depends on it.
//!
//! A lease stands for one value, and follows the protocol of a row. A reader commits it to the log, and then
//! looks whether it is void. Its issuer voids it, and then has its readers woken.

use crate::{
    primitives::AtomicU64,
    table::{Term, TermSpace},
};
use std::sync::{Arc, Weak, atomic::Ordering::Relaxed};

/// A claim on a value. Its issuer hears when the last clone is dropped.
#[derive(Clone)]
pub struct Lease(Arc<Claim>);

struct Claim {
    term: Term,
    is_void: AtomicU64,
    on_release: Box<dyn Fn() + Send + Sync>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        (self.on_release)();
    }
}

impl Lease {
    /// `on_release` runs on the thread that drops the last clone.
    pub fn new(on_release: impl Fn() + Send + Sync + 'static) -> Self {
        let term = TermSpace::unique().term(());
        Self(Arc::new(Claim { term, is_void: AtomicU64::new(0), on_release: Box::new(on_release) }))
    }

    /// Says that the value no longer holds. Have a table that its readers follow
    /// [pass on](crate::table::Table::notify) the result, in an [`Update::Voided`](crate::table::Update::Voided).
    #[must_use]
    pub fn void(&self) -> Term {
        self.0.is_void.store(1, Relaxed);
        self.term()
    }

    pub(super) fn is_void(&self) -> bool {
        self.0.is_void.load(Relaxed) != 0
    }

    pub(super) fn term(&self) -> Term {
        self.0.term
    }

    pub(crate) fn downgrade(&self) -> WeakLease {
        WeakLease(Arc::downgrade(&self.0))
    }
}

opaque_debug!(Lease);

#[derive(Clone, Default)]
pub(crate) struct WeakLease(Weak<Claim>);

impl WeakLease {
    pub(crate) fn upgrade(&self) -> Option<Lease> {
        self.0.upgrade().map(Lease)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.0.strong_count() > 0
    }
}
