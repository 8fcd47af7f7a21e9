//! A persistent hash trie whose leaves are small arrays.
//!
//! It knows nothing of keys: callers pass a hash and a test for the item they mean. Edits copy the
//! nodes that are shared and change the other branches in place. `batch.rs` makes many edits in one descent.

mod batch;
mod branch;
mod build;
mod distinct;
mod iter;
mod leaf;
mod prefetch;
mod unshared;

pub(crate) use batch::{Editor, Route, routes};
pub(crate) use distinct::{Distinct, distinct};
pub(crate) use iter::{IntoIter, Iter, public_iterator};
pub(crate) use prefetch::{prefetch, prefetch_counts, prefetch_key};

use branch::{BITS, Branch, NARROW, WIDE, child_index};
use derive_where::derive_where;
use leaf::{Draft, Leaf};
use triomphe::Arc;

const SMALL: usize = 16;

/// Leaves this deep never split: their items have equal hashes.
const PATH_BITS: u32 = u64::BITS;

/// `CAPACITY`, a multiple of 16, is the size at which a leaf splits. Larger leaves make a smaller and
/// shallower trie, and dearer writes.
#[derive_where(Clone)]
#[derive(Default)]
pub(crate) enum Trie<T, const CAPACITY: usize = SMALL> {
    #[default]
    Empty,
    Leaf(Leaf<T, CAPACITY>),
    /// A narrow branch whose children are leaves. Going straight to a wide one would leave one item in each.
    Twig(Arc<Branch<T, CAPACITY, NARROW>>),
    Branch(Arc<Branch<T, CAPACITY, WIDE>>),
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Leaf(leaf) => leaf.items().len(),
            Self::Twig(twig) => twig.len,
            Self::Branch(branch) => branch.len,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub(crate) fn find(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<&T> {
        let (mut node, mut shift) = (self, 0);
        loop {
            match node {
                Self::Empty => return None,
                Self::Leaf(leaf) => return leaf.position(hash, is_it).map(|at| &leaf.items()[at]),
                Self::Twig(twig) => node = twig.child(hash, shift),
                Self::Branch(branch) => node = branch.child(hash, shift),
            }
            shift += BITS;
        }
    }

    /// A trie of the same shape. `map` must keep each item's hash.
    pub(crate) fn map(&self, map: &impl Fn(&T) -> T) -> Self {
        match self {
            Self::Empty => Self::Empty,
            Self::Leaf(leaf) => {
                Self::drafted(|draft| leaf.tagged().for_each(|(tag, item)| draft.push(tag, map(item))))
            }
            Self::Twig(twig) => {
                Self::Twig(Arc::new(Branch::new(twig.children.each_ref().map(|child| child.map(map)))))
            }
            Self::Branch(branch) => {
                Self::Branch(Arc::new(Branch::new(branch.children.each_ref().map(|child| child.map(map)))))
            }
        }
    }

    #[inline]
    fn children(&self) -> &[Self] {
        match self {
            Self::Empty | Self::Leaf(_) => &[],
            Self::Twig(twig) => &twig.children,
            Self::Branch(branch) => &branch.children,
        }
    }

    fn is_full(&self) -> bool {
        self.len() >= CAPACITY
    }

    #[inline]
    fn drafted(fill: impl FnOnce(&mut Draft<T, CAPACITY>)) -> Self {
        let mut draft = Draft::new();
        fill(&mut draft);
        draft.finish().map_or(Self::Empty, Self::Leaf)
    }
}

impl<T: Clone, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// Adds an item that the caller knows to be absent.
    pub(crate) fn add(&mut self, hash: u64, item: T, rehash: &impl Fn(&T) -> u64) {
        self.add_at(0, hash, item, rehash);
    }

    fn add_at(&mut self, shift: u32, hash: u64, item: T, rehash: &impl Fn(&T) -> u64) {
        let descend = |item: T| move |child: &mut Self| child.add_at(shift + BITS, hash, item, rehash);
        match self {
            Self::Branch(branch) => Arc::make_mut(branch).edit_child(hash, shift, descend(item)),
            Self::Twig(twig) if !twig.child(hash, shift).is_full() => {
                Arc::make_mut(twig).edit_child(hash, shift, descend(item));
            }
            _ if self.is_full() && shift < PATH_BITS => {
                let mut items = self.hashed(rehash);
                items.push((hash, item));
                *self = Self::build(shift, items);
            }
            _ => {
                *self = Self::drafted(|draft| {
                    self.copy_into(draft);
                    draft.push(leaf::tag(hash), item);
                });
            }
        }
    }

    /// Replaces an item, or removes it for `None`. Copies the path even if the item is absent.
    pub(crate) fn replace(&mut self, hash: u64, is_it: impl Fn(&T) -> bool, replacement: Option<T>) {
        self.replace_at(0, hash, is_it, replacement);
    }

    fn replace_at(&mut self, shift: u32, hash: u64, is_it: impl Fn(&T) -> bool, replacement: Option<T>) {
        if let Self::Leaf(leaf) = self {
            let Some(at) = leaf.position(hash, is_it) else { return };
            *self = Self::drafted(|draft| {
                let others = leaf.tagged().enumerate().filter(|(index, _)| *index != at);
                others.for_each(|(_, (tag, item))| draft.push(tag, item.clone()));
                replacement.into_iter().for_each(|item| draft.push(leaf::tag(hash), item));
            });
            return;
        }
        let descend = |child: &mut Self| child.replace_at(shift + BITS, hash, is_it, replacement);
        match self {
            Self::Empty | Self::Leaf(_) => return,
            Self::Twig(twig) => Arc::make_mut(twig).edit_child(hash, shift, descend),
            Self::Branch(branch) => Arc::make_mut(branch).edit_child(hash, shift, descend),
        }
        self.merge_if_small();
    }

    /// At half the capacity, so that a size near the limit does not split and merge in turn.
    fn merge_if_small(&mut self) {
        if self.len() <= CAPACITY / 2 {
            *self = Self::drafted(|draft| self.copy_into(draft));
        }
    }

    fn copy_into(&self, draft: &mut Draft<T, CAPACITY>) {
        match self {
            Self::Leaf(leaf) => leaf.tagged().for_each(|(tag, item)| draft.push(tag, item.clone())),
            _ => self.children().iter().for_each(|child| child.copy_into(draft)),
        }
    }
}
