//! Random histories of a fake server, through the real client, adapters and `Controller`, on paused time.

mod forms;
mod server;
mod workload;

use fastrand::Rng;
use forms::Form;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    runtime::controller::{Action, Config},
};
use kube_lockfree::{
    Cache, CacheEvent, DependencyGraph, Error, ErrorKind, Health, OnDemandCache, Packed, Tracker, Watchable,
    source::BoxSource,
};
use server::Server;
use std::{
    collections::{BTreeSet, HashMap},
    io,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{sleep, timeout};
use workload::{
    Inputs, Seen, name_in, random_object, stamp, stamps, tracked_in, truth, without_last_good_states,
};

/// A cache whose watches have been cut off for this long must not be healthy.
const LONGEST_BLINDNESS: Duration = Duration::from_secs(150);

/// How large a history is.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// The names that owners may have, and inputs too. At least 2.
    pub names: usize,
    /// Random steps before the cluster goes quiet.
    pub steps: usize,
}

/// What happened in one history.
#[derive(Debug)]
pub struct Report {
    /// Owners that existed at rest.
    pub owners: usize,
    /// Writes to the simulated server.
    pub changes: usize,
    /// Reconciles started.
    pub reconciles: usize,
    /// Relists completed.
    pub relists: u64,
    /// Times that a cache's health was checked after it had been cut off for 150 s.
    pub long_outages: usize,
    /// Reads that failed.
    pub failed_reads: usize,
    /// Whole objects that were asked for.
    pub fetches: u64,
    /// `OWNER: CAUSES` for each reconcile.
    pub causes: Vec<String>,
    /// The objects with the most readers at rest, if the seed is odd.
    pub most_read: Vec<String>,
    /// Every broken promise. There should be none.
    pub faults: Vec<String>,
}

struct Context<F: Form> {
    tracker: Tracker<ConfigMap>,
    inputs: Inputs<F>,
    record: Mutex<Record>,
}

struct Record {
    rng: Rng,
    causes: Vec<String>,
    failed_reads: usize,
    last_seen: HashMap<String, Seen>,
}

async fn reconcile<F: Form>(owner: Arc<ConfigMap>, context: Arc<Context<F>>) -> io::Result<Action> {
    let (pause, dice) = {
        let mut record = context.record.lock().unwrap();
        record.causes.push(format!("{}: {}", owner.name_any(), context.tracker.take_causes(&owner)));
        (Duration::from_millis(record.rng.u64(..20)), record.rng.u8(..12))
    };
    let reads = context.tracker.begin(&owner);
    // Now and then the reconcile is cancelled between two reads, or fails after them.
    let patience = if dice == 0 { pause * 3 / 2 } else { Duration::MAX };
    let outcome = timeout(patience, context.inputs.read(&owner, &context.tracker, &reads, pause)).await?;
    if dice == 1 {
        return Err(io::Error::other("simulated failure"));
    }
    // A failed read asks for no requeue, so only the tracker can make up for it.
    let mut record = context.record.lock().unwrap();
    record.failed_reads += usize::from(outcome.is_err());
    let seen = outcome.unwrap_or_else(|error| Seen::from([format!("{:?}", error.kind())]));
    record.last_seen.insert(owner.name_any(), seen);
    reads.finish();
    Ok(Action::await_change())
}

/// Plays the history that `seed` stands for. By turns its inputs are in an ordinary, a packed and an on-demand cache.
pub fn run(seed: u64, scale: Scale) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let (runtime, rng) = (runtime.expect("a runtime without I/O builds"), Rng::with_seed(seed));
    let keeps_graph = seed % 2 == 1;
    match seed % 3 {
        0 => runtime.block_on(play::<Cache<ConfigMap>>(rng, scale, keeps_graph)),
        1 => runtime.block_on(play::<Cache<Packed<ConfigMap>>>(rng, scale, keeps_graph)),
        _ => runtime.block_on(play::<OnDemandCache<ConfigMap>>(rng, scale, keeps_graph)),
    }
}

