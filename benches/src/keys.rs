//! Keys that look like real ones, the same for every contender.

use kube_lockfree::Equivalent;
use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

/// The namespace of object `number`.
pub fn namespace(number: usize) -> String {
    format!("tenant-{:04}", number % 1680)
}

/// The name of object `number`.
pub fn name(number: usize) -> String {
    format!("checkout-service-{number:06}")
}

/// The UID of object `number`.
pub fn uid(number: usize) -> String {
    format!("6f1c2d9e-41b7-4c3a-9d52-{number:012x}")
}

/// A key that is cheap to clone, which suits a baseline that copies on read best.
pub type Key = Arc<str>;

/// Lends `KIND/NAMESPACE/NAME` of object `number`. `format!` would cost more than the operations measured.
#[inline]
pub fn with_key<R>(kind: &[u8; 3], number: usize, use_it: impl FnOnce(&str) -> R) -> R {
    let mut key = *b"___/tenant-0000/checkout-service-000000";
    key[..3].copy_from_slice(kind);
    for (digits, mut rest) in [(11..15, number % 1680), (33..39, number)] {
        for digit in key[digits].iter_mut().rev() {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
    }
    use_it(str::from_utf8(&key).unwrap())
}

/// The numbers below `count` in a fixed random order, so that no prefetcher follows the lookups.
pub fn shuffled(count: usize) -> Vec<usize> {
    let mut numbers = Vec::from_iter(0..count);
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    numbers
}

/// A borrowed kind, namespace and name, hashed as our version map hashes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts<'a>(pub [&'a [u8]; 3]);

impl Hash for Parts<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.0.iter().fold(0, |lengths, part| lengths << 8 ^ part.len()));
        self.0.iter().for_each(|part| state.write(part));
    }
}

/// Owned [`Parts`], in one allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined(Box<[u8]>, [u32; 2]);

impl Joined {
    #[inline]
    fn parts(&self) -> Parts<'_> {
        let (kind, rest) = self.0.split_at(self.1[0] as usize);
        let (namespace, name) = rest.split_at(self.1[1] as usize);
        Parts([kind, namespace, name])
    }
}

impl From<Parts<'_>> for Joined {
    fn from(Parts(parts): Parts<'_>) -> Self {
        Self(parts.concat().into(), [parts[0].len() as u32, parts[1].len() as u32])
    }
}

impl Hash for Joined {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

impl Equivalent<Joined> for Parts<'_> {
    #[inline]
    fn equivalent(&self, key: &Joined) -> bool {
        *self == key.parts()
    }
}

impl scc::Equivalent<Joined> for Parts<'_> {
    #[inline]
    fn equivalent(&self, key: &Joined) -> bool {
        *self == key.parts()
    }
}
