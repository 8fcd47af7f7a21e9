//! What a write in place has replaced, and the pins that keep it alive.

use super::{Trie, Word};
use crate::primitives::{self, Reclaimer};

static RECLAIMER: Reclaimer<Garbage> = Reclaimer::new();

/// While it lives, nothing that is retired from now on is dropped.
pub(crate) type Pinned = primitives::Pinned<Garbage>;

#[inline]
pub(crate) fn pin() -> Pinned {
    RECLAIMER.pin()
}

/// An owner that has forgotten the type of what it owns, and can only drop it.
pub(crate) struct Garbage {
    pub(super) word: Word,
    free: unsafe fn(Word),
}

impl Garbage {
    /// # Safety
    /// It must be sound to call `free(word)` once, on any thread, whenever the result is dropped.
    #[inline]
    pub(super) unsafe fn new(word: Word, free: unsafe fn(Word)) -> Self {
        Self { word, free }
    }

    #[inline]
    pub(super) fn of<T: Send + Sync + 'static, const CAPACITY: usize>(trie: Trie<T, CAPACITY>) -> Self {
        // SAFETY: The word comes from such a trie, and its items may be dropped anywhere (6).
        unsafe { Self::new(trie.into_word(), |word| drop(Trie::<T, CAPACITY>::from_word(word))) }
    }
}

impl Drop for Garbage {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `new` requires it.
        unsafe { (self.free)(self.word) }
    }
}
