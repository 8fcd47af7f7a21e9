//! Random histories of an in-memory cluster, through the real client, caches and controller, on paused time.

mod children;
mod forms;
mod server;
mod workload;

use anyhow::{Result, bail};
use children::{Writer, count_children, delete_a_child};
use fastrand::Rng;
use forms::Form;
use futures::{FutureExt, StreamExt, future::pending};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_lockfree::{
    Action, Cache, CacheEvent, ControllerHandle, DependencyGraph, Error, ErrorKind, Health, OnDemandCache,
    Packed, Reads, Watchable, source::BoxSource,
};
use server::Server;
use std::{
    collections::{BTreeSet, HashMap},
    panic::resume_unwind,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};
use tokio::time::{sleep, timeout};
use workload::{
    Inputs, Seen, name_in, random_object, stamp, stamps, tracked_in, truth, without_last_good_states,
};

/// A cache whose watches have been cut off for this long must not be healthy.
const LONGEST_BLINDNESS: Duration = Duration::from_secs(150);

/// Longer than the longest backoff.
const TIME_TO_RETRY: Duration = Duration::from_secs(330);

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
    /// Reconciles that panicked.
    pub panics: usize,
    /// Reconciles that hung.
    pub hangs: usize,
    /// Children that reconciles had created, at rest.
    pub children: usize,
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
    inputs: Inputs<F>,
    writer: Writer,
    has_timeout: bool,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    /// `None` once reconciles must behave.
    rng: Option<Rng>,
    causes: Vec<String>,
    failed_reads: usize,
    panics: usize,
    hangs: usize,
    running: BTreeSet<String>,
    /// Those whose last reconcile has not succeeded.
    unfinished: BTreeSet<String>,
    last_seen: HashMap<String, Seen>,
}

/// Marks an owner as being reconciled, until it is dropped.
struct Running<'a>(&'a Mutex<Record>, String);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).running.remove(&self.1);
    }
}