async fn play<F: Form>(mut rng: Rng, scale: Scale, keeps_graph: bool) -> Report {
    let (mut owner_server, mut input_server) = (Server::default(), Server::default());
    let lag_limit = [2, 10, 65_536, 65_536][rng.usize(..4)];
    let mut config = || Server::random_config(scale.names, &mut rng);
    let owners: Cache<ConfigMap> =
        Cache::builder().lag_limit(lag_limit).watch(owner_server.api(), config()).build();
    // Two overlapping selectors, so that objects move between watches.
    let configs = [config().labels("tier!=web"), config().labels("tier!=db")];
    let form = F::start(&input_server, configs, lag_limit, &mut rng);
    let inputs = form.cache().clone();
    let mut replica = Replica { events: inputs.subscribe(), stamps: BTreeSet::new(), is_consistent: true };

    // A controller with no inputs has its store filled in another way, which this one plays.
    let _unpolled = rng.bool().then(|| owners.controller().build());
    // `owns` also holds reconciles back until the inputs are ready.
    let builder = owners.controller().owns(&inputs);
    let builder = if keeps_graph { builder.keep_graph() } else { builder };
    let record = Mutex::new(Record {
        rng: rng.fork(),
        causes: Vec::new(),
        failed_reads: 0,
        last_seen: HashMap::new(),
    });
    let context = Arc::new(Context { tracker: builder.tracker(), inputs: Inputs::new(form), record });
    let controller =
        builder.build().with_config(Config::default().concurrency(rng.u16(..4) * scale.names as u16 / 4));
    let retry = |_, _: &io::Error, _| Action::requeue(Duration::from_secs(1));
    let mut controller = pin!(controller.run(reconcile, retry, Arc::clone(&context)).for_each(async |_| ()));

    let (mut long_outages, mut faults) = (0, Vec::new());
    for _ in 0..scale.steps {
        let server = if rng.u8(..3) == 0 { &mut owner_server } else { &mut input_server };
        match rng.u8(..10) {
            0..4 => change(server, scale.names, &mut rng),
            4..7 => server.disturb(&mut rng, scale.names / 2),
            // While only this sleeps, the controller is a stalled subscriber.
            7 => sleep(Duration::from_millis(rng.u64(..400))).await,
            8 if rng.bool() => replica.catch_up(),
            8 if !server.cut_off_for().is_zero() => {
                let rest = LONGEST_BLINDNESS.saturating_sub(server.cut_off_for());
                timeout(rest, &mut controller).await.expect_err("the controller keeps running");
            }
            _ => drop(timeout(Duration::from_millis(1 << rng.u8(..15)), &mut controller).await),
        }
        for (server, health) in [(&owner_server, owners.health()), (&input_server, inputs.health())] {
            if server.cut_off_for() >= LONGEST_BLINDNESS {
                long_outages += 1;
                // Bad objects alone would keep it from `Healthy`, and prove nothing.
                if health.errors().iter().all(|error| error.object().is_some()) {
                    faults.push(format!("{health} after {:?} cut off", server.cut_off_for()));
                }
            }
        }
    }

    // Long enough to reopen a silent watch, and then to relist.
    owner_server.calm_down();
    input_server.calm_down();
    timeout(LONGEST_BLINDNESS, &mut controller).await.expect_err("the controller keeps running");
    replica.catch_up();
    let mut report = judge(&owner_server, &input_server, &context, &replica);
    faults.extend(judge_health(&owner_server, &owners, true));
    faults.extend(judge_health(&input_server, &inputs, F::DECODES_ALL));
    report.relists += owners.stats().relists;
    report.long_outages = long_outages;
    report.faults.extend(faults);

    owner_server.delete(&Vec::from_iter(0..scale.names));
    timeout(Duration::from_secs(20), &mut controller).await.expect_err("the controller keeps running");
    if context.tracker.edges() > 0 {
        report.faults.push(format!("{} edges outlived their owners", context.tracker.edges()));
    }
    if let Some(held @ 1..) = inputs.stats().held {
        report.faults.push(format!("{held} objects outlived their readers"));
    }
    report
}

/// At rest only bad objects are errors: all of them, if the cache decodes all.
fn judge_health<K: Watchable>(server: &Server, cache: &Cache<K>, decodes_all: bool) -> Option<String> {
    let health = cache.health();
    let is_true = |error: &Error| {
        error.kind() == ErrorKind::Undecodable && error.object().is_some_and(|(_, name)| server.is_bad(name))
    };
    let is_whole =
        cache.undecodable().len() == server.bad.len() && (health == Health::Healthy) == server.bad.is_empty();
    (!health.is_ready() || !health.errors().iter().all(is_true) || decodes_all && !is_whole)
        .then(|| format!("{health} at rest, with {} bad objects", server.bad.len()))
}

