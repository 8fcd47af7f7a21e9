//! Depth-first iteration over a trie, borrowed and owned.

use super::{Leaf, SMALL, Trie};
use std::slice;

pub(crate) struct Iter<'a, T, const CAPACITY: usize = SMALL> {
    leaf: slice::Iter<'a, T>,
    /// Stays unallocated for a trie of one leaf.
    branches: Vec<slice::Iter<'a, Trie<T, CAPACITY>>>,
    in_later_leaves: usize,
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    #[inline]
    pub(crate) fn iter(&self) -> Iter<'_, T, CAPACITY> {
        let (leaf, branches): (&[T], _) = match self {
            Self::Empty => (&[], Vec::new()),
            Self::Leaf(leaf) => (leaf.items(), Vec::new()),
            _ => (&[], vec![self.children().iter()]),
        };
        Iter { leaf: leaf.iter(), branches, in_later_leaves: self.len() - leaf.len() }
    }

    fn fold<'a, B>(&'a self, start: B, step: &mut impl FnMut(B, &'a T) -> B) -> B {
        match self {
            Self::Leaf(leaf) => leaf.items().iter().fold(start, step),
            _ => self.children().iter().fold(start, |so_far, child| child.fold(so_far, step)),
        }
    }
}

impl<'a, T, const CAPACITY: usize> Iter<'a, T, CAPACITY> {
    fn enter_next_leaf(&mut self) -> Option<&'a T> {
        loop {
            match self.branches.last_mut()?.next() {
                None => drop(self.branches.pop()),
                Some(Trie::Empty) => {}
                Some(Trie::Leaf(leaf)) => {
                    self.leaf = leaf.items().iter();
                    self.in_later_leaves -= self.leaf.len();
                    return self.leaf.next();
                }
                Some(branch) => self.branches.push(branch.children().iter()),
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
        let left = self.leaf.len() + self.in_later_leaves;
        (left, Some(left))
    }

    #[inline]
    fn fold<B, F: FnMut(B, &'a T) -> B>(self, start: B, mut step: F) -> B {
        let so_far = self.leaf.fold(start, &mut step);
        self.branches.into_iter().rev().flatten().fold(so_far, |so_far, node| node.fold(so_far, &mut step))
    }
}

impl<T, const CAPACITY: usize> ExactSizeIterator for Iter<'_, T, CAPACITY> {}

/// Owns the nodes that it has yet to leave, and yields clones.
pub(crate) struct IntoIter<T> {
    leaf: Option<(Leaf<T, SMALL>, usize)>,
    branches: Vec<(Trie<T>, usize)>,
    left: usize,
}

impl<T> IntoIter<T> {
    pub(crate) fn new(trie: Trie<T>) -> Self {
        let mut iter = Self { leaf: None, branches: Vec::new(), left: trie.len() };
        iter.enter(trie);
        iter
    }

    fn enter(&mut self, node: Trie<T>) {
        match node {
            Trie::Empty => {}
            Trie::Leaf(leaf) => self.leaf = Some((leaf, 0)),
            branch => self.branches.push((branch, 0)),
        }
    }
}

impl<T: Clone> Iterator for IntoIter<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        loop {
            if let Some((leaf, at)) = &mut self.leaf
                && let Some(item) = leaf.items().get(*at)
            {
                *at += 1;
                self.left -= 1;
                return Some(item.clone());
            }
            let (branch, at) = self.branches.last_mut()?;
            let child = branch.children().get(*at).cloned();
            *at += 1;
            match child {
                Some(child) => self.enter(child),
                None => drop(self.branches.pop()),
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
