//! What bursts, large lists and many watches cost, in counts.

use crate::*;
use futures::{StreamExt, channel::oneshot, stream};
use kube::{Resource, core::ObjectMeta, runtime::watcher::Event};
use serde::{Deserialize, Deserializer};
use std::{
    cell::Cell,
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use support::idle;
use tokio::{sync::mpsc, task::yield_now};

/// More than a controller takes from its queue in one turn.
const READERS: usize = 700;

async fn readers_of(cache: &Cache<ConfigMap>, namespace: &'static str, count: usize) -> Readers {
    let names = Vec::from_iter((0..count).map(|number| format!("reader{number}")));
    let mut plans = Vec::from_iter(names.iter().map(|name| (name.as_str(), Read::Get(namespace, "hot"))));
    plans.push(("bystander", Read::Get("ns", "calm")));
    let readers = Readers::start(cache, &plans).await;
    assert_eq!(readers.after(2).await.len(), count + 1);
    readers
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_edits_runs_each_reader_once() {
    let (server, cache) = cached(&["ns/hot"]).await;
    let readers = readers_of(&cache, "ns", READERS).await;
    (1..=200).for_each(|edit| drop(server.put("ns/hot", good(&edit.to_string()))));
    let outcomes = readers.after(2).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.ends_with(" 200")).count(), READERS);
    assert_eq!(outcomes.len(), READERS);
}

/// On the real clock, as a paused one stands still while the input keeps the runtime busy.
#[tokio::test]
async fn an_input_that_never_rests_starves_neither_its_readers_nor_anybody_else() {
    let edit = |name: &str, version: usize| {
        let mut object = good("");
        object["metadata"] =
            json!({ "namespace": "ns", "name": name, "resourceVersion": version.to_string() });
        Ok(Event::Apply(serde_json::from_value::<ConfigMap>(object).unwrap()))
    };
    let (begin, begun) = oneshot::channel::<()>();
    let edits =
        stream::iter(1..).map(move |version| edit(if version == 1000 { "calm" } else { "hot" }, version));
    let events =
        stream::iter([Ok(Event::Init), Ok(Event::InitDone)]).chain(begun.map(|_| edits).flatten_stream());
    let cache = Cache::builder().stream(events).build();
    let readers = readers_of(&cache, "ns", READERS).await;

    begin.send(()).unwrap();
    let mut reconciled: BTreeSet<String> = BTreeSet::new();
    while reconciled.len() <= READERS {
        assert!(cache.stats().events < 50_000, "only {} have run", reconciled.len());
        yield_now().await;
        let outcomes = mem::take(&mut *readers.outcomes.lock().unwrap());
        reconciled.extend(outcomes.iter().map(|outcome| outcome.split(' ').next().unwrap().to_owned()));
    }
}

#[tokio::test(start_paused = true)]
async fn watches_that_come_and_go_run_no_reader_of_a_refused_namespace() {
    let server = server_with(&[]);
    server.answer(|it| if it.namespace() == Some("refused") { Answer::Status(403) } else { Answer::Serve });
    let cache = Cache::watch(within(&server, "ns"), Config::default());
    cache.add_watch(within(&server, "refused"), Config::default());
    let readers = readers_of(&cache, "refused", 10).await;
    for number in 0..10 {
        let watch = cache.add_watch(within(&server, &format!("other{number}")), Config::default());
        pass(1).await;
        cache.remove_watch(watch);
    }
    assert_eq!(readers.after(2).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn idle_watches_share_one_cheap_rewind_check_which_finds_a_restore_for_all() {
    let server = server_with(&["ns0/a", "ns49/a"]);
    let (backup, cache) = (server.back_up(), Cache::<ConfigMap>::builder().build());
    (0..50)
        .for_each(|number| _ = cache.add_watch(within(&server, &format!("ns{number}")), Config::default()));
    pass(1).await;
    server.put("ns0/later", good(""));
    server.put("ns49/later", good(""));
    pass(600).await;
    let checks = server.requests_to(Purpose::Probe);
    assert!((20..=24).contains(&checks.len()), "{} checks", checks.len());
    assert!(checks.iter().all(|check| check.parameter("fieldSelector").starts_with("metadata.name=")));
    let periods = BTreeSet::from_iter(checks.windows(2).map(|pair| pair[1].at() - pair[0].at()));
    assert!(periods.len() > 10, "no jitter: {periods:?}");
    assert_eq!(server.requests_to(Purpose::List).len(), 50);

    server.restore(&backup);
    within_seconds(40, "both are gone", || names(cache.snapshot()) == ["a", "a"]).await;
}

#[tokio::test(start_paused = true)]
async fn watches_that_are_ready_at_once_are_each_polled_a_few_times() {
    const WATCHES: usize = 2000;
    let (polls, mut builder) = (Arc::new(AtomicUsize::new(0)), Cache::<ConfigMap>::builder());
    let mut senders = Vec::new();
    for _ in 0..WATCHES {
        // Tokio's channel spends the task's budget, as a response's body does.
        let ((sender, mut events), polls) = (mpsc::unbounded_channel(), Arc::clone(&polls));
        [Event::Init, Event::InitDone].into_iter().for_each(|event| sender.send(Ok(event)).unwrap());
        senders.push(sender);
        builder = builder.stream(stream::poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            events.poll_recv(cx)
        }));
    }
    builder.build().ready().await.unwrap();
    let polls = polls.load(Relaxed);
    assert!(polls <= 4 * WATCHES, "{polls} polls");
}

