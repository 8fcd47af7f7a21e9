//! Writes that copy no path: each replaces the slot above its leaf, so writers of different leaves share nothing.
//!
//! A wide branch is *open* or *closed*, as the pointer to it says. A [root](crate::root) is opened by a writer, and closed
//! by a snapshot, which takes one store and touches no node.
//!
//! # Writing
//!
//! 1. Descend from an open root. Replace each closed branch on the way with an open copy, whose children are closed. So a
//!    branch is copied once after a snapshot, however many writes pass through it.
//! 2. Edit a copy of the leaf or twig that the last slot holds.
//! 3. Swap every slot that was edited, [in one step](super::raw). A sealed or changed slot fails the attempt.
//! 4. If that has emptied a slot, close each branch above it that has become small, and replace it with a leaf.
//!
//! # Reading
//!
//! Whoever reads below a closed pointer *seals* each slot before relying on it, and a sealed slot never changes. Below
//! open pointers alone, a reader pins the epoch and writes nothing.
//!
//! # Invariants
//!
//! - A thread that passed a pointer before it was closed is *late*. It began before the closing, so its operation can be
//!   ordered before that.
//! - A late write succeeds only if none of its slots is sealed, so nobody who came after the closing has seen their old
//!   contents, and all of them will see the new. Thus a closed trie never changes for those who read it.
//! - A slot is sealed only below a closed pointer. So a writer that meets one finds another path when it starts again.
//! - Only a slot that holds no wide branch is edited, so no edit is made to a copy of something that can still change.

use super::{
    BITS, Branch, Edit, Editor, Node, Part, Pinned, Route, Slot, Subtrie, Trie, WIDE, batch::by_child,
    raw::Swaps,
};
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};

/// A larger batch would seldom get through beside other writers, and its pin would keep their garbage for long.
const MOST_EDITS: usize = 4096;

/// Leaves are fetched as they are found, and what their items point to this many leaves ahead.
const LOOKAHEAD: usize = 8;

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// Whether it is worth writing in place. A smaller trie has no long path to copy, and few leaves for its writers to
    /// spread over. It is replaced whole, which frees its old items at once.
    #[inline]
    pub(crate) fn is_large(&self) -> bool {
        self.borrow().is_wide()
    }

    /// An open copy, or `None` unless it is large.
    pub(crate) fn opened(&self) -> Option<Self> {
        self.borrow().opened()
    }

    /// Finds an item as it is now. `pinned` is `None` if the root is closed.
    #[inline]
    pub(crate) fn peek<'g>(
        &'g self,
        hash: u64,
        is_it: impl Fn(&T) -> bool,
        pinned: Option<&'g Pinned>,
    ) -> Option<&'g T> {
        let (mut node, mut shift) = (self.borrow(), 0);
        while let (Some(pinned), Some(branch)) = (pinned, node.as_open()) {
            (node, shift) = (branch.slot(hash, shift).load(pinned), shift + BITS);
        }
        node.find(shift, hash, is_it)
    }
}

impl<'a, T, const CAPACITY: usize> Subtrie<'a, T, CAPACITY> {
    #[inline]
    fn as_open(self) -> Option<Branch<'a, T, CAPACITY>> {
        match self.is_open().then(|| self.node()) {
            Some(Node::Branch(branch)) => Some(branch),
            _ => None,
        }
    }
}

/// How an attempt to write in place has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// It had nothing to write.
    Unchanged,
    Committed,
    /// It has met another write, or a snapshot.
    Lost,
    /// It cannot be made in place.
    Declined,
}

/// Edits of open tries that take effect in one step, or not at all.
///
/// The edits do not see each other, so each trie takes one call. They may see a state that never was, and then the commit
/// fails.
pub(crate) struct Transaction<'g> {
    pinned: &'g Pinned,
    swaps: RefCell<Swaps<'g>>,
    emptied: RefCell<SmallVec<[Emptied<'g>; 2]>>,
    failure: Cell<Option<Attempt>>,
}

/// The trie and the hash that lead to a slot which a transaction empties.
type Emptied<'g> = (&'g dyn Shrink, u64);

