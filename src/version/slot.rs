//! One object's slot in the version map, and the protocol that updates it in place.
//!
//! A slot's key and UID never change. Its version is one atomic *word*, in one of two states:
//!
//! | state | a thread that has news for the key must |
//! | --- | --- |
//! | open | swap in the new version, if that is a number and the UID is the same; else seal the word |
//! | sealed | replace the slot through the root, whoever sealed it |
//!
//! # An observation
//!
//! 1. Load the word, and judge the event against it. A duplicate or a stale event ends here.
//! 2. Advance or seal the word with one compare-and-swap from the value judged. On failure go to step 1.
//! 3. After an advance, run the fence that a commit would have run. After a seal, commit a new slot.
//!
//! # Invariants
//!
//! - A sealed word never changes again. Whoever replaces or sweeps a slot because of its version seals it
//!   first, so no advance can slip in between that decision and the commit, and be lost.
//! - A seal reserves nothing. If its thread stalls, the next one with news replaces the slot.
//! - A delete decides by UID, and so needs no seal: an advance that races with it came just before it.
//! - Swaps release and loads acquire, so whoever hears "duplicate" sees what the first observer did before.

use super::{VersionKey, resource_version::Form};
use crate::{primitives::AtomicU64, root::order_across_roots};
use prefetch_index::prefetch_index;
use std::sync::atomic::Ordering;
use triomphe::ThinArc;

const SEALED: u64 = 1 << 63;

/// A version below 2⁶³ and the seal. A sealed zero says that the version is stored as text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Word(u64);

impl Word {
    /// The unsealed word for `version`, if it has one.
    #[inline]
    fn of(version: Form<&str>) -> Option<Self> {
        match version {
            Form::Number(number @ 1..SEALED) => Some(Self(number)),
            _ => None,
        }
    }

    fn is_sealed(self) -> bool {
        self.0 >= SEALED
    }
}

struct Header {
    word: AtomicU64,
    /// Where the family, namespace, name and UID end. A version stored as text follows them.
    ends: [usize; 4],
}

/// One allocation, so that a lookup finds the key, the UID and the version in adjacent cache lines.
#[derive(Clone)]
pub(super) struct Slot(ThinArc<Header, u8>);

/// The outcome of [`Slot::advance`].
pub(super) enum Advance {
    Done,
    /// The version moved meanwhile: decide again.
    Raced,
    /// The slot is sealed at the version that the caller saw: replace it.
    Sealed,
}

impl Slot {
    pub(super) fn new(key: VersionKey<'_>, uid: &str, version: &str) -> Self {
        let (word, text) = Word::of(Form::parse(version)).map_or((SEALED, version), |word| (word.0, ""));
        let parts = [key.family, key.namespace, key.name, uid.as_bytes(), text.as_bytes()];
        let mut end = 0;
        let ends = std::array::from_fn(|index| {
            end += parts[index].len();
            end
        });
        Self(ThinArc::from_header_and_slice(Header { word: AtomicU64::new(word), ends }, &parts.concat()))
    }

    #[inline]
    fn header(&self) -> &Header {
        &self.0.header.header
    }

    #[inline]
    pub(super) fn key(&self) -> VersionKey<'_> {
        let (bytes, [family, namespace, name, _]) = (&self.0.slice, self.header().ends);
        VersionKey {
            family: &bytes[..family],
            namespace: &bytes[family..namespace],
            name: &bytes[namespace..name],
        }
    }

    #[inline]
    pub(super) fn has_key(&self, key: VersionKey<'_>) -> bool {
        // Their addresses are known before the header arrives, so these lines are fetched beside it.
        [8, 72].into_iter().for_each(|offset| prefetch_index(&self.0.slice, offset));
        self.key() == key
    }

    #[inline]
    pub(super) fn uid(&self) -> &[u8] {
        let [.., name, uid] = self.header().ends;
        &self.0.slice[name..uid]
    }

    #[inline]
    pub(super) fn word(&self) -> Word {
        Word(self.header().word.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn version(&self, word: Word) -> Form<&str> {
        match word.0 & !SEALED {
            0 => Form::parse(str::from_utf8(&self.0.slice[self.header().ends[3]..]).unwrap_or_default()),
            number => Form::Number(number),
        }
    }

    /// Moves from `seen` to `version` in place, or else seals the slot at `seen`.
    #[inline]
    pub(super) fn advance(&self, seen: Word, version: Form<&str>) -> Advance {
        match Word::of(version) {
            Some(next) if !seen.is_sealed() => {
                if self.swap(seen, next) {
                    order_across_roots();
                    Advance::Done
                } else {
                    Advance::Raced
                }
            }
            _ => self.seal(seen),
        }
    }

    pub(super) fn seal(&self, seen: Word) -> Advance {
        if seen.is_sealed() || self.swap(seen, Word(seen.0 | SEALED)) {
            Advance::Sealed
        } else {
            Advance::Raced
        }
    }

    #[inline]
    fn swap(&self, seen: Word, next: Word) -> bool {
        self.header().word.compare_exchange(seen.0, next.0, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    pub(super) fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }
}
