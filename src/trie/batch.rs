//! Many edits in one descent.
//!
//! The edits are sorted by their route through the trie, so those of one subtree lie together. Each node on the
//! way is then copied at most once, and an empty subtree is built from its leaves up.

use super::{BITS, Branch, NARROW, PATH_BITS, Trie, leaf, prefetch::MOST_PATHS};
use smallvec::SmallVec;
use triomphe::Arc;

/// A hash with its bits reversed, as a trie uses the low ones first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route(u64);

impl Route {
    #[inline]
    pub(crate) fn of(hash: u64) -> Self {
        Self(hash.reverse_bits())
    }

    #[inline]
    fn hash(self) -> u64 {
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

/// The routes of `hashes` with their positions, sorted. Edits of one item stay in their order.
pub(crate) fn routes(hashes: impl Iterator<Item = u64>) -> Vec<(Route, usize)> {
    let mut routes = Vec::from_iter(hashes.map(Route::of).zip(0..));
    routes.sort_unstable();
    routes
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

impl<T: Clone, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// Makes `edits`, which must be sorted by route. If the editor panics, the trie may have lost items.
    pub(crate) fn edit_all<E>(
        &mut self,
        edits: &[(Route, E)],
        mut editor: Editor<
            impl Fn(&T) -> u64,
            impl Fn(&T),
            impl Fn(&E, &T) -> bool,
            impl FnMut(&E, Option<T>) -> Option<T>,
        >,
    ) {
        let mut loose: SmallVec<[Loose<T>; CAPACITY]> = SmallVec::new();
        let Editor { rehash, prefetch, is_for, apply } = &mut editor;
        let mut edit_leaf = |leaf: &mut Self, shift: u32, edits: &[(Route, E)]| {
            // The old leaf goes before the edits, so that they find unshared what only it held.
            if let Self::Leaf(old) = std::mem::replace(leaf, Self::Empty) {
                loose.extend(old.tagged().map(|(tag, item)| Loose { tag, hash: None, item: item.clone() }));
            }
            for (route, edit) in edits {
                let (hash, tag) = (route.hash(), leaf::tag(route.hash()));
                let at = loose.iter().position(|held| held.tag == tag && is_for(edit, &held.item));
                let kept = apply(edit, at.map(|at| loose.swap_remove(at).item));
                loose.extend(kept.map(|item| Loose { tag, hash: Some(hash), item }));
            }
            *leaf = if loose.len() <= CAPACITY {
                Self::drafted(|draft| loose.drain(..).for_each(|held| draft.push(held.tag, held.item)))
            } else {
                let hashed = |Loose { hash, item, .. }| (hash.unwrap_or_else(|| rehash(&item)), item);
                Self::build(shift, loose.drain(..).map(hashed).collect())
            };
        };
        if !edits.is_empty() {
            self.edit_at(0, edits, rehash, Some(prefetch), &mut edit_leaf);
        }
    }

    fn edit_at<E>(
        &mut self,
        shift: u32,
        edits: &[(Route, E)],
        rehash: &impl Fn(&T) -> u64,
        mut prefetch: Option<&impl Fn(&T)>,
        edit_leaf: &mut impl FnMut(&mut Self, u32, &[(Route, E)]),
    ) {
        if let Some(prefetch) = prefetch.take_if(|_| edits.len() <= MOST_PATHS && !self.is_empty()) {
            self.prefetch_paths(shift, edits.iter().map(|(route, _)| route.hash()), prefetch);
        }
        let outgrows_a_twig = edits.len() > NARROW * CAPACITY && edits[0].0 != edits[edits.len() - 1].0;
        if outgrows_a_twig && !matches!(self, Self::Branch(_)) {
            *self = Self::widened(shift, self.hashed(rehash));
        }
        let below = shift + BITS;
        match self {
            Self::Empty | Self::Leaf(_) => return edit_leaf(self, shift, edits),
            Self::Branch(branch) => {
                Arc::make_mut(branch).edit_children(shift, edits, |child, edits| {
                    child.edit_at(below, edits, rehash, prefetch, edit_leaf);
                });
            }
            Self::Twig(twig) => {
                // A child that overflows stays one leaf for now, so that its items are spread only once.
                let twig = Arc::make_mut(twig);
                twig.edit_children(shift, edits, |child, edits| edit_leaf(child, PATH_BITS, edits));
                if twig.children.iter().any(|child| child.len() > CAPACITY) {
                    *self = Self::build(shift, self.hashed(rehash));
                }
            }
        }
        self.merge_if_small();
    }
}

impl<T, const CAPACITY: usize, const WIDTH: usize> Branch<T, CAPACITY, WIDTH> {
    #[inline]
    fn edit_children<E>(
        &mut self,
        shift: u32,
        edits: &[(Route, E)],
        mut edit: impl FnMut(&mut Trie<T, CAPACITY>, &[(Route, E)]),
    ) {
        for edits in edits.chunk_by(|a, b| a.0.turn(shift, WIDTH) == b.0.turn(shift, WIDTH)) {
            self.edit_child(edits[0].0.hash(), shift, |child| edit(child, edits));
        }
    }
}