/// A slot that holds no wide branch.
struct Place<'g, T, const CAPACITY: usize> {
    slot: &'g Slot<T, CAPACITY>,
    held: Subtrie<'g, T, CAPACITY>,
    shift: u32,
}

impl<'g> Transaction<'g> {
    #[inline]
    pub(crate) fn new(pinned: &'g Pinned) -> Self {
        Self { pinned, swaps: RefCell::default(), emptied: RefCell::default(), failure: Cell::new(None) }
    }

    /// `trie`, to be edited as a part of this transaction.
    #[inline]
    pub(crate) fn on<T, const CAPACITY: usize>(
        &self,
        trie: &'g Trie<T, CAPACITY>,
    ) -> InPlace<'_, 'g, T, CAPACITY> {
        InPlace { transaction: self, trie }
    }

    pub(crate) fn decline(&self) {
        self.failure.set(Some(Attempt::Declined));
    }

    /// `on_commit` runs before any more code of the caller's does.
    #[inline]
    pub(crate) fn commit(&mut self, on_commit: impl FnOnce()) -> Attempt {
        let swaps = self.swaps.get_mut();
        match self.failure.get() {
            Some(failure) => failure,
            None if swaps.is_empty() => Attempt::Unchanged,
            None if swaps.commit(self.pinned) => {
                on_commit();
                self.emptied.get_mut().iter().for_each(|(trie, hash)| trie.shrink(*hash, self.pinned));
                Attempt::Committed
            }
            None => Attempt::Lost,
        }
    }
}

/// An open trie in a [`Transaction`].
pub(crate) struct InPlace<'a, 'g, T, const CAPACITY: usize> {
    transaction: &'a Transaction<'g>,
    trie: &'g Trie<T, CAPACITY>,
}

impl<'g, T: Clone + Send + Sync + 'static, const CAPACITY: usize> InPlace<'_, 'g, T, CAPACITY> {
    /// Edits the part in which `hash` lies. `edit` gives `None` if it has changed nothing.
    #[inline]
    pub(crate) fn edit<R>(
        &self,
        hash: u64,
        edit: impl FnOnce(Part<'_, T, CAPACITY>) -> Option<R>,
    ) -> Option<R> {
        let mut place = self.enter(self.root()?, 0, hash)?;
        while let Some(branch) = place.held.as_open() {
            place = self.enter(branch, place.shift, hash)?;
        }
        let mut edited = place.held.to_owned();
        let result = edit(Part { trie: &mut edited, shift: place.shift })?;
        self.stage(&place, hash, edited);
        Some(result)
    }

    /// `None` if the transaction has failed.
    #[inline]
    fn root(&self) -> Option<Branch<'g, T, CAPACITY>> {
        let root = self.trie.borrow().as_open();
        if root.is_none() {
            self.transaction.decline();
        }
        root.filter(|_| self.transaction.failure.get().is_none())
    }

    /// The child of `branch` that `hash` leads to, opened if it is a wide branch. `None` fails the transaction.
    #[inline]
    fn enter(
        &self,
        branch: Branch<'g, T, CAPACITY>,
        shift: u32,
        hash: u64,
    ) -> Option<Place<'g, T, CAPACITY>> {
        let (slot, pinned) = (branch.slot(hash, shift), self.transaction.pinned);
        let is_closed = |child: &Subtrie<'_, T, CAPACITY>| child.is_wide() && !child.is_open();
        let held = match slot.load_to_write(pinned) {
            // If the swap fails, another writer has probably opened it.
            Some(closed) if is_closed(&closed) => slot
                .replace(closed, closed.opened()?, pinned)
                .or_else(|| slot.load_to_write(pinned).filter(|child| !is_closed(child))),
            held => held,
        };
        if held.is_none() {
            self.transaction.failure.set(Some(Attempt::Lost));
        }
        Some(Place { slot, held: held?, shift: shift + BITS })
    }

    #[inline]
    fn stage(&self, place: &Place<'g, T, CAPACITY>, hash: u64, edited: Trie<T, CAPACITY>) {
        if edited.is_empty() {
            self.transaction.emptied.borrow_mut().push((self.trie, hash));
        }
        self.transaction.swaps.borrow_mut().stage(place.slot, place.held, edited);
    }

    fn locate<'e, E>(
        &self,
        branch: Branch<'g, T, CAPACITY>,
        shift: u32,
        edits: &'e [(Route, E)],
        found: &mut impl FnMut(Place<'g, T, CAPACITY>, &'e [(Route, E)]),
    ) -> Option<()> {
        for (hash, edits) in by_child(edits, shift, WIDE) {
            let place = self.enter(branch, shift, hash)?;
            place.held.prefetch_contents();
            match place.held.as_open() {
                Some(child) => self.locate(child, place.shift, edits, found)?,
                None => found(place, edits),
            }
        }
        Some(())
    }
}

