//! Owned and borrowed pointers to a node.

use super::{BRANCH, LEAF, OPEN, Slot, TWIG, Word};
use crate::trie::{NARROW, SMALL, WIDE};
use derive_where::derive_where;
use std::{
    marker::PhantomData,
    mem::{self, ManuallyDrop},
    ptr,
    sync::atomic::AtomicUsize,
};
use triomphe::{Arc, ThinArc};

#[repr(align(8))]
struct Tags<const CAPACITY: usize>([u8; CAPACITY]);

type LeafArc<T, const CAPACITY: usize> = ThinArc<Tags<CAPACITY>, T>;

#[repr(C, align(8))]
struct Inner<T, const CAPACITY: usize, const WIDTH: usize> {
    counts: Counts,
    slots: [Slot<T, CAPACITY>; WIDTH],
}

/// What has been counted below a branch.
pub(in crate::trie) struct Counts {
    pub(in crate::trie) len: AtomicUsize,
    pub(in crate::trie) weight: AtomicUsize,
}

/// `CAPACITY` is the size at which a leaf splits. Larger leaves make a smaller and shallower trie, and dearer writes.
#[repr(transparent)]
pub(crate) struct Trie<T, const CAPACITY: usize = SMALL>(Word, PhantomData<Arc<T>>);

/// A borrowed trie, or a part of one.
#[derive_where(Clone, Copy)]
pub(crate) struct Subtrie<'a, T, const CAPACITY: usize = SMALL>(Word, PhantomData<&'a Trie<T, CAPACITY>>);

pub(in crate::trie) enum Node<'a, T, const CAPACITY: usize> {
    Empty,
    Leaf(Leaf<'a, T, CAPACITY>),
    Branch(Branch<'a, T, CAPACITY>),
}

#[derive_where(Clone, Copy)]
pub(in crate::trie) struct Leaf<'a, T, const CAPACITY: usize> {
    pub(in crate::trie) tags: &'a [u8; CAPACITY],
    pub(in crate::trie) items: &'a [T],
}

#[derive_where(Clone, Copy)]
pub(in crate::trie) struct Branch<'a, T, const CAPACITY: usize> {
    pub(in crate::trie) counts: &'a Counts,
    pub(in crate::trie) slots: &'a [Slot<T, CAPACITY>],
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    pub(crate) const EMPTY: Self = Self(Word::EMPTY, PhantomData);

    #[inline]
    pub(in crate::trie) fn leaf(tags: [u8; CAPACITY], items: impl ExactSizeIterator<Item = T>) -> Self {
        Self(Word::new(LeafArc::from_header_and_iter(Tags(tags), items).into_raw(), LEAF), PhantomData)
    }

    /// Only a wide branch can be open.
    #[inline]
    pub(in crate::trie) fn branch<const WIDTH: usize>(
        counts: Counts,
        slots: [Slot<T, CAPACITY>; WIDTH],
        is_open: bool,
    ) -> Self {
        const { assert!(WIDTH == NARROW || WIDTH == WIDE) };
        let kind = if WIDTH == NARROW { TWIG } else { [BRANCH, OPEN][usize::from(is_open)] };
        Self(Word::new(Arc::into_raw(Arc::new(Inner { counts, slots })), kind), PhantomData)
    }

    #[inline]
    pub(crate) fn borrow(&self) -> Subtrie<'_, T, CAPACITY> {
        Subtrie(self.0, PhantomData)
    }

    /// `None` unless this is a branch that nobody shares.
    #[inline]
    pub(in crate::trie) fn unique(&mut self) -> Option<(&mut Counts, &mut [Slot<T, CAPACITY>])> {
        match self.0.tag() {
            LEAF => None,
            TWIG => self.unique_of_width::<NARROW>(),
            _ => self.unique_of_width::<WIDE>(),
        }
    }

    fn unique_of_width<const WIDTH: usize>(&mut self) -> Option<(&mut Counts, &mut [Slot<T, CAPACITY>])> {
        // SAFETY: The caller has checked the kind. The count stays with `self`, whose borrow the result keeps (5).
        let inner: &mut Inner<T, CAPACITY, WIDTH> = unsafe {
            &mut *ptr::from_mut(Arc::get_mut(&mut ManuallyDrop::new(Arc::from_raw(self.0.pointer())))?)
        };
        Some((&mut inner.counts, &mut inner.slots))
    }

    #[inline]
    pub(super) fn into_word(self) -> Word {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// The caller owns `word`, which is of this type, and is neither sealed nor pending.
    #[inline]
    pub(super) unsafe fn from_word(word: Word) -> Self {
        Self(word, PhantomData)
    }
}

