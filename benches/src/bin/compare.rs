//! The program behind `scripts/bench`: `compare OUTPUT_DIR PLOT_DIR [CASE...]`.

use anyhow::{Result, bail, ensure};
use benches::{
    Case, IS_SMOKE_TEST, OURS, Workload,
    cases::{self, growth},
    cluster, plot,
    report::{Measured, Ratio, rounded, target_table},
};
use std::{collections::HashMap, fs, path::Path, process::Command, time::Instant};

const ROUNDS: usize = if IS_SMOKE_TEST { 1 } else { 9 };
const SECONDS_PER_RUN: f64 = if IS_SMOKE_TEST { 0.001 } else { 0.15 };
const CONTENDERS: [&str; 8] = [OURS, "mutex", "rwlock", "dashmap", "scc", "papaya", "kube-store", "stock"];

/// Finds how many operations fill a run, and warms the workload up on the way.
fn calibrate(workload: &mut Workload, least: usize, threads: usize) -> usize {
    let mut operations = least;
    loop {
        let started = Instant::now();
        workload(operations, threads);
        let share_of_a_run = started.elapsed().as_secs_f64() / SECONDS_PER_RUN;
        if share_of_a_run > 0.5 {
            return least.max((operations as f64 / share_of_a_run) as usize);
        }
        operations *= 2;
    }
}

fn interleave(case: &Case) -> Vec<Measured> {
    let mut workloads = Vec::from_iter(case.contenders.iter().map(|(name, set_up)| (*name, set_up(), 0)));
    let measure = |threads: usize| {
        for (_, workload, operations) in &mut workloads {
            *operations = calibrate(workload, case.least_operations, threads);
        }
        let mut measured = Measured::new(case.name, threads, "ns");
        for _ in 0..ROUNDS {
            workloads
                .iter_mut()
                .for_each(|(name, workload, operations)| measured.add(name, workload(*operations, threads)));
        }
        measured
    };
    case.thread_counts().into_iter().map(measure).collect()
}

fn footprints() -> Result<HashMap<String, f64>> {
    let output = Command::new(testbed::sibling("footprint")?).output()?;
    ensure!(output.status.success(), "footprint failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn print_growth(bytes: &HashMap<String, f64>) {
    println!("\n| structure | entries | load, ns each | lookup, ns | changing write, ns | bytes each |");
    println!("|{}", " --- |".repeat(6));
    for (name, subject) in growth::SUBJECTS {
        for size in growth::SIZES {
            let times = growth::times(subject, size).map(rounded).join(" | ");
            println!("| `{name}` | {size} | {times} | {} |", rounded(bytes[&format!("{name} {size}")]));
        }
    }
}

fn draw(plots: &Path, ratios: &[Ratio]) -> Result<()> {
    let targets = Vec::from_iter(ratios.iter().filter(|ratio| ratio.target().is_some()));
    plot::bars(&plots.join("targets.svg"), "kube-lockfree against its targets (black ticks)", &targets)?;

    let is_worst = |ratio: &&Ratio| {
        ratios.iter().all(|other| {
            (other.case, other.threads) != (ratio.case, ratio.threads) || other.ratio >= ratio.ratio
        })
    };
    let mut worst = Vec::from_iter(ratios.iter().filter(|ratio| ratio.threads <= 2).filter(is_worst));
    worst.dedup_by_key(|ratio| (ratio.case, ratio.threads));
    plot::bars(&plots.join("best-peers.svg"), "kube-lockfree against the best peer in each case", &worst)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [output, plots, only @ ..] = &arguments[..] else {
        bail!("usage: compare OUTPUT_DIR PLOT_DIR [CASE...]")
    };
    let is_wanted =
        |case: &str| only.is_empty() || only.iter().any(|prefix| case.starts_with(prefix.as_str()));

    println!(
        "| case | threads | unit | {} |\n|{}",
        CONTENDERS.join(" | "),
        " --- |".repeat(3 + CONTENDERS.len())
    );
    let mut ratios = Vec::new();
    let mut report = |measured: Measured| {
        println!("{}", measured.row(&CONTENDERS));
        ratios.extend(measured.ratios());
    };
    cases::all().iter().filter(|case| is_wanted(case.name)).flat_map(interleave).for_each(&mut report);

    let bytes = (is_wanted("index-bytes") || is_wanted("growth")).then(footprints).transpose()?;
    if let Some(bytes) = &bytes {
        let mut measured = Measured::new("index-bytes", 1, "bytes");
        CONTENDERS[..3].iter().for_each(|name| measured.add(name, bytes[*name]));
        report(measured);
    }
    let needs_cluster = is_wanted("relist-cpu") || is_wanted("steady-rss");
    let has_cluster = needs_cluster && testbed::ControlPlane::is_available();
    if has_cluster {
        tokio::runtime::Runtime::new()?.block_on(cluster::measure())?.into_iter().for_each(&mut report);
    } else if needs_cluster {
        println!("\nSKIPPED relist-cpu and steady-rss: there is no control plane");
    }
    ensure!(!ratios.is_empty(), "nothing was measured: a case's name must begin with one of {only:?}");
    bytes.iter().filter(|_| is_wanted("growth")).for_each(print_growth);

    let summary = if IS_SMOKE_TEST {
        "A smoke test: these figures mean nothing.".into()
    } else {
        target_table(&ratios)
    };
    println!("\n{summary}");
    fs::create_dir_all(output)?;
    fs::write(Path::new(output).join("ratios.json"), serde_json::to_string_pretty(&ratios)?)?;
    if only.is_empty() {
        draw(Path::new(plots), &ratios)?;
    }
    Ok(())
}
