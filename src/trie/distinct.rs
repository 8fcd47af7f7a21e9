//! Prepares a caller's items for comparison with a trie, or for building one.

use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash};

/// Distinct items with their hashes, sorted by hash.
pub(crate) type Distinct<T> = SmallVec<[(u64, T); 8]>;

pub(crate) fn distinct<T: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    hasher: &impl BuildHasher,
) -> Distinct<T> {
    let mut items: Distinct<T> = items.into_iter().map(|item| (hasher.hash_one(&item), item)).collect();
    items.sort_unstable_by_key(|(hash, _)| *hash);
    let mut kept = 0;
    for at in 0..items.len() {
        let (hash, item) = &items[at];
        let mut same_hash = items[..kept].iter().rev().take_while(|(earlier, _)| earlier == hash);
        if !same_hash.any(|(_, earlier)| earlier == item) {
            items.swap(kept, at);
            kept += 1;
        }
    }
    items.truncate(kept);
    items
}
