//! Both promises, over random histories. `SEEDS=n` sets how many, and `SEED=n` plays one alone.

use testbed::simulation::{Scale, run};

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

fn converges(first_seed: u64) {
    let (seeds, only) = ((first_seed..number_in("SEEDS").unwrap_or(900)).step_by(2), number_in("SEED"));
    let (mut owners, mut relists, mut long_outages, mut failed_reads, mut fetches) = (0, 0, 0, 0, 0);
    let (mut panics, mut hangs, mut children, mut echoes) = (0, 0, 0, 0);
    for seed in only.map_or_else(|| seeds.collect(), |seed| vec![seed]) {
        let scale = Scale { names: 4 + seed as usize % 5, steps: 20 + seed as usize % 180 };
        let report =
            std::panic::catch_unwind(|| run(seed, scale)).unwrap_or_else(|_| panic!("SEED={seed} panicked"));
        assert!(report.faults.is_empty(), "SEED={seed}: {:#?}", report.faults);
        owners += report.owners;
        relists += report.relists;
        long_outages += report.long_outages;
        failed_reads += report.failed_reads;
        fetches += report.fetches;
        panics += report.panics;
        hangs += report.hangs;
        children += report.children;
        echoes += report.causes.iter().filter(|causes| causes.contains("written")).count();
    }
    if only.is_none() {
        assert!(owners > 400, "too tame: {owners} owners");
        assert!(relists > 400, "too tame: {relists} relists");
        assert!(long_outages > 400, "too tame: {long_outages} checks in long outages");
        assert!(failed_reads > 400, "too tame: {failed_reads} failed reads");
        assert!(fetches > 1000, "too tame: {fetches} fetches");
        assert!(panics > 200 && hangs > 100, "too tame: {panics} panics and {hangs} hangs");
        assert!(children > 400 && echoes > 400, "too tame: {children} children and {echoes} echoes");
    }
}

#[test]
fn every_owner_ends_current_for_even_seeds() {
    converges(0);
}

#[test]
fn every_owner_ends_current_for_odd_seeds() {
    converges(1);
}
