//! A compare-and-swap of several slots in one step.
//!
//! 1. The owner replaces each slot's old word with a *pending* one, which points to a record of the old and new words.
//!    It stops at a slot that holds anything else.
//! 2. It moves the shared *decision* from undecided to committed, if it has taken every slot, or else to aborted. That
//!    is the instant of the write.
//! 3. It gives each slot the word that the decision has chosen.
//!
//! A reader that meets a record takes the new word if the decision is committed, and otherwise the old one. A thread
//! that must write or seal the slot spins for a bounded time, aborts the transaction if that is still undecided, and
//! does step 3 for that slot.
//!
//! # Invariants
//!
//! - Only the owner does step 1, so a slot gets each record at most once, and has none once the owner has done step 3.
//! - No code of the caller's runs from step 1 to step 3, so a panic leaves no record behind.
//! - A stalled owner stops nobody, but transactions can abort each other for ever. The caller bounds its attempts.

use super::{AtomicWord, Garbage, PENDING, Pinned, Slot, Subtrie, Trie, Word};
use crate::primitives::{AtomicU64, spin_while};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

const UNDECIDED: u64 = 0;
const COMMITTED: u64 = 1;
const ABORTED: u64 = 2;

/// A changing `replace` of one target writes three slots.
const USUAL: usize = 3;

struct Descriptor {
    decision: AtomicU64,
    records: SmallVec<[Record; USUAL]>,
}

#[repr(align(8))]
pub(super) struct Record {
    /// That of the descriptor which holds this record.
    decision: *const AtomicU64,
    old: Word,
    new: Word,
}

impl Record {
    fn decision(&self) -> &AtomicU64 {
        // SAFETY: A descriptor is freed together with its records, and never moves.
        unsafe { &*self.decision }
    }

    #[cold]
    pub(super) fn current(&self) -> Word {
        if self.decision().load(Acquire) == COMMITTED { self.new } else { self.old }
    }

    /// The slot's word for good.
    #[cold]
    pub(super) fn settle(&self) -> Word {
        spin_while(|| self.decision().load(Acquire) == UNDECIDED);
        if decide(self.decision(), ABORTED) == COMMITTED { self.new } else { self.old }
    }
}

/// The first proposal stands.
fn decide(decision: &AtomicU64, proposal: u64) -> u64 {
    decision
        .compare_exchange(UNDECIDED, proposal, AcqRel, Acquire)
        .map_or_else(|earlier| earlier, |_| proposal)
}

struct Swap<'g> {
    slot: &'g AtomicWord,
    old: Word,
    /// The new word until the commit, and the old one from then on.
    owned: Garbage,
}

/// Writes that have yet to be made.
#[derive(Default)]
pub(in crate::trie) struct Swaps<'g>(SmallVec<[Swap<'g>; USUAL]>);

impl<'g> Swaps<'g> {
    /// If a slot is staged twice, the commit fails.
    #[inline]
    pub(in crate::trie) fn stage<T: Send + Sync + 'static, const CAPACITY: usize>(
        &mut self,
        slot: &'g Slot<T, CAPACITY>,
        old: Subtrie<'g, T, CAPACITY>,
        new: Trie<T, CAPACITY>,
    ) {
        self.0.push(Swap { slot: &slot.0, old: old.word(), owned: Garbage::of(new) });
    }

    pub(in crate::trie) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes every write or none, and says which.
    #[inline]
    pub(in crate::trie) fn commit(&mut self, pinned: &'g Pinned) -> bool {
        let has_committed = match &self.0[..] {
            [] => true,
            [only] => only.slot.compare_and_set(only.old, only.owned.word),
            _ => self.swap_all(pinned),
        };
        if has_committed {
            for mut swap in self.0.drain(..) {
                // The slot has taken the new word, and has given up the old one, which is of the same type.
                swap.owned.word = swap.old;
                pinned.retire(swap.owned);
            }
        }
        has_committed
    }

    fn swap_all(&self, pinned: &Pinned) -> bool {
        let records = SmallVec::with_capacity(self.0.len());
        let raw: *mut Descriptor =
            Box::into_raw(Box::new(Descriptor { decision: AtomicU64::new(UNDECIDED), records }));
        // SAFETY: No other thread knows the descriptor while it is filled. It is freed once, after the pin has ended and
        // so after step 3 (4), and it holds nothing of the caller's.
        let Descriptor { decision, records } = unsafe {
            let decision = &raw const (*raw).decision;
            (*raw).records.extend(self.0.iter().map(|swap| Record {
                decision,
                old: swap.old,
                new: swap.owned.word,
            }));
            pinned.retire(Garbage::new(Word(raw.cast()), |word| {
                drop(Box::from_raw(word.0.cast::<Descriptor>()))
            }));
            &*raw
        };
        let slots = || {
            self.0.iter().zip(records).map(|(swap, record)| (swap.slot, Word::new(record, PENDING), record))
        };
        let taken =
            slots().take_while(|(slot, pending, record)| slot.compare_and_set(record.old, *pending)).count();
        let has_committed =
            decide(decision, if taken == records.len() { COMMITTED } else { ABORTED }) == COMMITTED;
        for (slot, pending, record) in slots().take(taken) {
            slot.compare_and_set(pending, if has_committed { record.new } else { record.old });
        }
        has_committed
    }
}
