//! The program behind `scripts/demo`.

use anyhow::{Result, bail, ensure};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};
use testbed::{Kind, Scenario, Size, built_example, eventually, simulation};
use tokio::time::sleep;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let size = if arguments.iter().any(|argument| argument == "--full") { Size::FULL } else { Size::DEFAULT };
    match arguments.first().map(String::as_str) {
        Some("cluster") => on_a_cluster(size),
        Some("in-process") => in_process(size),
        _ => bail!("usage: demo cluster|in-process [--full]"),
    }
}

#[tokio::main]
async fn on_a_cluster(size: Size) -> Result<()> {
    let started = Instant::now();
    let say = |step: &str| println!("[{:>4.0} s] {step}", started.elapsed().as_secs_f64());

    let Size { namespaces, apps } = size;
    say(&format!("seeding {namespaces} namespaces and {apps} each of Apps, Secrets and ConfigMaps"));
    let scenario = Scenario::start_with(&built_example("operator")?, &["--most-read"], size).await?;
    say("running the operator until every App has a status");
    scenario.settle().await?;

    say("churning Secrets and ConfigMaps");
    let restart = async {
        sleep(Duration::from_secs(10)).await;
        say("killing and restarting the API server");
        scenario.plane.restart_apiserver(&[]).await?;
        sleep(Duration::from_secs(10)).await;
        Ok(())
    };
    let changes = scenario.churning(&[Kind::Secret, Kind::ConfigMap], 1, restart).await?;

    say("checking every status against the server");
    scenario.settle().await?;
    let (checked, stale) = scenario.fleet.check().await?;
    say("done\n");
    println!("input changes    {changes}");
    println!("reconciles       {}", scenario.reconciles());
    println!("watch errors     {}", scenario.operator.logged("watch failed"));
    if let (Ok(cpu), Ok(memory)) = (scenario.operator.cpu_time(), scenario.operator.resident_mib()) {
        println!("operator         {:.1} s of CPU, {memory:.0} MiB", cpu.as_secs_f64());
    }
    conclude(checked, stale.len())?;

    scenario.operator.signal("INT")?;
    let most_read = || scenario.operator.lines_after("most read: ");
    eventually("the operator names the most-read objects", async || most_read().len() == 5).await;
    explain(&scenario.operator.lines_after("reconciled "), &most_read())
}

fn in_process(size: Size) -> Result<()> {
    println!("No control plane: driving the same adapters from an in-memory server instead.\n");
    let report = simulation::run(1, simulation::Scale { names: size.apps, steps: size.apps * 4 });
    println!("changes          {}", report.changes);
    println!("reconciles       {}", report.reconciles);
    println!("relists          {}", report.relists);
    conclude(report.owners, report.faults.len())?;
    explain(&report.causes, &report.most_read)
}

fn conclude(checked: usize, stale: usize) -> Result<()> {
    println!("Apps checked     {checked}");
    println!("stale Apps       {stale}");
    if stale > 0 {
        bail!("some Apps are stale");
    }
    Ok(())
}

/// Each of `reconciles` is `OBJECT: CAUSES`. The last one of each sort is shown.
fn explain(reconciles: &[String], most_read: &[String]) -> Result<()> {
    let by_sort = BTreeMap::from_iter(reconciles.iter().map(|line| (line.rsplit(' ').next(), line)));
    ensure!(by_sort.len() > 1 && !most_read.is_empty(), "the operator explained nothing");
    println!("\nWhy some Apps were reconciled:");
    by_sort.values().for_each(|line| println!("  {line}"));
    println!("\nThe objects with the most readers:");
    most_read.iter().for_each(|line| println!("  {line}"));
    Ok(())
}
