//! The program behind `scripts/bench`: `compare OUTPUT_DIR PLOT_DIR [CASE...]`.

use anyhow::{Result, bail, ensure};
use benches::{
    Case, IS_SMOKE_TEST, OURS, Workload,
    cases::{self, growth},
    cluster,
    operator::{
        INDEXED,
        scenarios::{self, Scenario},
        sweep,
    },
    plot,
    report::{Measured, Ratio, cost_table, median, rounded, target_table},
};
use serde::de::DeserializeOwned;
use std::{
    collections::HashMap,
    fs,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

const ROUNDS: usize = if IS_SMOKE_TEST { 1 } else { 9 };
const SECONDS_PER_RUN: f64 = if IS_SMOKE_TEST { 0.001 } else { 0.15 };
const ROUNDS_OF_A_PROCESS: usize = if IS_SMOKE_TEST { 1 } else { 3 };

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

fn output_of<T: DeserializeOwned>(program: &str, arguments: &[&str]) -> Result<T> {
    let output =
        Command::new(testbed::sibling(program)?).args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{program} {arguments:?} failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn play(scenario: &Scenario) -> Result<Measured> {
    let mut measured = Measured::new(scenario.name, scenario.threads, scenario.unit);
    for name in [OURS, INDEXED].repeat(ROUNDS_OF_A_PROCESS) {
        measured.add(name, output_of("contender", &["scenario", scenario.name, name])?);
    }
    Ok(measured)
}

fn print_sweep() -> Result<()> {
    println!("| work | N | CPU ms | at 10 N | growth |\n|{}", " --- |".repeat(5));
    for (position, dimension) in sweep::ALL.iter().enumerate() {
        let cost = |size: usize| -> Result<f64> {
            let run = |_| output_of("contender", &["sweep", &position.to_string(), &size.to_string()]);
            Ok(median((0..ROUNDS_OF_A_PROCESS).map(run).collect::<Result<Vec<f64>>>()?.into_iter()))
        };
        let (small, large) = (cost(dimension.size)?, cost(10 * dimension.size)?);
        let figures = [small, large, large / small].map(rounded).join(" | ");
        println!("| {} | {} | {figures}× |", dimension.work, dimension.size);
    }
    Ok(())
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

    let mut of_operators =
        scenarios::ALL.iter().filter(|it| is_wanted(it.name)).map(play).collect::<Result<Vec<_>>>()?;
    if is_wanted("heap-left") {
        let mut measured = Measured::new("heap-left", 2, "MiB");
        for name in [OURS, INDEXED] {
            measured.add(name, output_of("footprint", &[name])?);
        }
        of_operators.push(measured);
    }
    let [needs_apps, needs_pods] =
        [is_wanted("relist-cpu") || is_wanted("steady-rss"), is_wanted("pods-relist-cpu")];
    if (needs_apps || needs_pods) && !testbed::ControlPlane::is_available() {
        println!("SKIPPED the relist and RSS cases: there is no control plane\n");
    } else {
        if needs_apps {
            of_operators.extend(cluster::apps()?);
        }
        if needs_pods {
            of_operators.extend(cluster::pods()?);
        }
    }
    println!("{}", cost_table(&of_operators));

    let mut of_structures =
        Vec::from_iter(cases::all().iter().filter(|case| is_wanted(case.name)).flat_map(interleave));
    let needs_bytes = is_wanted("index-bytes") || is_wanted("growth");
    let bytes: Option<HashMap<String, f64>> = needs_bytes.then(|| output_of("footprint", &[])).transpose()?;
    if let Some(bytes) = &bytes {
        let mut measured = Measured::new("index-bytes", 1, "bytes");
        [OURS, "mutex", "rwlock", "rwlock-shared"].iter().for_each(|name| measured.add(name, bytes[*name]));
        of_structures.push(measured);
    }
    println!("{}", cost_table(&of_structures));

    let ratios = Vec::from_iter(of_operators.iter().chain(&of_structures).flat_map(Measured::ratios));
    if is_wanted("sweep") {
        print_sweep()?;
    } else {
        ensure!(!ratios.is_empty(), "nothing was measured: a case's name must begin with one of {only:?}");
    }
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
