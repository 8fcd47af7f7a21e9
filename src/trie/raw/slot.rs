//! Reading, sealing and replacing the child that a slot holds.

use super::{
    AtomicWord, Garbage, PENDING, Pinned, Slot, Subtrie, Trie, Word, pin, prefetch_address, swaps::Record,
};
use crate::primitives::AtomicPtr;
use std::{marker::PhantomData, ptr};

impl AtomicWord {
    /// Ends each transaction that it meets here, so the word is not pending.
    #[inline]
    fn load_settled(&self, _: &Pinned) -> Word {
        loop {
            let word = self.load();
            if word.tag() != PENDING {
                return word;
            }
            // SAFETY: The word was loaded under the pin (4).
            self.compare_and_set(word, unsafe { &*word.pointer::<Record>() }.settle());
        }
    }
}

impl<T, const CAPACITY: usize> Slot<T, CAPACITY> {
    #[inline]
    pub(in crate::trie) fn new(child: Trie<T, CAPACITY>, is_sealed: bool) -> Self {
        let word = child.into_word();
        Self(AtomicWord(AtomicPtr::new(if is_sealed { word.sealed() } else { word }.0)), PhantomData)
    }

    /// The child that this slot holds from now on.
    #[inline]
    pub(in crate::trie) fn seal(&self) -> Subtrie<'_, T, CAPACITY> {
        let word = self.0.load();
        let sealed = if word.is_sealed() { word } else { self.seal_from(word) };
        // SAFETY: The slot is sealed (2).
        unsafe { Subtrie::from_word(sealed.unsealed()) }
    }

    #[cold]
    fn seal_from(&self, mut word: Word) -> Word {
        while !word.is_sealed() {
            word = match word.tag() {
                PENDING => self.0.load_settled(&pin()),
                _ if self.0.compare_and_set(word, word.sealed()) => word.sealed(),
                _ => self.0.load(),
            };
        }
        word
    }

    /// The child at this instant. It writes nothing, and never waits for a transaction.
    #[inline]
    pub(in crate::trie) fn load<'g>(&'g self, _: &'g Pinned) -> Subtrie<'g, T, CAPACITY> {
        let word = self.0.load();
        // SAFETY: The word was loaded under the pin (2, 3 and 4).
        unsafe {
            let is_pending = word.tag() == PENDING;
            Subtrie::from_word(if is_pending {
                (*word.pointer::<Record>()).current()
            } else {
                word.unsealed()
            })
        }
    }

    /// The child that a write would replace, or `None` if the slot is sealed.
    #[inline]
    pub(in crate::trie) fn load_to_write<'g>(
        &'g self,
        pinned: &'g Pinned,
    ) -> Option<Subtrie<'g, T, CAPACITY>> {
        let word = self.0.load_settled(pinned);
        // SAFETY: The word was loaded under the pin (3).
        (!word.is_sealed()).then(|| unsafe { Subtrie::from_word(word) })
    }

    /// Stores `new` and returns it, if the slot is unsealed and still holds `old`.
    #[inline]
    pub(in crate::trie) fn replace<'g>(
        &'g self,
        old: Subtrie<'g, T, CAPACITY>,
        new: Trie<T, CAPACITY>,
        pinned: &'g Pinned,
    ) -> Option<Subtrie<'g, T, CAPACITY>>
    where
        T: Send + Sync + 'static,
    {
        self.0.compare_and_set(old.word(), new.borrow().word()).then(|| {
            // SAFETY: The swap has made this thread the owner of `old`, and the slot that of `new` (1 and 3).
            let (old, new) =
                unsafe { (Trie::<T, CAPACITY>::from_word(old.word()), Subtrie::from_word(new.into_word())) };
            pinned.retire(Garbage::of(old));
            new
        })
    }

    #[inline]
    pub(in crate::trie) fn edit(&mut self, edit: impl FnOnce(&mut Trie<T, CAPACITY>)) {
        self.0.0.with_mut(|word| {
            *word = Word(*word).unsealed().0;
            // SAFETY: A trie has the layout of a word. This one is not pending, as a transaction borrows its slots
            // until it has settled them.
            edit(unsafe { &mut *ptr::from_mut(word).cast() });
            *word = Word(*word).sealed().0;
        });
    }

    /// Fetches the child's reference count.
    #[inline]
    pub(in crate::trie) fn prefetch(&self) {
        if !cfg!(loom_model) {
            prefetch_address(self.0.load().pointer::<()>().addr());
        }
    }
}

impl<T, const CAPACITY: usize> Drop for Slot<T, CAPACITY> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The slot owns its word (1), which is not pending for the reason that `edit` gives.
        drop(unsafe { Trie::<T, CAPACITY>::from_word(self.0.0.with_mut(|word| Word(*word).unsealed())) });
    }
}
