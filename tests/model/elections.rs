//! Three candidates and one record, which is deleted now and then. Requests and answers are late or lost.

use fastrand::Rng;
use kube_lockfree_core::election::{Candidate, Record};
use std::time::{Duration, Instant};

const DURATION: Duration = Duration::from_secs(15);
const STEP: Duration = Duration::from_millis(500);

/// A version and a holder.
type Stored = Option<(u64, usize)>;

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    /// The answer to a read is on its way.
    Read(Stored),
    /// A write on that condition is on its way, since then.
    Writing(Stored, Instant),
    /// The answer to a write that was sent then is on its way.
    Written(Instant),
}

/// Returns how often the leader has changed.
fn history(seed: u64) -> usize {
    let (mut random, mut now) = (Rng::with_seed(seed), Instant::now());
    let mut candidates: [(Candidate, Phase, u32); 3] =
        [(); 3].map(|()| (Candidate::new(DURATION), Phase::Idle, 0));
    let (mut stored, mut version, mut leaders): (Stored, u64, Vec<usize>) = (None, 0, Vec::new());
    for step in 0..2200 {
        let has_faults = step < 2000;
        now += STEP;
        stored.take_if(|_| has_faults && random.u8(..100) == 0);
        for (id, (candidate, phase, frozen_for)) in candidates.iter_mut().enumerate() {
            if has_faults && random.u8(..150) == 0 {
                *frozen_for = random.u32(..60);
            }
            *frozen_for = frozen_for.saturating_sub(1);
            if *frozen_for > 0 || random.bool() {
                continue;
            }
            *phase = match *phase {
                _ if has_faults && random.u8(..20) == 0 => Phase::Idle,
                Phase::Idle => Phase::Read(stored),
                Phase::Read(read) => {
                    let version: String = read.map(|(version, _)| version.to_string()).unwrap_or_default();
                    let record = read.map(|(_, holder)| Record {
                        version: &version,
                        is_own: holder == id,
                        duration: None,
                    });
                    if candidate.on_read(record, now) { Phase::Writing(read, now) } else { Phase::Idle }
                }
                Phase::Writing(read, sent_at) if read == stored => {
                    version += 1;
                    stored = Some((version, id));
                    Phase::Written(sent_at)
                }
                Phase::Writing(..) => Phase::Idle,
                Phase::Written(sent_at) => {
                    candidate.on_written(sent_at, now);
                    Phase::Idle
                }
            };
        }
        let leading = Vec::from_iter((0..3).filter(|id| candidates[*id].0.term(now).is_some()));
        assert!(leading.len() <= 1, "seed {seed}, step {step}");
        leaders.extend(leading);
        if step == 2100 {
            leaders.push(usize::MAX);
        }
    }
    assert_ne!(leaders.last(), Some(&usize::MAX), "seed {seed}: nobody leads once the faults have ended");
    leaders.dedup();
    leaders.len()
}

#[test]
fn no_two_terms_overlap_and_somebody_leads_in_the_end() {
    let changes: usize = (0..500).map(history).sum();
    assert!(changes > 4000, "the leader changed only {changes} times");
}