/// Edits, spoils, deletes, re-creates, or creates and at once deletes. A delete may take neighbours with it.
fn change(server: &mut Server, names: usize, rng: &mut Rng) {
    let number = rng.usize(..names);
    let exists_in_turn: &[bool] =
        [&[true][..], &[true], &[true], &[true], &[false], &[false, true], &[true, false]][rng.usize(..7)];
    for exists in exists_in_turn {
        if *exists {
            server.put(number, random_object(number, names, rng), rng.u8(..10) == 0);
        } else {
            let count = if rng.u8(..4) == 0 { 3 } else { 1 };
            server.delete(&Vec::from_iter((number..names).take(count)));
        }
    }
}

fn judge<F: Form>(
    owners: &Server,
    inputs: &Server,
    context: &Context<F>,
    replica: &Replica<F::Stored>,
) -> Report {
    let record = context.record.lock().unwrap();
    let good_owners = owners.objects.values().filter(|owner| !owners.is_bad(&owner.name_any()));
    let stale = good_owners.filter_map(|owner| {
        let seen =
            record.last_seen.get(&owner.name_any()).map(|seen| without_last_good_states(seen, owner, inputs));
        let truth = truth(owner, inputs);
        (seen.as_ref() != Some(&truth)).then(|| format!("{} saw {seen:?}, not {truth:?}", owner.name_any()))
    });
    let mut faults: Vec<String> = stale.collect();
    let is_good = |stamp: &&String| !inputs.is_bad(name_in(stamp));
    let stamps = BTreeSet::from_iter(inputs.objects.values().map(stamp));
    if !replica.is_consistent || !replica.stamps.iter().filter(is_good).eq(stamps.iter().filter(is_good)) {
        faults.push("a subscriber's events do not add up to the cluster".into());
    }
    let graph = context.tracker.graph();
    faults.extend(graph.iter().flat_map(|graph| judge_graph(graph, owners, inputs)));
    let most_read = graph.into_iter().flat_map(|graph| graph.most_read(5).inputs);
    Report {
        owners: owners.objects.len(),
        changes: owners.changes + inputs.changes,
        reconciles: record.causes.len(),
        causes: record.causes.clone(),
        most_read: most_read.map(|input| format!("{input}, by {}", input.readers.len())).collect(),
        relists: context.inputs.form.cache().stats().relists,
        fetches: context.inputs.form.cache().stats().fetches,
        long_outages: 0,
        failed_reads: record.failed_reads,
        faults,
    }
}

/// The graph has each object that an owner must have seen through a tracked read.
fn judge_graph(graph: &DependencyGraph, owners: &Server, inputs: &Server) -> Vec<String> {
    let name_of = |path: &str| path.split_once('/').map_or(path, |(_, name)| name).to_owned();
    let mut edges: BTreeSet<(String, String)> = BTreeSet::new();
    for input in &graph.inputs {
        for reader in &input.readers {
            edges.extend(input.objects.iter().map(|object| (name_of(reader), name_of(object))));
        }
    }
    let mut faults = Vec::new();
    for owner in owners.objects.values().filter(|owner| !owners.is_bad(&owner.name_any())) {
        let unknown =
            tracked_in(&truth(owner, inputs), owner).into_iter().map(|input| (owner.name_any(), input));
        faults.extend(
            unknown.filter(|edge| !edges.contains(edge)).map(|edge| format!("the graph lacks {edge:?}")),
        );
    }
    faults
}

/// A subscriber that rebuilds the cache from its events, and seldom looks at them.
struct Replica<K> {
    events: BoxSource<CacheEvent<K>, Error>,
    stamps: BTreeSet<String>,
    is_consistent: bool,
}

impl<K: Watchable> Replica<K> {
    fn catch_up(&mut self) {
        while let Some(event) = self.events.next().now_or_never().flatten() {
            match event {
                Ok(CacheEvent::Initial(all) | CacheEvent::Resync(all)) => {
                    self.stamps = BTreeSet::from_iter(stamps(&all));
                }
                Ok(CacheEvent::Added(new)) => self.is_consistent &= self.stamps.insert(stamp(&*new)),
                Ok(CacheEvent::Deleted(old)) => self.is_consistent &= self.stamps.remove(&stamp(&*old)),
                Ok(CacheEvent::Updated { old, new }) => {
                    self.is_consistent &=
                        self.stamps.remove(&stamp(&*old)) && self.stamps.insert(stamp(&*new));
                }
                Err(_) => {}
            }
        }
    }
}
