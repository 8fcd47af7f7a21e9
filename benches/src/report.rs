//! Figures, their ratios, and the targets that those are held to.

use crate::OURS;
use serde::Serialize;

/// Case, threads, peer and the least ratio that we aim for.
const TARGETS: &[(&str, usize, &str, f64)] = &[
    ("fanout-cpu", 2, "indexed", 2.0),
    ("first-list-cpu", 2, "indexed", 1.1),
    ("update-cpu", 2, "indexed", 1.2),
    ("lone-update-cpu", 2, "indexed", 1.0),
    ("edit-wait", 2, "indexed", 50.0),
    ("controllers-heap", 1, "indexed", 2.0),
    ("queue-mix", 2, "mutex", 1.5),
    ("input-update-cpu", 2, "indexed", 1.2),
    ("longest-poll", 1, "indexed", 2.0),
    ("pods-relist-cpu", 2, "reflector", 3.5),
    ("steady-rss", 2, "indexed", 1.0),
    ("steady-rss-owns", 2, "indexed", 1.0),
    ("packed-rss", 2, "reflector", 12.0),
    ("packed-rss", 2, "reflector-stripped", 4.0),
    ("packed-list-cpu", 2, "reflector", 1.5),
    ("stripped-list-cpu", 2, "reflector-stripped", 1.2),
    ("on-demand-rss", 2, "reflector", 10.0),
    ("map-load", 1, "mutex", 1.0),
    ("map-batch", 1, "mutex", 0.5),
    ("index-batch", 1, "mutex", 0.5),
    ("map-update", 2, "mutex", 1.0),
    ("map-mixed", 2, "rwlock", 1.5),
    ("map-churn", 2, "mutex", 0.8),
    ("map-churn", 1, "mutex", 0.45),
    ("map-churn", 1, "concread", 2.0),
    ("versions-observe", 2, "mutex", 5.0),
    ("versions-observe", 2, "dashmap", 1.0),
    ("versions-observe", 1, "mutex", 0.8),
    ("index-mix", 2, "mutex", 6.0),
    ("index-mix", 2, "rwlock", 1.5),
    ("index-mix", 1, "mutex", 1.0),
    ("index-write", 2, "mutex", 1.3),
    ("index-write", 1, "mutex", 0.6),
    ("index-hot", 2, "mutex", 8.0),
    ("index-bytes", 1, "mutex", 1.0),
    ("cache-get", 2, "kube-store", 1.0),
    ("cache-write-tail", 2, "kube-store", 50.0),
    ("derive-cpu", 2, "recompute", 100.0),
    ("derive-cpu", 2, "by-hand-store", 0.8),
    ("derive-large-cpu", 2, "a-tenth", 0.5),
    ("derive-read", 2, "by-hand", 2.0),
];

/// Each contender's costs in one case at one thread count, round by round. Lower is better.
#[derive(Debug)]
pub struct Measured {
    case: &'static str,
    threads: usize,
    unit: &'static str,
    costs: Vec<(&'static str, Vec<f64>)>,
}

/// A peer's cost over ours, so that above 1 we are better: the median over the rounds.
#[derive(Clone, Debug, Serialize)]
pub struct Ratio {
    /// The case's name.
    pub case: &'static str,
    /// Threads at work, a background writer included.
    pub threads: usize,
    /// The peer's name.
    pub peer: &'static str,
    /// The ratio.
    pub ratio: f64,
}

impl Ratio {
    /// The least that this ratio should be, if it has a target.
    fn target(&self) -> Option<f64> {
        let is_this = |target: &&(&str, usize, &str, f64)| {
            (target.0, target.1, target.2) == (self.case, self.threads, self.peer)
        };
        TARGETS.iter().find(is_this).map(|target| target.3)
    }
}

/// The middle one of `values`, of which there is at least one.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// About three significant digits.
pub fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.*}", if value == 0.0 { 0 } else { decimals })
}

impl Measured {
    /// No rounds yet.
    pub fn new(case: &'static str, threads: usize, unit: &'static str) -> Self {
        Self { case, threads, unit, costs: Vec::new() }
    }

    /// The case's name.
    pub fn case(&self) -> &'static str {
        self.case
    }

    /// Adds a contender's next round.
    pub fn add(&mut self, contender: &'static str, cost: f64) {
        match self.costs.iter_mut().find(|(name, _)| *name == contender) {
            Some((_, costs)) => costs.push(cost),
            None => self.costs.push((contender, vec![cost])),
        }
    }

    fn of(&self, contender: &str) -> Option<&[f64]> {
        self.costs.iter().find(|(name, _)| *name == contender).map(|(_, costs)| &costs[..])
    }

    /// One for each peer, unless our cost is zero.
    pub fn ratios(&self) -> Vec<Ratio> {
        let ours = self.of(OURS).unwrap_or_default();
        let ratio = |(peer, costs): &(&'static str, Vec<f64>)| {
            let ratio = median(costs.iter().zip(ours).map(|(theirs, ours)| theirs / ours));
            Ratio { case: self.case, threads: self.threads, peer, ratio }
        };
        self.costs
            .iter()
            .filter(|(peer, _)| *peer != OURS)
            .map(ratio)
            .filter(|ratio| ratio.ratio.is_finite())
            .collect()
    }

    /// A Markdown row of median costs, in the order of `contenders`.
    fn row(&self, contenders: &[&str]) -> String {
        let cost = |name: &&str| {
            self.of(name).map(|costs| rounded(median(costs.iter().copied()))).unwrap_or_default()
        };
        let costs = Vec::from_iter(contenders.iter().map(cost)).join(" | ");
        format!("| `{}` | {} | {} | {costs} |\n", self.case, self.threads, self.unit)
    }
}

/// A Markdown table of median costs, with a column for each contender.
pub fn cost_table(measured: &[Measured]) -> String {
    let mut contenders: Vec<&str> = Vec::new();
    for (name, _) in measured.iter().flat_map(|measured| &measured.costs) {
        contenders.extend((!contenders.contains(name)).then_some(name));
    }
    let head = format!(
        "| case | threads | unit | {} |\n|{}\n",
        contenders.join(" | "),
        " --- |".repeat(3 + contenders.len())
    );
    head + &measured.iter().map(|measured| measured.row(&contenders)).collect::<String>()
}

/// A Markdown table of the ratios that have a target.
pub fn target_table(ratios: &[Ratio]) -> String {
    let row = |ratio: &Ratio| {
        let (target, Ratio { case, threads, peer, ratio }) = (ratio.target()?, ratio);
        let verdict = if *ratio >= target { "met" } else { "**missed**" };
        Some(format!("| `{case}` | {threads} | {peer} | {}× | {target}× | {verdict} |\n", rounded(*ratio)))
    };
    let head = "| case | threads | peer | ratio | target | |\n| --- | --- | --- | --- | --- | --- |\n";
    head.to_owned() + &ratios.iter().filter_map(row).collect::<String>()
}