thread_local! {
    static DECODED: Cell<usize> = const { Cell::new(0) };
    /// Objects that this thread has decoded, cloned, indexed or freed.
    static HANDLED: Cell<usize> = const { Cell::new(0) };
}

fn handle() {
    HANDLED.set(HANDLED.get() + 1);
}

#[derive(Debug, Resource)]
#[resource(inherit = ConfigMap)]
struct Counted {
    metadata: ObjectMeta,
}

impl<'de> Deserialize<'de> for Counted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DECODED.set(DECODED.get() + 1);
        handle();
        Ok(Self { metadata: ConfigMap::deserialize(deserializer)?.metadata })
    }
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        handle();
        Self { metadata: self.metadata.clone() }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        handle();
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_and_a_second_watch_decode_only_what_has_changed() {
    let server = server_with(&["ns/a", "ns/b", "ns/c"]);
    let cache: Cache<Counted> = Cache::watch(Api::all(server.client()), Config::default());
    let decoded = async || {
        pass(3).await;
        DECODED.take()
    };
    assert_eq!(decoded().await, 3);
    cache.relist();
    cache.add_watch(Api::namespaced(server.client(), "ns"), Config::default());
    assert_eq!(decoded().await, 0);
    server.put("ns/a", good("second"));
    assert_eq!(decoded().await, 1);
    server.alter::<ConfigMap>("ns", "b", |object| object["data"]["value"] = "defaulted".into());
    cache.relist();
    assert_eq!(decoded().await, 1);
    assert_eq!(server.requests_to(Purpose::List).len(), 5);
}

/// The most that is handled between two turns of this task, until `is_done`.
async fn most_handled_in_one_turn(is_done: impl Fn() -> bool) -> usize {
    let mut most = 0;
    while !is_done() {
        yield_now().await;
        most = HANDLED.take().max(most);
    }
    most
}

#[tokio::test]
async fn no_poll_handles_more_than_a_slice_of_a_large_list() {
    const OBJECTS: usize = 12_000;
    let paths = Vec::from_iter((0..OBJECTS).map(|number| format!("ns/{number}")));
    let paths = Vec::from_iter(paths.iter().map(String::as_str));
    for waits_for_an_input in [false, true] {
        let (server, in_one_page) = (server_with(&paths), Config { page_size: None, ..Config::default() });
        let cache: Cache<Counted> = Cache::watch(Api::all(server.client()), in_one_page);
        let _index = cache.add_index(|_| [handle()]);
        let input = waits_for_an_input.then(|| everywhere(&server_with(&[])).build());
        let builder = input.iter().fold(cache.controller(), |builder, input| builder.waits_for(input));
        let (running, reconciled) = (Running::start(builder, idle), Cell::new(0));
        let of_the_list = most_handled_in_one_turn(|| {
            reconciled.update(|count| count + running.take().len());
            reconciled.get() >= OBJECTS
        });
        let of_the_list = of_the_list.await;

        let old = Vec::from_iter(cache.snapshot().into_iter().map(|object| Arc::downgrade(&object)));
        server.each_watch(|watch| watch.hold(true));
        server.remove(&paths);
        cache.relist();
        let of_the_relist = most_handled_in_one_turn(|| old.iter().all(|it| it.strong_count() == 0)).await;
        assert!(of_the_list < OBJECTS / 2, "{of_the_list} in a list");
        assert!(of_the_relist < OBJECTS / 2, "{of_the_relist} in a relist");
    }
}
