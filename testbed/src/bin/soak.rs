//! Churn and every fault in turn for some minutes: `soak MINUTES`.

use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};
use testbed::{Kind, Scenario, Size, built_example, faults::Fault};
use tokio::time::sleep;

/// How much the second half's peak may exceed the first's, which includes warming up.
const GROWTH_ALLOWED: f64 = 1.10;

#[tokio::main]
async fn main() -> Result<()> {
    let minutes: u64 =
        std::env::args().nth(1).and_then(|text| text.parse().ok()).context("usage: soak MINUTES")?;
    ensure!((1..=1440).contains(&minutes), "a soak lasts from 1 to 1440 minutes");
    let scenario = Scenario::start(&built_example("operator")?, Size::DEFAULT).await?;
    scenario.settle().await?;

    let (started, mut changes, mut memory) = (Instant::now(), 0, Vec::new());
    for (round, fault) in (0..).zip(Fault::ALL.into_iter().cycle()) {
        if started.elapsed() >= Duration::from_mins(minutes) && memory.len() >= 2 * Fault::ALL.len() {
            break;
        }
        let fault_and_aftermath = async {
            fault.inflict(&scenario).await?;
            sleep(Duration::from_secs(8)).await;
            Ok(())
        };
        changes += scenario.churning(&Kind::ALL, round, fault_and_aftermath).await?;
        let (apps, resident) = (scenario.settle().await?, scenario.operator.resident_mib()?);
        println!(
            "[{:>5} s] {fault:?}: 0 of {apps} Apps stale, {resident:.1} MiB",
            started.elapsed().as_secs()
        );
        memory.push(resident);
    }

    let (first, second) = memory.split_at(memory.len() / 2);
    let [first, second] = [first, second].map(|half| half.iter().copied().fold(0.0, f64::max));
    println!("{} faults, {changes} changes, {} reconciles", memory.len(), scenario.reconciles());
    println!("highest memory at rest: {first:.1} MiB in the first half, {second:.1} MiB in the second");
    ensure!(second <= first * GROWTH_ALLOWED, "memory grew");
    Ok(())
}
