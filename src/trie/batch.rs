//! Many edits in one descent.
//!
//! The edits are sorted by their route through the trie, so those of one subtree lie together. Each node on the
//! way is then copied at most once, and an empty subtree is built from its leaves up.

use super::{BITS, NARROW, Node, PATH_BITS, Trie, WIDE, leaf, prefetch::MOST_PATHS};
use smallvec::SmallVec;

/// A hash with its bits reversed, as a trie uses the low ones first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route(u64);

impl Route {
    #[inline]
    pub(crate) fn of(hash: u64) -> Self {
        Self(hash.reverse_bits())
    }

    #[inline]
    pub(super) fn hash(self) -> u64 {
        self.0.reverse_bits()
    }

    /// Which of `1 << bits` equal runs of routes it falls into.
    pub(crate) fn run(self, bits: u32) -> usize {
        self.0.checked_shr(u64::BITS - bits).unwrap_or(0) as usize
    }

    #[inline]
    fn turn(self, shift: u32, width: usize) -> u64 {
        self.0 << shift >> (u64::BITS - width.ilog2())
    }
}

/// Sorted edits. Those of one small write need no allocation.
pub(crate) type Routes<E> = SmallVec<[(Route, E); 4]>;

/// The routes of `hashes` with their positions, sorted. Edits of one item stay in their order.
#[inline]
pub(crate) fn routes(hashes: impl Iterator<Item = u64>) -> Routes<usize> {
    let mut routes = Routes::from_iter(hashes.map(Route::of).zip(0..));
    routes.sort_unstable();
    routes
}

/// The edits of each child of a branch, with a hash that leads to it.
#[inline]
pub(super) fn by_child<E>(
    edits: &[(Route, E)],
    shift: u32,
    width: usize,
) -> impl Iterator<Item = (u64, &[(Route, E)])> {
    edits
        .chunk_by(move |a, b| a.0.turn(shift, width) == b.0.turn(shift, width))
        .map(|edits| (edits[0].0.hash(), edits))
}

/// What a batch's edits `E` mean for items `T`.
pub(crate) struct Editor<Rehash, Prefetch, IsFor, Apply> {
    /// The hash of an item.
    pub(crate) rehash: Rehash,
    /// Fetches what cloning an item will touch.
    pub(crate) prefetch: Prefetch,
    /// Whether an edit is for an item.
    pub(crate) is_for: IsFor,
    /// Takes an edit and its item, if there is one, and gives the item to keep.
    pub(crate) apply: Apply,
}

/// An item that is out of its leaf. A hash is worked out only if the leaf must split.
struct Loose<T> {
    tag: u8,
    hash: Option<u64>,
    item: T,
}

/// A trie that can be edited: one that the caller owns, or an open one in a transaction.
pub(crate) trait Edit<T> {
    /// Makes `edits`, which must be sorted by route. If the editor panics, an owned trie may have lost items.
    fn edit_all<E>(
        &mut self,
        edits: &[(Route, E)],
        editor: Editor<
            impl Fn(&T) -> u64,
            impl Fn(&T),
            impl Fn(&E, &T) -> bool,
            impl FnMut(&E, Option<T>) -> Option<T>,
        >,
    );
}

impl<T: Clone, const CAPACITY: usize> Edit<T> for Trie<T, CAPACITY> {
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
        if !edits.is_empty() {
            self.edit_at(0, edits, true, &mut editor);
        }
    }
}

impl<T: Clone, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// `is_cold` says that nobody has fetched the paths yet.
    pub(super) fn edit_at<E>(
        &mut self,
        shift: u32,
        edits: &[(Route, E)],
        mut is_cold: bool,
        editor: &mut Editor<
            impl Fn(&T) -> u64,
            impl Fn(&T),
            impl Fn(&E, &T) -> bool,
            impl FnMut(&E, Option<T>) -> Option<T>,
        >,
    ) {
        if is_cold && edits.len() <= MOST_PATHS {
            is_cold = false;
            match edits {
                [(route, _)] if !self.borrow().is_wide() => {
                    self.borrow().prefetch_path(shift, route.hash(), &editor.prefetch);
                }
                _ => {
                    self.borrow().prefetch_paths(shift, edits.iter().map(|it| it.0.hash()), &editor.prefetch)
                }
            }
        }
        let outgrows_a_twig = edits.len() > NARROW * CAPACITY && edits[0].0 != edits[edits.len() - 1].0;
        if outgrows_a_twig && !self.borrow().is_wide() {
            *self = Self::widened(shift, self.hashed(&editor.rehash));
        }
        match self.node() {
            Node::Empty | Node::Leaf(_) => return self.edit_leaf(shift, edits, editor),
            Node::Branch(_) if self.borrow().is_wide() => {
                self.edit_children(shift, by_child(edits, shift, WIDE), |child, edits| {
                    child.edit_at(shift + BITS, edits, is_cold, editor);
                });
            }
            Node::Branch(_) => {
                // A child that overflows stays one leaf for now, so that its items are spread only once.
                let mut has_overflowed = false;
                self.edit_children(shift, by_child(edits, shift, NARROW), |child, edits| {
                    child.edit_leaf(PATH_BITS, edits, editor);
                    has_overflowed |= child.len() > CAPACITY;
                });
                if has_overflowed {
                    *self = Self::build(shift, self.hashed(&editor.rehash));
                }
            }
        }
        self.merge_if_small();
    }

    fn edit_leaf<E>(
        &mut self,
        shift: u32,
        edits: &[(Route, E)],
        Editor { rehash, is_for, apply, .. }: &mut Editor<
            impl Fn(&T) -> u64,
            impl Fn(&T),
            impl Fn(&E, &T) -> bool,
            impl FnMut(&E, Option<T>) -> Option<T>,
        >,
    ) {
        let mut loose: SmallVec<[Loose<T>; CAPACITY]> = SmallVec::new();
        // The old leaf goes before the edits, so that they find unshared what only it held.
        if let Node::Leaf(old) = std::mem::take(self).node() {
            old.tagged().for_each(|(tag, item)| loose.push(Loose { tag, hash: None, item: item.clone() }));
        }
        for (route, edit) in edits {
            let (hash, tag) = (route.hash(), leaf::tag(route.hash()));
            let at = loose.iter().position(|held| held.tag == tag && is_for(edit, &held.item));
            if let Some(item) = apply(edit, at.map(|at| loose.swap_remove(at).item)) {
                loose.push(Loose { tag, hash: Some(hash), item });
            }
        }
        if loose.len() > CAPACITY {
            let hashed = |Loose { hash, item, .. }| (hash.unwrap_or_else(|| rehash(&item)), item);
            *self = Self::build(shift, loose.drain(..).map(hashed).collect());
        } else if !loose.is_empty() {
            let tags = std::array::from_fn(|at| loose.get(at).map_or(0, |held| held.tag));
            *self = Self::leaf(tags, loose.drain(..).map(|held| held.item));
        }
    }
}
