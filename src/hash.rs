//! The default hasher, wrapped so that its algorithm can change without breaking anyone.

// Not `fast`: under one seed in a few hundred, it gives a leaf's integer keys the same few tags.
use foldhash::quality::{FoldHasher, RandomState};
use std::hash::{BuildHasher, Hasher};

/// A fast hasher with a random seed for each collection.
///
/// It resists collisions prepared in advance, but not an attacker who can time your lookups or see
/// your iteration order. For that, pass [`std::hash::RandomState`] to a `with_hasher` constructor.
#[derive(Clone, Default)]
pub struct DefaultHashBuilder(RandomState);

impl BuildHasher for DefaultHashBuilder {
    type Hasher = DefaultHasher;

    #[inline]
    fn build_hasher(&self) -> DefaultHasher {
        DefaultHasher(self.0.build_hasher())
    }
}

opaque_debug!(DefaultHashBuilder);

/// The hasher that [`DefaultHashBuilder`] builds.
#[derive(Clone)]
pub struct DefaultHasher(FoldHasher<'static>);

macro_rules! forward_writes {
    ($($method:ident($input:ty)),*) => {$(
        #[inline]
        fn $method(&mut self, input: $input) {
            self.0.$method(input);
        }
    )*};
}

impl Hasher for DefaultHasher {
    forward_writes!(
        write(&[u8]),
        write_u8(u8),
        write_u16(u16),
        write_u32(u32),
        write_u64(u64),
        write_usize(usize)
    );

    #[inline]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}

opaque_debug!(DefaultHasher);

#[cfg(test)]
mod tests {
    use super::*;
    use foldhash::SharedSeed;
    use std::collections::BTreeSet;

    /// A trie takes its path from a hash's low bits and its tags from the high ones.
    #[test]
    fn the_two_ends_of_a_hash_are_unrelated_even_under_unlucky_seeds() {
        static UNLUCKY: [(u64, SharedSeed); 2] =
            [(585, SharedSeed::from_u64(585)), (40_175, SharedSeed::from_u64(40_175))];
        for (seed, shared) in &UNLUCKY {
            let ends = |key: u32| {
                let mut hasher = DefaultHasher(FoldHasher::with_seed(*seed, shared));
                hasher.write_u32(key);
                hasher.finish().rotate_left(8) as u16
            };
            // A perfect hash would give about 2,930.
            let distinct = BTreeSet::from_iter((0..3000).map(ends)).len();
            assert!(distinct > 2800, "{distinct} under seed {seed}");
        }
    }
}
