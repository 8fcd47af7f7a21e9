//! The cases that need a real control plane: the example operator beside the stock one.

use crate::{IS_SMOKE_TEST, OURS, report::Measured};
use anyhow::Result;
use std::time::Duration;
use testbed::{Process, Scenario, Size, built_example, eventually, sibling};
use tokio::time::sleep;

const ROUNDS: usize = if IS_SMOKE_TEST { 1 } else { 3 };
const IDLE: Duration = Duration::from_secs(2);

async fn until_idle(operator: &Process) -> Result<()> {
    loop {
        let before = operator.cpu_time()?;
        sleep(IDLE).await;
        if operator.cpu_time()? - before <= Duration::from_millis(20) {
            return Ok(());
        }
    }
}

/// Starts both operators afresh in each round, forces a relist with nothing changed, and lets them
/// through it one after the other.
pub async fn measure() -> Result<Vec<Measured>> {
    let programs = [(OURS, built_example("operator")?), ("stock", sibling("stock")?)];
    let size = if IS_SMOKE_TEST { Size { namespaces: 2, apps: 50 } } else { Size::FULL };
    let scenario = Scenario::start(&programs[0].1, size).await?;
    scenario.settle().await?;
    let Scenario { operator, plane, .. } = scenario;
    drop(operator);

    let cases =
        [("relist-cpu", "ms"), ("steady-rss", "MiB"), ("relist-peak", "× rest"), ("relist-reconciles", "")];
    let mut measured = cases.map(|(case, unit)| Measured::new(case, 2, unit));
    for _ in 0..ROUNDS {
        let mut paused = Vec::new();
        for (name, program) in &programs {
            let operator = Process::start(program, &[], &plane.kubeconfig("limited"))?;
            eventually("every App is reconciled", async || operator.printed("reconciled") >= size.apps).await;
            until_idle(&operator).await?;
            operator.signal("STOP")?;
            paused.push((*name, operator));
        }
        plane.in_a_gap(async { Ok(()) }).await?;
        for (name, operator) in paused {
            let (cpu, rest, reconciles) =
                (operator.cpu_time()?, operator.resident_mib()?, operator.printed("reconciled"));
            let recoveries = operator.logged("watch recovered");
            operator.reset_peak()?;
            operator.signal("CONT")?;
            eventually("every watch has expired", async || operator.logged("too old resource version") >= 3)
                .await;
            eventually("every watch has relisted", async || {
                operator.logged("watch recovered") >= recoveries + 3
            })
            .await;
            until_idle(&operator).await?;
            let figures = [
                (operator.cpu_time()? - cpu).as_secs_f64() * 1000.0,
                rest,
                operator.peak_mib()? / rest,
                (operator.printed("reconciled") - reconciles) as f64,
            ];
            measured.iter_mut().zip(figures).for_each(|(measured, figure)| measured.add(name, figure));
        }
    }
    Ok(measured.into())
}
