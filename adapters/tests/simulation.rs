//! The promise, over thousands of random watch histories. `SEED=n` plays one alone.

use testbed::simulation::{Scale, run};

fn converges(seeds: impl Iterator<Item = u64>) {
    let only: Option<u64> = std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number"));
    let (mut owners, mut relists) = (0, 0);
    for seed in only.map_or_else(|| seeds.collect(), |seed| vec![seed]) {
        let scale = Scale { names: 4 + seed as usize % 5, steps: 20 + seed as usize % 180 };
        let report =
            std::panic::catch_unwind(|| run(seed, scale)).unwrap_or_else(|_| panic!("SEED={seed} panicked"));
        assert!(report.faults.is_empty(), "SEED={seed}: {:#?}", report.faults);
        owners += report.owners;
        relists += report.relists;
    }
    assert!(
        only.is_some() || (owners > 2000 && relists > 1000),
        "too tame: {owners} owners, {relists} relists"
    );
}

#[test]
fn every_owner_ends_current_for_even_seeds() {
    converges((0..4000).step_by(2));
}

#[test]
fn every_owner_ends_current_for_odd_seeds() {
    converges((1..4000).step_by(2));
}
