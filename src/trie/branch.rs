//! A trie's inner node.

use super::Trie;

/// The bits of a hash that each level uses up.
pub(super) const BITS: u32 = 4;
pub(super) const WIDE: usize = 1 << BITS;
pub(super) const NARROW: usize = 4;

pub(crate) struct Branch<T, const CAPACITY: usize, const WIDTH: usize> {
    pub(super) len: usize,
    pub(super) children: [Trie<T, CAPACITY>; WIDTH],
}

/// `width` is a power of two.
#[inline]
pub(super) fn child_index(hash: u64, shift: u32, width: usize) -> usize {
    (hash >> shift) as usize & (width - 1)
}

impl<T, const CAPACITY: usize, const WIDTH: usize> Branch<T, CAPACITY, WIDTH> {
    pub(super) fn new(children: [Trie<T, CAPACITY>; WIDTH]) -> Self {
        Self { len: children.iter().map(Trie::len).sum(), children }
    }

    #[inline]
    pub(super) fn child(&self, hash: u64, shift: u32) -> &Trie<T, CAPACITY> {
        &self.children[child_index(hash, shift, WIDTH)]
    }

    #[inline]
    pub(super) fn edit_child(&mut self, hash: u64, shift: u32, edit: impl FnOnce(&mut Trie<T, CAPACITY>)) {
        let child = &mut self.children[child_index(hash, shift, WIDTH)];
        let others = self.len - child.len();
        edit(child);
        self.len = others + child.len();
    }
}

impl<T, const CAPACITY: usize, const WIDTH: usize> Clone for Branch<T, CAPACITY, WIDTH> {
    fn clone(&self) -> Self {
        self.children.iter().for_each(Trie::prefetch);
        Self { len: self.len, children: self.children.clone() }
    }
}

impl<T, const CAPACITY: usize, const WIDTH: usize> Drop for Branch<T, CAPACITY, WIDTH> {
    fn drop(&mut self) {
        self.children.iter().for_each(Trie::prefetch);
    }
}