async fn reconcile<F: Form>(owner: Arc<ConfigMap>, reads: Reads, context: Arc<Context<F>>) -> Result<Action> {
    let (pause, dice) = {
        let mut record = context.record.lock().unwrap();
        record.causes.push(format!("{}: {}", owner.name_any(), reads.causes()));
        record.unfinished.insert(owner.name_any());
        if !record.running.insert(owner.name_any()) {
            context.writer.faults.lock().unwrap().push(format!("{} ran twice at once", owner.name_any()));
        }
        let (pause, dice) = record.rng.as_mut().map_or((1, u8::MAX), |rng| (rng.u64(..20), rng.u8(..24)));
        record.panics += usize::from(matches!(dice, 4 | 5));
        record.hangs += usize::from(dice == 6);
        (Duration::from_millis(pause), dice)
    };
    let _running = Running(&context.record, owner.name_any());
    // Now and then the reconcile is cancelled between two reads, or fails, panics or hangs after them.
    let patience = if dice < 2 { pause * 3 / 2 } else { Duration::MAX };
    let outcome = timeout(patience, context.inputs.read(&owner, &reads, pause)).await?;
    match dice {
        2 | 3 => bail!("simulated failure"),
        // Unlike `panic!`, this prints nothing.
        4 | 5 => resume_unwind(Box::new(())),
        6 if context.has_timeout => pending().await,
        6 => sleep(Duration::from_secs(100)).await,
        _ => {}
    }
    // A failed read asks for no requeue, so only its dependency can make up for it.
    {
        let mut record = context.record.lock().unwrap();
        record.failed_reads += usize::from(outcome.is_err());
        let seen = outcome.unwrap_or_else(|error| Seen::from([format!("{:?}", error.kind())]));
        record.last_seen.insert(owner.name_any(), seen);
    }
    // A write that the server never answers would otherwise hang for ever.
    timeout(Duration::from_secs(60), context.writer.write(&owner, &reads)).await??;
    context.record.lock().unwrap().unfinished.remove(&owner.name_any());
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
    let [mut owner_server, mut input_server, mut child_server]: [Server; 3] = [(); 3].map(|()| Server::new());
    let lag_limit = [2, 10, 65_536, 65_536][rng.usize(..4)];
    let mut config = || Server::random_config(scale.names, &mut rng);
    let owners: Cache<ConfigMap> =
        Cache::builder().lag_limit(lag_limit).watch(owner_server.api(), config()).build();
    // Two overlapping selectors, so that objects move between watches.
    let configs = [config().labels("tier!=web"), config().labels("tier!=db")];
    let form = F::start(&input_server, configs, lag_limit, &mut rng);
    let inputs = form.cache().clone();
    let mut replica = Replica { events: inputs.subscribe(), stamps: BTreeSet::new(), is_consistent: true };

    // `owns` also holds reconciles back until the inputs are ready.
    let mut builder = owners.controller().owns(&inputs).concurrency(rng.u16(..4) * scale.names as u16 / 4);
    let has_timeout = rng.bool();
    if keeps_graph {
        builder = builder.keep_graph();
    }
    if has_timeout {
        builder = builder.timeout(Duration::from_secs(45));
    }
    if rng.bool() {
        builder = builder.skip_own_writes();
    }
    if rng.u8(..4) == 0 {
        builder = builder.debounce(Duration::from_millis(rng.u64(..300)));
    }
    let context = Arc::new(Context {
        inputs: Inputs::new(form),
        writer: Writer::new(&owner_server, &child_server),
        has_timeout,
        record: Mutex::new(Record { rng: Some(rng.fork()), ..Record::default() }),
    });
    let (handle, mut controller) = (builder.handle(), builder.run(reconcile, Arc::clone(&context)));
    if rng.bool() {
        controller = controller.error_policy(|_, _, _| Action::requeue(Duration::from_secs(1)));
    }
    let controller = tokio::spawn(controller);

    let (mut long_outages, mut faults) = (0, Vec::new());
    for _ in 0..scale.steps {
        let server = if rng.u8(..3) == 0 { &mut owner_server } else { &mut input_server };
        match rng.u8(..12) {
            0..4 => change(server, scale.names, &mut rng),
            4..7 => server.disturb(&mut rng, scale.names / 2),
            7 => sleep(Duration::from_millis(rng.u64(..400))).await,
            8 if rng.bool() => replica.catch_up(),
            8 if !server.cut_off_for().is_zero() => {
                sleep(LONGEST_BLINDNESS.saturating_sub(server.cut_off_for())).await;
            }
            9 if rng.u8(..3) == 0 => delete_a_child(&child_server, &mut rng),
            9 | 10 => child_server.disturb(&mut rng, scale.names / 2),
            _ => sleep(Duration::from_millis(1 << rng.u8(..15))).await,
        }
        if count_children(&child_server).values().any(|count| *count > 1) {
            faults.push("an owner has two children".into());
        }
        for (server, health) in [(&mut owner_server, owners.health()), (&mut input_server, inputs.health())] {
            server.cut_off_late_watches();
            if server.cut_off_for() >= LONGEST_BLINDNESS {
                long_outages += 1;
                // Bad objects alone would keep it from `Healthy`, and prove nothing.
                if health.errors().iter().all(|error| error.object().is_some()) {
                    faults.push(format!("{health} after {:?} cut off", server.cut_off_for()));
                }
            }
        }
    }

    // Long enough to reopen a silent watch, to relist, and then to retry.
    for server in [&mut owner_server, &mut input_server, &mut child_server] {
        server.calm_down();
    }
    context.record.lock().unwrap().rng = None;
    sleep(LONGEST_BLINDNESS).await;
    let must_be_retried = |owner: &ConfigMap| {
        !owner_server.is_bad(&owner.name_any())
            && context.record.lock().unwrap().unfinished.contains(&owner.name_any())
    };
    if owner_server.objects.values().any(must_be_retried) {
        sleep(TIME_TO_RETRY).await;
    }
    replica.catch_up();
    let mut report = judge([&owner_server, &input_server, &child_server], &context, &handle, &replica);
    faults.extend(judge_health(&owner_server, &owners, true));
    faults.extend(judge_health(&input_server, &inputs, F::DECODES_ALL));
    report.relists += owners.stats().relists;
    report.long_outages = long_outages;
    report.faults.extend(faults);

    owner_server.delete(&Vec::from_iter(0..scale.names));
    sleep(Duration::from_secs(20)).await;
    if controller.is_finished() || handle.health() != Health::Healthy {
        report.faults.push(format!("the controller is {} with no owners", handle.health()));
    }
    if handle.edges() > 0 {
        report.faults.push(format!("{} edges outlived their owners", handle.edges()));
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
    [owners, inputs, children]: [&Server; 3],
    context: &Context<F>,
    handle: &ControllerHandle,
    replica: &Replica<F::Stored>,
) -> Report {
    let record = context.record.lock().unwrap();
    let good_owners = owners.objects.values().filter(|owner| !owners.is_bad(&owner.name_any()));
    let stale = good_owners.clone().filter_map(|owner| {
        let seen =
            record.last_seen.get(&owner.name_any()).map(|seen| without_last_good_states(seen, owner, inputs));
        let truth = truth(owner, inputs);
        (seen.as_ref() != Some(&truth)).then(|| format!("{} saw {seen:?}, not {truth:?}", owner.name_any()))
    });
    let mut faults: Vec<String> = stale.collect();
    faults.extend(context.writer.faults.lock().unwrap().drain(..));
    let children = count_children(children);
    for owner in good_owners.filter(|owner| owner.uid().and_then(|uid| children.get(&uid)) != Some(&1)) {
        faults.push(format!("{} has not just one child", owner.name_any()));
    }
    let health = handle.health();
    if !health.errors().iter().all(|error| error.object().is_some_and(|(_, name)| owners.is_bad(name))) {
        faults.push(format!("the controller is {health} at rest"));
    }
    let is_good = |stamp: &&String| !inputs.is_bad(name_in(stamp));
    let stamps = BTreeSet::from_iter(inputs.objects.values().map(stamp));
    if !replica.is_consistent || !replica.stamps.iter().filter(is_good).eq(stamps.iter().filter(is_good)) {
        faults.push("a subscriber's events do not add up to the cluster".into());
    }
    let graph = handle.graph();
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
        panics: record.panics,
        hangs: record.hangs,
        children: children.len(),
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
