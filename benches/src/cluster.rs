//! The cases that need a real control plane: memory at rest, and a relist in which nothing has changed.

use crate::{
    IS_SMOKE_TEST, OURS,
    operator::{INDEXED, caches::REFLECTOR},
    report::Measured,
    scaled,
};
use anyhow::Result;
use std::time::Duration;
use testbed::{ControlPlane, Process, Scenario, Size, built_example, eventually, pods, sibling};
use tokio::{runtime::Runtime, time::sleep};

pub(crate) const ROUNDS: usize = if IS_SMOKE_TEST { 1 } else { 3 };
const IDLE: Duration = Duration::from_millis(if IS_SMOKE_TEST { 300 } else { 2000 });

async fn until_idle(process: &Process) -> Result<()> {
    loop {
        let before = process.cpu_time()?;
        sleep(IDLE).await;
        if process.cpu_time()? - before <= Duration::from_millis(20) {
            return Ok(());
        }
    }
}

/// Starts a contender, and waits until it has listed `kinds` kinds, has reconciled so often, and is idle.
pub(crate) async fn at_rest(
    plane: &ControlPlane,
    arguments: &[&str],
    kinds: usize,
    reconciles: usize,
) -> Result<Process> {
    let process = Process::start(&sibling("contender")?, arguments, &plane.kubeconfig("admin"))?;
    let has_started =
        async || process.printed("listed") >= kinds && process.printed("reconciled") >= reconciles;
    eventually("the contender has started", has_started).await;
    until_idle(&process).await?;
    Ok(process)
}

/// A contender that has listed `kinds` kinds and is frozen, so that it can only catch up by a relist.
struct Frozen {
    process: Process,
    kinds: usize,
}

impl Frozen {
    async fn start(
        plane: &ControlPlane,
        arguments: &[&str],
        kinds: usize,
        reconciles: usize,
    ) -> Result<Self> {
        let process = at_rest(plane, arguments, kinds, reconciles).await?;
        process.signal("STOP")?;
        Ok(Self { process, kinds })
    }

    /// The relist's CPU milliseconds, MiB at rest before it, its peak over that, and its reconciles.
    async fn relist(self) -> Result<[f64; 4]> {
        let Self { process, kinds } = self;
        let (cpu, rest, reconciles) =
            (process.cpu_time()?, process.resident_mib()?, process.printed("reconciled"));
        process.reset_peak()?;
        process.signal("CONT")?;
        eventually("every kind is listed again", async || process.printed("listed") >= 2 * kinds).await;
        until_idle(&process).await?;
        let cpu = (process.cpu_time()? - cpu).as_secs_f64() * 1000.0;
        Ok([cpu, rest, process.peak_mib()? / rest, (process.printed("reconciled") - reconciles) as f64])
    }
}

/// The operator on a fleet whose every App has its status.
pub fn apps() -> Result<Vec<Measured>> {
    Runtime::new()?.block_on(measure_apps())
}

/// A cache of 10,000 Pods beside kube's reflector, with no controller.
pub fn pods() -> Result<Vec<Measured>> {
    Runtime::new()?.block_on(measure_pods())
}

async fn measure_apps() -> Result<Vec<Measured>> {
    let size = if IS_SMOKE_TEST { Size { namespaces: 2, apps: 50 } } else { Size::FULL };
    let scenario = Scenario::start(&built_example("operator")?, size).await?;
    scenario.settle().await?;
    let Scenario { operator, plane, .. } = scenario;
    drop(operator);

    let cases =
        [("relist-cpu", "ms"), ("steady-rss", "MiB"), ("relist-peak", "× rest"), ("relist-reconciles", "")];
    let mut measured = cases.map(|(case, unit)| Measured::new(case, 2, unit));
    let mut owning = Measured::new("steady-rss-owns", 2, "MiB");
    for _ in 0..ROUNDS {
        let mut frozen = Vec::new();
        for name in [OURS, INDEXED] {
            owning.add(name, at_rest(&plane, &["apps", name, "owns"], 4, size.apps).await?.resident_mib()?);
            frozen.push((name, Frozen::start(&plane, &["apps", name], 4, size.apps).await?));
        }
        relist_all(&plane, frozen, &mut measured).await?;
    }
    Ok(measured.into_iter().chain([owning]).collect())
}

async fn measure_pods() -> Result<Vec<Measured>> {
    let plane = ControlPlane::start("")?;
    pods::seed(&plane.client("admin").await?, scaled(10_000)).await?;
    let cases = [("pods-relist-cpu", "ms"), ("pods-steady-rss", "MiB"), ("pods-relist-peak", "× rest")];
    let mut measured = cases.map(|(case, unit)| Measured::new(case, 2, unit));
    for _ in 0..ROUNDS {
        let mut frozen = Vec::new();
        for name in [OURS, REFLECTOR] {
            frozen.push((name, Frozen::start(&plane, &["pods", name], 1, 0).await?));
        }
        relist_all(&plane, frozen, &mut measured).await?;
    }
    Ok(measured.into())
}

async fn relist_all(
    plane: &ControlPlane,
    frozen: Vec<(&'static str, Frozen)>,
    measured: &mut [Measured],
) -> Result<()> {
    plane.in_a_gap(async { Ok(()) }).await?;
    for (name, contender) in frozen {
        let figures = contender.relist().await?;
        measured.iter_mut().zip(figures).for_each(|(measured, figure)| measured.add(name, figure));
    }
    Ok(())
}
