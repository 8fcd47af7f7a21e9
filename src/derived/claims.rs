//! Which source rows give each key, and which of them wins.

use crate::plain::{Map, Set, Trim};
use derive_where::derive_where;
use hashbrown::hash_map::Entry;
use std::{collections::BTreeMap, hash::Hash, mem, sync::Arc};

/// A source row, and a position in its result. The least wins, so the order of events does not matter.
pub(super) type Rank<S> = (S, usize);

/// `None` reserves the key for a source row that has an error and no value.
pub(super) type Claim<V> = Option<Arc<V>>;

pub(super) struct Claimants<S, V> {
    pub(super) winner: (Rank<S>, Claim<V>),
    /// Nearly always empty, but all source rows may claim one key.
    pub(super) losers: BTreeMap<Rank<S>, Claim<V>>,
}

#[derive_where(Default)]
pub(super) struct Claims<S, K, V> {
    by_key: Map<K, Claimants<S, V>>,
    /// The keys whose outcome may differ from what was last published.
    pub(super) touched: Set<K>,
}

impl<S: Ord, K: Hash + Eq + Clone, V> Claims<S, K, V> {
    pub(super) fn of(&mut self, key: &K) -> Option<&mut Claimants<S, V>> {
        self.by_key.get_mut(key)
    }

    pub(super) fn touch_all(&mut self) {
        self.touched.extend(self.by_key.keys().cloned());
    }

    pub(super) fn add(&mut self, key: K, rank: Rank<S>, claim: Claim<V>) {
        self.touched.insert(key.clone());
        match self.by_key.entry(key) {
            Entry::Vacant(new) => {
                _ = new.insert(Claimants { winner: (rank, claim), losers: BTreeMap::new() })
            }
            Entry::Occupied(mut known) => {
                let (Claimants { winner, losers }, mut loser) = (known.get_mut(), (rank, claim));
                if loser.0 < winner.0 {
                    mem::swap(&mut loser, winner);
                }
                losers.insert(loser.0, loser.1);
            }
        }
    }

    pub(super) fn withdraw(&mut self, key: K, rank: &Rank<S>) {
        let Some(Claimants { winner, losers }) = self.by_key.get_mut(&key) else { return };
        if winner.0 != *rank {
            losers.remove(rank);
        } else if let Some(next) = losers.pop_first() {
            *winner = next;
        } else {
            self.by_key.remove(&key);
            self.by_key.trim();
        }
        self.touched.insert(key);
    }
}
