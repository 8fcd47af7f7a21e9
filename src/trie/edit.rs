//! Edits of one item.

use super::{BITS, Draft, Node, PATH_BITS, Subtrie, Trie, leaf};

/// A trie that nobody else can change, or the part of one that lies below `shift` bits of a hash.
pub(crate) struct Part<'a, T, const CAPACITY: usize = { super::SMALL }> {
    pub(super) trie: &'a mut Trie<T, CAPACITY>,
    pub(super) shift: u32,
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    #[inline]
    pub(crate) fn whole(&mut self) -> Part<'_, T, CAPACITY> {
        Part { trie: self, shift: 0 }
    }
}

impl<T: Clone, const CAPACITY: usize> Part<'_, T, CAPACITY> {
    /// Also fetches what an edit of that item will touch.
    #[inline]
    pub(crate) fn find(
        &self,
        hash: u64,
        is_it: impl Fn(&T) -> bool,
        prefetch_item: impl Fn(&T),
    ) -> Option<&T> {
        self.trie.borrow().prefetch_path(self.shift, hash, prefetch_item);
        self.trie.borrow().find(self.shift, hash, is_it)
    }

    /// Adds an item that the caller knows to be absent.
    #[inline]
    pub(crate) fn add(self, hash: u64, item: T, rehash: &impl Fn(&T) -> u64) {
        let Self { trie, shift } = self;
        let is_full = |node: Subtrie<'_, T, CAPACITY>| node.len() >= CAPACITY;
        match trie.node() {
            Node::Branch(twig) if trie.borrow().is_wide() || !is_full(twig.slot(hash, shift).seal()) => {
                trie.edit_children(shift, [(hash, item)], |trie, item| {
                    Part { trie, shift: shift + BITS }.add(hash, item, rehash);
                });
            }
            _ if is_full(trie.borrow()) && shift < PATH_BITS => {
                let mut items = trie.hashed(rehash);
                items.push((hash, item));
                *trie = Trie::build(shift, items);
            }
            _ => {
                *trie = Trie::drafted(|draft| {
                    trie.borrow().copy_into(draft);
                    draft.push(leaf::tag(hash), item);
                });
            }
        }
    }

    /// Replaces an item, or removes it for `None`. Copies the path even if the item is absent.
    #[inline]
    pub(crate) fn replace(self, hash: u64, is_it: impl Fn(&T) -> bool, replacement: Option<T>) {
        let Self { trie, shift } = self;
        match trie.node() {
            Node::Empty => {}
            Node::Leaf(leaf) => {
                let Some(at) = leaf.position(hash, is_it) else { return };
                *trie = Trie::drafted(|draft| {
                    let others = leaf.tagged().enumerate().filter(|(index, _)| *index != at);
                    others.for_each(|(_, (tag, item))| draft.push(tag, item.clone()));
                    replacement.into_iter().for_each(|item| draft.push(leaf::tag(hash), item));
                });
            }
            Node::Branch(_) => {
                trie.edit_children(shift, [(hash, (is_it, replacement))], |trie, (is_it, replacement)| {
                    Part { trie, shift: shift + BITS }.replace(hash, is_it, replacement);
                });
                trie.merge_if_small();
            }
        }
    }
}

impl<T: Clone, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// Half the capacity, so that a size near the limit does not split and merge in turn.
    pub(super) const MOST_MERGED: usize = CAPACITY / 2;

    pub(super) fn merge_if_small(&mut self) {
        if self.borrow().len_up_to(Self::MOST_MERGED).is_some() {
            *self = Self::drafted(|draft| self.borrow().copy_into(draft));
        }
    }
}

impl<T: Clone, const CAPACITY: usize> Subtrie<'_, T, CAPACITY> {
    fn copy_into(self, draft: &mut Draft<T, CAPACITY>) {
        match self.node() {
            Node::Leaf(leaf) => leaf.tagged().for_each(|(tag, item)| draft.push(tag, item.clone())),
            _ => self.children().for_each(|child| child.copy_into(draft)),
        }
    }
}
