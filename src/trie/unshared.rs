//! The part of one trie that another does not share, which is all that a diff has to look at.

use super::Trie;
use std::ptr;

impl<T> Trie<T> {
    /// Every item of `self` that `other` may lack or hold in another form.
    pub(crate) fn unshared_with(&self, other: &Self) -> impl Iterator<Item = &T> + use<'_, T> {
        let mut subtrees = Vec::new();
        self.collect_unshared(other, &mut subtrees);
        subtrees.into_iter().flat_map(Self::iter)
    }

    fn collect_unshared<'a>(&'a self, other: &Self, subtrees: &mut Vec<&'a Self>) {
        match (self, other) {
            (Self::Empty, _) => {}
            (Self::Leaf(ours), Self::Leaf(theirs)) if ours.is_same(theirs) => {}
            (Self::Twig(_), Self::Twig(_)) | (Self::Branch(_), Self::Branch(_)) => {
                if !ptr::eq(self.children(), other.children()) {
                    for (ours, theirs) in self.children().iter().zip(other.children()) {
                        ours.collect_unshared(theirs, subtrees);
                    }
                }
            }
            _ => subtrees.push(self),
        }
    }
}