impl<T, const CAPACITY: usize> Drop for Trie<T, CAPACITY> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The tag says which `into_raw` made the pointer, and this is its owner (1).
        unsafe {
            match self.0.tag() {
                LEAF if self.0 == Word::EMPTY => {}
                LEAF => drop(LeafArc::<T, CAPACITY>::from_raw(self.0.pointer())),
                TWIG => drop(Arc::<Inner<T, CAPACITY, NARROW>>::from_raw(self.0.pointer())),
                _ => drop(Arc::<Inner<T, CAPACITY, WIDE>>::from_raw(self.0.pointer())),
            }
        }
    }
}

impl<T, const CAPACITY: usize, const WIDTH: usize> Drop for Inner<T, CAPACITY, WIDTH> {
    fn drop(&mut self) {
        self.slots.iter().for_each(Slot::prefetch);
    }
}

impl<'a, T, const CAPACITY: usize> Subtrie<'a, T, CAPACITY> {
    /// # Safety
    /// `word` is of this type, is neither sealed nor pending, and has an owner for all of `'a`.
    #[inline]
    pub(super) unsafe fn from_word(word: Word) -> Self {
        Self(word, PhantomData)
    }

    #[inline]
    pub(super) fn word(self) -> Word {
        self.0
    }

    #[inline]
    pub(in crate::trie) fn node(self) -> Node<'a, T, CAPACITY> {
        // SAFETY: The tag says which `into_raw` made the pointer, and the node has an owner for all of `'a`.
        unsafe {
            match self.0.tag() {
                LEAF if self.0 == Word::EMPTY => Node::Empty,
                LEAF => {
                    let arc = ManuallyDrop::new(LeafArc::<T, CAPACITY>::from_raw(self.0.pointer()));
                    let leaf = &*ptr::from_ref(&**arc);
                    Node::Leaf(Leaf { tags: &leaf.header.header.0, items: &leaf.slice })
                }
                TWIG => Node::Branch((*self.0.pointer::<Inner<T, CAPACITY, NARROW>>()).view()),
                _ => Node::Branch((*self.0.pointer::<Inner<T, CAPACITY, WIDE>>()).view()),
            }
        }
    }

    /// The result is closed, as it has two owners.
    #[inline]
    pub(crate) fn to_owned(self) -> Trie<T, CAPACITY> {
        fn count<P: Clone>(arc: P) {
            mem::forget(P::clone(&ManuallyDrop::new(arc)));
        }
        // SAFETY: As for `node`. The borrowed count is left alone, and the result takes a new one.
        unsafe {
            match self.0.tag() {
                LEAF if self.0 == Word::EMPTY => {}
                LEAF => count(LeafArc::<T, CAPACITY>::from_raw(self.0.pointer())),
                TWIG => count(Arc::<Inner<T, CAPACITY, NARROW>>::from_raw(self.0.pointer())),
                _ => count(Arc::<Inner<T, CAPACITY, WIDE>>::from_raw(self.0.pointer())),
            }
        }
        Trie(self.0.closed(), PhantomData)
    }

    #[inline]
    pub(in crate::trie) fn is_open(self) -> bool {
        self.0.tag() == OPEN
    }

    /// Whether it is a wide branch, open or closed.
    #[inline]
    pub(in crate::trie) fn is_wide(self) -> bool {
        self.0.tag() >= BRANCH
    }

    /// The same for two that share their node, and 0 for an empty one.
    #[inline]
    pub(crate) fn address(self) -> usize {
        self.0.pointer::<()>().addr()
    }
}

impl<T, const CAPACITY: usize, const WIDTH: usize> Inner<T, CAPACITY, WIDTH> {
    #[inline]
    fn view(&self) -> Branch<'_, T, CAPACITY> {
        Branch { counts: &self.counts, slots: &self.slots }
    }
}
