//! The program behind `scripts/bench`: `compare OUTPUT_DIR PLOT_DIR [CASE...]`.

use anyhow::{Result, bail, ensure};
use benches::{
    Case, IS_SMOKE_TEST, OURS,
    cases::{self, growth},
    cluster, memory,
    operator::{
        INDEXED,
        controllers::UNBUFFERED,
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
};

const ROUNDS_OF_A_PROCESS: usize = if IS_SMOKE_TEST { 1 } else { 3 };

/// In a process of its own: on the heap that another case left, whoever is set up first gets scattered memory.
fn interleave(case: &Case) -> Result<Vec<Measured>> {
    let costs: Vec<(usize, Vec<f64>)> = output_of("contender", &["case", case.name])?;
    let measured = |(threads, costs): (usize, Vec<f64>)| {
        let mut measured = Measured::new(case.name, threads, "ns");
        case.contenders.iter().cycle().zip(costs).for_each(|((name, _), cost)| measured.add(name, cost));
        measured
    };
    Ok(costs.into_iter().map(measured).collect())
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

/// A bar for each case, against its best peer.
fn draw(path: &Path, title: &str, measured: &[Measured]) -> Result<()> {
    let ratios = Vec::from_iter(measured.iter().flat_map(Measured::ratios));
    let is_worst = |ratio: &&Ratio| {
        ratios.iter().all(|other| {
            (other.case, other.threads) != (ratio.case, ratio.threads) || other.ratio >= ratio.ratio
        })
    };
    let mut worst = Vec::from_iter(ratios.iter().filter(|ratio| ratio.threads <= 2).filter(is_worst));
    worst.dedup_by_key(|ratio| (ratio.case, ratio.threads));
    plot::bars(path, title, &worst)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [output, plots, only @ ..] = &arguments[..] else {
        bail!("usage: compare OUTPUT_DIR PLOT_DIR [CASE...]")
    };
    let is_wanted =
        |case: &str| only.is_empty() || only.iter().any(|prefix| case.starts_with(prefix.as_str()));

    let is_played = |case: &str| is_wanted("playback") || is_wanted(case);
    let mut of_operators =
        scenarios::ALL.iter().filter(|it| is_played(it.name)).map(play).collect::<Result<Vec<_>>>()?;
    let heaps: [(&str, usize, &[&str]); 2] =
        [("heap-left", 2, &[OURS, INDEXED]), ("controllers-heap", 1, &[OURS, INDEXED, UNBUFFERED])];
    for (case, threads, contenders) in heaps.into_iter().filter(|(case, ..)| is_played(case)) {
        let mut measured = Measured::new(case, threads, "MiB");
        for name in contenders {
            measured.add(name, output_of("footprint", &[case, name])?);
        }
        of_operators.push(measured);
    }
    let played_back = of_operators.len();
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

    let needs = |cases: &[(&str, &str)]| is_wanted("memory") || cases.iter().any(|(case, _)| is_wanted(case));
    let mut of_memory: Vec<Measured> = Vec::new();
    match (needs(&memory::OF_PODS), needs(&memory::OF_SECRETS)) {
        (false, false) => {}
        _ if !testbed::ControlPlane::is_available() => {
            println!("SKIPPED the memory cases: there is no control plane\n")
        }
        (of_pods, of_secrets) => of_memory = memory::measure(of_pods, of_secrets)?,
    }
    println!("{}", cost_table(&of_memory));

    let mut in_process: Vec<Measured> = Vec::new();
    for case in cases::all().iter().filter(|case| is_wanted(case.name)) {
        in_process.extend(interleave(case)?);
    }
    let (of_views, mut of_structures): (Vec<Measured>, Vec<Measured>) =
        in_process.into_iter().partition(|it| it.case().starts_with("derive"));
    println!("{}", cost_table(&of_views));
    let needs_bytes = is_wanted("index-bytes") || is_wanted("growth");
    let bytes: Option<HashMap<String, f64>> = needs_bytes.then(|| output_of("footprint", &[])).transpose()?;
    if let Some(bytes) = &bytes {
        let mut measured = Measured::new("index-bytes", 1, "bytes");
        [OURS, "mutex", "rwlock", "rwlock-shared"].iter().for_each(|name| measured.add(name, bytes[*name]));
        of_structures.push(measured);
    }
    println!("{}", cost_table(&of_structures));

    let ratios = Vec::from_iter(
        of_operators
            .iter()
            .chain(&of_memory)
            .chain(&of_views)
            .chain(&of_structures)
            .flat_map(Measured::ratios),
    );
    if is_wanted("settled-test") {
        let rounds = (0..3 * ROUNDS_OF_A_PROCESS).map(|_| output_of("contender", &["settled-test"]));
        println!(
            "`settled-test`: {} ms\n",
            rounded(median(rounds.collect::<Result<Vec<f64>>>()?.into_iter()))
        );
    }
    if is_wanted("sweep") {
        print_sweep()?;
    }
    let has_measured = !ratios.is_empty() || is_wanted("sweep") || is_wanted("settled-test");
    ensure!(has_measured, "nothing was measured: a case's name must begin with one of {only:?}");
    bytes.iter().filter(|_| is_wanted("growth")).for_each(print_growth);

    let summary = if IS_SMOKE_TEST {
        "A smoke test: these figures mean nothing.".into()
    } else {
        target_table(&ratios)
    };
    println!("\n{summary}");
    fs::create_dir_all(output)?;
    fs::write(Path::new(output).join("ratios.json"), serde_json::to_string_pretty(&ratios)?)?;
    let plots = Path::new(plots);
    if is_wanted("memory") && !of_memory.is_empty() {
        let ratios = Vec::from_iter(of_memory.iter().flat_map(Measured::ratios));
        plot::bars(
            &plots.join("memory.svg"),
            "Caches that hold less, and their prices",
            &Vec::from_iter(&ratios),
        )?;
    }
    if is_wanted("playback") {
        let title = "An operator, against stock kube-runtime";
        draw(&plots.join("operator.svg"), title, &of_operators[..played_back])?;
    }
    if only.is_empty() {
        draw(&plots.join("best-peers.svg"), "The data structures, against the best peer", &of_structures)?;
    }
    Ok(())
}
