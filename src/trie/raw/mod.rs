//! Pointers to a trie's nodes, and the atomic slots that hold them. All of the crate's `unsafe` is in this module.
//!
//! A [`Word`] is a counted pointer with the node's kind in its low bits. A [`Trie`] owns one, a [`Subtrie`] borrows one,
//! and a [`Slot`] holds one that threads may replace. `Arc`s in `ArcSwap`s would be safe, but each swap of those visits
//! every thread, so their writers slow each other down.
//!
//! # Why it is sound
//!
//! 1. **Each word has one owner**, which holds one count of its node: a trie, a slot, a staged write, or [`Garbage`].
//! 2. **A sealed slot never changes**, except through `&mut`. So its word may be borrowed for as long as the slot is.
//! 3. **An unsealed slot's word is borrowed only under a pin.** Whoever takes it out retires it, and so it outlives
//!    every pin that began while it was in the slot.
//! 4. **A pending word is borrowed in the same way.** Its record is retired only when no slot holds it, as are the
//!    words that the transaction has replaced. A record's new word is looked at only if the transaction has committed,
//!    and from then on it is the slot's.
//! 5. **A branch is borrowed mutably only if its count is 1**, and by the owner of that count. Every other borrow rests
//!    on another count, by 2 to 4.
//! 6. **Items are never moved or changed in a leaf.** Garbage is dropped later and on any thread, so only
//!    `Send + Sync + 'static` items can be written in place.
//!
//! A slot's swaps release and its loads acquire, which publishes a node. None of this depends on
//! [the protocol](super::in_place) by which writers choose the slots that they may write.
#![allow(unsafe_code)]

mod garbage;
mod pointer;
mod slot;
mod swaps;

pub(crate) use garbage::{Pinned, pin};
pub(super) use pointer::{Branch, Counts, Leaf, Node};
pub(crate) use pointer::{Subtrie, Trie};
pub(super) use swaps::Swaps;

use crate::primitives::AtomicPtr;
use garbage::Garbage;
use prefetch_index::prefetch_index;
use std::{
    marker::PhantomData,
    sync::atomic::Ordering::{AcqRel, Acquire},
};

/// A branch's pointer to one child.
pub(super) struct Slot<T, const CAPACITY: usize>(AtomicWord, PhantomData<Trie<T, CAPACITY>>);

/// A slot without its type.
struct AtomicWord(AtomicPtr<()>);

impl AtomicWord {
    #[inline]
    fn load(&self) -> Word {
        Word(self.0.load(Acquire))
    }

    #[inline]
    fn compare_and_set(&self, old: Word, new: Word) -> bool {
        self.0.compare_exchange(old.0, new.0, AcqRel, Acquire).is_ok()
    }
}

#[inline]
pub(super) fn prefetch_address(address: usize) {
    let origin: &[u8] = &[];
    prefetch_index(origin, address.wrapping_sub(origin.as_ptr().addr()));
}

/// Null for an empty trie.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
struct Word(*mut ());

// SAFETY: A word is only an address. The types that own or borrow a node add the bounds of its items.
unsafe impl Send for Word {}
// SAFETY: As for `Send`.
unsafe impl Sync for Word {}

const LEAF: usize = 0;
const TWIG: usize = 1;
const BRANCH: usize = 2;
/// A wide branch whose slots may be written in place.
const OPEN: usize = 3;
/// Added to a kind in a slot.
const SEALED: usize = 4;
/// A slot that points to a transaction's record. The tag is free because sealing closes a branch.
const PENDING: usize = OPEN | SEALED;
const TAG: usize = 7;

impl Word {
    const EMPTY: Self = Self(std::ptr::null_mut());

    /// `pointer` is aligned to 8 bytes.
    #[inline]
    fn new<P>(pointer: *const P, tag: usize) -> Self {
        Self(pointer.cast_mut().cast::<()>().map_addr(|address| address | tag))
    }

    #[inline]
    fn tag(self) -> usize {
        self.0.addr() & TAG
    }

    #[inline]
    fn pointer<P>(self) -> *const P {
        self.0.map_addr(|address| address & !TAG).cast_const().cast()
    }

    #[inline]
    fn is_sealed(self) -> bool {
        (SEALED..PENDING).contains(&self.tag())
    }

    #[inline]
    fn unsealed(self) -> Self {
        Self(self.0.map_addr(|address| address & !SEALED))
    }

    #[inline]
    fn closed(self) -> Self {
        Self::new(self.pointer::<()>(), self.tag().min(BRANCH))
    }

    #[inline]
    fn sealed(self) -> Self {
        Self::new(self.closed().0, SEALED)
    }
}
