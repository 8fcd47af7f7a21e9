//! Leader election by one shared record, such as a Kubernetes Lease. Start at [`Candidate`].
//!
//! Each candidate reads the record at a fixed period, and may then write it on condition that it is still as it was read.
//! It goes only by its own monotonic clock, so clocks may differ by any amount as long as they run at about one rate.
//!
//! | it finds | and |
//! | --- | --- |
//! | itself as the holder | renews the record. Its term then lasts for two thirds of the duration from when it sent that |
//! | another holder, or none | ends its term, and takes over once it has seen no change for the record's duration |
//! | no record | creates it. Unless its term is still running then, it leads only when it has held it for the duration |
//!
//! # Invariant
//!
//! No two terms overlap. A term begins only after a whole duration in which no other candidate's write has succeeded, or
//! after the last leader has ended its own and shortened the record's duration. That is why a record that was missing must
//! be held first: it may have been deleted under a leader who has yet to notice.

use std::time::{Duration, Instant};

/// What a candidate reads.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// It differs after each write.
    pub version: &'a str,
    /// Whether this candidate is the holder.
    pub is_own: bool,
    /// How long the others must leave it alone, if it says.
    pub duration: Option<Duration>,
}

/// A time in which one candidate leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    /// It counts this candidate's terms.
    pub number: u64,
    /// When it ends, unless it is extended.
    pub until: Instant,
}

/// Decides when one candidate writes the record, and when it leads. It does no I/O.
#[derive(Debug)]
pub struct Candidate {
    duration: Duration,
    /// The version of another holder's record, and when that was first seen.
    observed: Option<(String, Instant)>,
    /// Whether the record was missing, and an earlier leader may still be at work.
    was_missing: bool,
    /// Since when the record that was missing has been its own.
    held_since: Option<Instant>,
    latest: Option<Term>,
    terms: u64,
}

impl Candidate {
    /// `duration` is what it writes into the record.
    #[must_use]
    pub fn new(duration: Duration) -> Self {
        Self { duration, observed: None, was_missing: false, held_since: None, latest: None, terms: 0 }
    }

    /// Its term, if one is running.
    #[must_use]
    pub fn term(&self, now: Instant) -> Option<Term> {
        self.latest.filter(|term| now < term.until)
    }

    /// Takes what a read has found, and says whether to write the record with itself as the holder.
    pub fn on_read(&mut self, record: Option<Record<'_>>, now: Instant) -> bool {
        let Some(record) = record else {
            (self.was_missing, self.held_since) = (true, None);
            return true;
        };
        if record.is_own {
            return true;
        }
        (self.latest, self.was_missing) = (None, false);
        self.observed.take_if(|(version, _)| version != record.version);
        let (_, since) = self.observed.get_or_insert_with(|| (record.version.into(), now));
        now - *since >= record.duration.unwrap_or(self.duration)
    }

    /// Says that the write which was sent at `sent_at` has succeeded.
    pub fn on_written(&mut self, sent_at: Instant, now: Instant) {
        if self.term(now).is_none() {
            if self.was_missing && sent_at < *self.held_since.get_or_insert(now) + self.duration {
                return;
            }
            self.terms += 1;
        }
        self.was_missing = false;
        self.latest = Some(Term { number: self.terms, until: sent_at + self.duration * 2 / 3 });
    }
}