impl<T: Clone + Send + Sync + 'static, const CAPACITY: usize> Edit<T> for InPlace<'_, '_, T, CAPACITY> {
    /// A slot is staged even if its edits change nothing, so that the commit fails if another writer has changed it.
    #[inline]
    fn edit_all<E>(
        &mut self,
        edits: &[(Route, E)],
        mut editor: Editor<
            impl Fn(&T) -> u64,
            impl Fn(&T),
            impl Fn(&E, &T) -> bool,
            impl FnMut(&E, Option<T>) -> Option<T>,
        >,
    ) {
        if edits.len() > MOST_EDITS {
            return self.transaction.decline();
        }
        let mut places: SmallVec<[_; 4]> = SmallVec::with_capacity(edits.len());
        let mut found = |place, edits| places.push((place, edits));
        if self.root().and_then(|root| self.locate(root, 0, edits, &mut found)).is_none() {
            return;
        }
        for at in 0..places.len() + LOOKAHEAD.min(places.len()) {
            if let Some((upcoming, edits)) = places.get(at) {
                upcoming.held.prefetch_path(upcoming.shift, edits[0].0.hash(), &editor.prefetch);
            }
            if let Some((place, edits)) = at.checked_sub(LOOKAHEAD.min(places.len())).map(|at| &places[at]) {
                let mut edited = place.held.to_owned();
                edited.edit_at(place.shift, edits, false, &mut editor);
                self.stage(place, edits[0].0.hash(), edited);
            }
        }
    }
}

/// Step 4, for a trie of any type.
trait Shrink {
    fn shrink(&self, hash: u64, pinned: &Pinned);
}

impl<T: Clone + Send + Sync + 'static, const CAPACITY: usize> Shrink for Trie<T, CAPACITY> {
    fn shrink(&self, hash: u64, pinned: &Pinned) {
        self.borrow().as_open().and_then(|root| root.merge_below(0, hash, pinned));
    }
}

impl<T: Clone + Send + Sync + 'static, const CAPACITY: usize> Branch<'_, T, CAPACITY> {
    /// `None` if the child that `hash` leads to stays a branch. Nothing but memory depends on a merge, so a lost race ends it.
    fn merge_below(self, shift: u32, hash: u64, pinned: &Pinned) -> Option<()> {
        let slot = self.slot(hash, shift);
        let held = slot.load_to_write(pinned)?;
        let Some(child) = held.as_open() else { return Some(()) };
        child.merge_below(shift + BITS, hash, pinned)?;
        let occupied = child.slots.iter().map(|slot| slot.load(pinned)).filter(|it| it.address() != 0);
        // Counting the slots first spares a cache miss for each leaf.
        let most = Trie::<T, CAPACITY>::MOST_MERGED;
        let len_of = |it: Subtrie<'_, T, CAPACITY>| if it.is_wide() { most + 1 } else { it.len() };
        (occupied.clone().nth(most).is_none() && occupied.map(len_of).sum::<usize>() <= most).then_some(())?;
        let closed = slot.replace(held, held.to_owned(), pinned)?;
        let mut merged = closed.to_owned();
        merged.merge_if_small();
        slot.replace(closed, merged, pinned).map(drop)
    }
}
