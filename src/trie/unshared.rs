//! The part of one trie that another does not share, which is all that a diff has to look at.

use super::{Subtrie, Trie};

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// Every item of `self` that `other` may lack or hold in another form.
    pub(crate) fn unshared_with(&self, other: &Self) -> impl Iterator<Item = &T> + use<'_, T, CAPACITY> {
        let mut subtries = Vec::new();
        self.borrow().collect_unshared(other.borrow(), &mut subtries);
        subtries.into_iter().flat_map(Subtrie::iter)
    }
}

impl<T, const CAPACITY: usize> Subtrie<'_, T, CAPACITY> {
    fn collect_unshared(self, other: Subtrie<'_, T, CAPACITY>, subtries: &mut Vec<Self>) {
        if [0, other.address()].contains(&self.address()) {
            return;
        }
        if self.slots().is_empty() || self.slots().len() != other.slots().len() {
            return subtries.push(self);
        }
        self.children()
            .zip(other.children())
            .for_each(|(ours, theirs)| ours.collect_unshared(theirs, subtries));
    }
}
