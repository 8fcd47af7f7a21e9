//! Depth-first iteration over a trie, borrowed and owned.

use super::{SMALL, Slot, Subtrie, Trie};
use std::slice;

pub(crate) struct Iter<'a, T, const CAPACITY: usize = SMALL> {
    leaf: slice::Iter<'a, T>,
    /// Stays unallocated for a trie of one leaf.
    branches: Vec<slice::Iter<'a, Slot<T, CAPACITY>>>,
    /// It is counted only if somebody asks what is left.
    whole: Subtrie<'a, T, CAPACITY>,
    in_entered_leaves: usize,
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    #[inline]
    pub(crate) fn iter(&self) -> Iter<'_, T, CAPACITY> {
        self.borrow().iter()
    }
}

impl<'a, T, const CAPACITY: usize> Subtrie<'a, T, CAPACITY> {
    #[inline]
    pub(super) fn iter(self) -> Iter<'a, T, CAPACITY> {
        let branches = if self.slots().is_empty() { Vec::new() } else { vec![self.slots().iter()] };
        Iter { leaf: self.items().iter(), branches, whole: self, in_entered_leaves: self.items().len() }
    }

    fn fold<B>(self, start: B, step: &mut impl FnMut(B, &'a T) -> B) -> B {
        self.slots().iter().for_each(Slot::prefetch);
        let so_far = self.items().iter().fold(start, &mut *step);
        self.children().fold(so_far, |so_far, child| child.fold(so_far, step))
    }
}

impl<'a, T, const CAPACITY: usize> Iter<'a, T, CAPACITY> {
    fn enter_next_leaf(&mut self) -> Option<&'a T> {
        loop {
            match self.branches.last_mut()?.next().map(Slot::seal).map(|child| (child.items(), child.slots()))
            {
                None => drop(self.branches.pop()),
                Some(([], [])) => {}
                Some(([], slots)) => {
                    slots.iter().for_each(Slot::prefetch);
                    self.branches.push(slots.iter());
                }
                Some((items, _)) => {
                    self.leaf = items.iter();
                    self.in_entered_leaves += items.len();
                    return self.leaf.next();
                }
            }
        }
    }
}

impl<'a, T, const CAPACITY: usize> Iterator for Iter<'a, T, CAPACITY> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        self.leaf.next().or_else(|| self.enter_next_leaf())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.whole.len() - self.in_entered_leaves + self.leaf.len();
        (left, Some(left))
    }

    #[inline]
    fn fold<B, F: FnMut(B, &'a T) -> B>(self, start: B, mut step: F) -> B {
        let so_far = self.leaf.fold(start, &mut step);
        let later = self.branches.into_iter().rev().flatten();
        later.fold(so_far, |so_far, slot| slot.seal().fold(so_far, &mut step))
    }
}

impl<T, const CAPACITY: usize> ExactSizeIterator for Iter<'_, T, CAPACITY> {}

/// Owns the nodes that it has yet to leave, and yields clones.
pub(crate) struct IntoIter<T, const CAPACITY: usize = SMALL> {
    /// The node that it is in, with the position of the next item or child.
    current: (Trie<T, CAPACITY>, usize),
    above: Vec<(Trie<T, CAPACITY>, usize)>,
    left: usize,
}

impl<T, const CAPACITY: usize> IntoIter<T, CAPACITY> {
    pub(crate) fn new(trie: Trie<T, CAPACITY>) -> Self {
        Self { left: trie.len(), current: (trie, 0), above: Vec::new() }
    }
}

impl<T: Clone, const CAPACITY: usize> Iterator for IntoIter<T, CAPACITY> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        loop {
            let (node, at) = (self.current.0.borrow(), self.current.1);
            self.current.1 += 1;
            if let Some(item) = node.items().get(at) {
                self.left -= 1;
                return Some(item.clone());
            }
            match node.slots().get(at).map(|slot| slot.seal().to_owned()) {
                Some(child) => self.above.push(std::mem::replace(&mut self.current, (child, 0))),
                None => self.current = self.above.pop()?,
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

/// Defines a public iterator that maps one of the two above, and makes it the `IntoIterator` of a snapshot.
macro_rules! public_iterator {
    (
        $(#[$doc:meta])* $name:ident[$($generics:tt)*]($inner:ty) -> $item:ty, [$($bounds:tt)*], $map:expr;
        for<$more:ident> |$snapshot:ident: $source:ty| $begin:expr
    ) => {
        $(#[$doc])*
        #[must_use = "iterators are lazy"]
        pub struct $name<$($generics)*>($inner);

        impl<$($generics)*> Iterator for $name<$($generics)*> where $($bounds)* {
            type Item = $item;

            #[inline]
            fn next(&mut self) -> Option<$item> {
                self.0.next().map($map)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.0.size_hint()
            }

            #[inline]
            fn fold<B, F: FnMut(B, $item) -> B>(self, start: B, step: F) -> B {
                self.0.map($map).fold(start, step)
            }
        }

        impl<$($generics)*> ExactSizeIterator for $name<$($generics)*> where $($bounds)* {}

        impl<$($generics)*> std::iter::FusedIterator for $name<$($generics)*> where $($bounds)* {}

        impl<$($generics)*, $more> IntoIterator for $source where $($bounds)* {
            type Item = $item;
            type IntoIter = $name<$($generics)*>;

            fn into_iter(self) -> Self::IntoIter {
                let $snapshot = self;
                $begin
            }
        }

        opaque_debug!($name<$($generics)*>);
    };
}
pub(crate) use public_iterator;
