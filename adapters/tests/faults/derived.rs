//! Derived collections whose inputs are refused, or hold bad objects.

use crate::*;
use kube_lockfree::{Derived, Error, KeyRef, ObjectKey};

type Copies = Derived<ObjectKey, String>;

fn of_two_namespaces(server: &Cluster, name: &str) -> Cache<ConfigMap> {
    let watch =
        |builder: CacheBuilder<_>, namespace| builder.watch(within(server, namespace), Config::default());
    ["ns", "other"].into_iter().fold(Cache::builder().name(name), watch).build()
}

fn text(map: &ConfigMap) -> String {
    map.data.as_ref().unwrap()["value"].clone()
}

/// For each object of `source`, the value of its namesake in `input`. It takes any error for absence.
fn copies(source: &Cache<ConfigMap>, input: &Cache<ConfigMap>) -> Copies {
    let input = input.clone();
    Derived::map("copies", source, move |inputs, key, _| {
        let KeyRef { namespace, name } = key.as_key_ref();
        Ok(inputs.get(&input.part(text), namespace, name).ok().flatten())
    })
}

fn rows(copies: &Copies) -> Vec<String> {
    let mut rows = Vec::from_iter(copies.snapshot().iter().map(|(key, value)| format!("{key} {value}")));
    rows.sort();
    rows
}

/// One owner's tracked reads of a collection.
struct Reader {
    tracker: Tracker<ConfigMap>,
    reads: Reads,
    copies: Copies,
}

impl Reader {
    async fn of(copies: &Copies) -> Self {
        let (_, owners) = cached(&["ns/owner"]).await;
        let mut tracker = Tracker::start(owners.controller()).await;
        Self { reads: tracker.reads("ns/owner").await, tracker, copies: copies.clone() }
    }

    async fn get(&self, namespace: &str, name: &str) -> String {
        let row = self.reads.get(&self.copies.part(String::clone), namespace, name).await;
        row.map_or_else(|error| format!("{:?}", error.kind()), |row| row.unwrap_or("none".into()))
    }

    async fn count(&self) -> Result<usize, ErrorKind> {
        let rows = self.reads.list(&self.copies, &Query::all()).await;
        rows.map(|rows| rows.len()).map_err(|error| error.kind())
    }

    /// The reads that follow belong to the next reconcile.
    async fn was_triggered(&mut self) -> bool {
        let triggered = self.tracker.take_triggered().await;
        self.reads = self.tracker.reads("ns/owner").await;
        !triggered.is_empty()
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_namespace_of_the_source_or_an_input_keeps_its_rows_and_says_so() {
    for refuses_the_source in [true, false] {
        let [of_source, of_input] = [(); 2].map(|()| server_with(&["ns/a", "other/b"]));
        let input = of_two_namespaces(&of_input, "input");
        let copies = copies(&of_two_namespaces(&of_source, "source"), &input);
        let count = Derived::single("count", move |inputs| Ok(inputs.list(&input, &Query::all())?.len()));
        let (mut reader, mut events) = (Reader::of(&copies).await, copies.subscribe());
        assert_eq!(reader.get("other", "b").await, "first");

        let refusing = if refuses_the_source { &of_source } else { &of_input };
        refuse(refusing, "other", 403);
        refusing.remove(&["other/b"]);
        of_input.put("ns/a", good("second"));
        pass(20).await;
        assert_eq!(rows(&copies), ["ns/a second", "other/b first"]);
        assert_eq!(count.value(), Some(2.into()));
        assert!(matches!(copies.health(), Health::Degraded(_)));
        assert_eq!(error_kinds(&copies.health()), [ErrorKind::Forbidden; 2]);
        assert_eq!(Vec::from_iter(copies.failures().iter().map(Error::object)), [Some(("other", "b"))]);
        assert!(support::drain(&mut events).contains(&"Forbidden".into()));
        assert!(reader.was_triggered().await);
        assert_eq!([reader.get("ns", "a").await, reader.get("other", "b").await], ["second", "Forbidden"]);
        assert_eq!(reader.count().await, Err(ErrorKind::Forbidden));

        refusing.mend();
        pass(20).await;
        assert_eq!((rows(&copies), copies.health()), (vec!["ns/a second".into()], Health::Healthy));
        assert!(reader.was_triggered().await);
        assert_eq!(reader.get("other", "b").await, "none");
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_or_an_input_that_is_refused_as_a_whole_never_passes_for_empty() {
    for refuses_the_source in [true, false] {
        let [of_source, of_input] = [(); 2].map(|()| server_with(&["ns/a"]));
        let refusing = if refuses_the_source { &of_source } else { &of_input };
        refusing.answer(|_| Answer::Status(403));
        let copies = copies(&everywhere(&of_source).build(), &everywhere(&of_input).build());
        let input = copies.clone();
        let count = Derived::single("count", move |inputs| Ok(inputs.list(&input, &Query::all())?.len()));
        let mut reader = Reader::of(&copies).await;
        pass(120).await;
        assert!(count.ready().now_or_never().is_none());
        assert!(matches!(count.health(), Health::Starting(_)));
        assert_eq!((count.value(), reader.count().await), (None, Err(ErrorKind::Forbidden)));

        refusing.mend();
        count.ready().await.unwrap();
        assert_eq!(count.value(), Some(1.into()));
        assert!(reader.was_triggered().await);
        assert_eq!(reader.count().await, Ok(1));

        refusing.answer(|_| Answer::Status(403));
        refusing.each_watch(Connection::close);
        pass(40).await;
        assert_eq!((rows(&copies), count.value()), (vec!["ns/a first".into()], Some(1.into())));
        assert!(matches!(count.health(), Health::Stale(_)));
        assert!(reader.was_triggered().await);
        let of_no_source_row = if refuses_the_source { "Forbidden" } else { "none" };
        assert_eq!(
            [reader.get("ns", "a").await, reader.get("ns", "new").await],
            ["Forbidden", of_no_source_row]
        );

        refusing.mend();
        pass(20).await;
        assert!(reader.was_triggered().await);
        assert_eq!([reader.get("ns", "a").await, reader.get("ns", "new").await], ["first", "none"]);
        assert_eq!(count.health(), Health::Healthy);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_list_hangs_holds_up_only_the_rows_that_read_it() {
    let (of_source, source) = cached(&["ns/a"]).await;
    let of_input = server_with(&["ns/a", "other/b"]);
    of_input.answer(|it| if it.namespace() == Some("other") { Answer::Hang } else { Answer::Serve });
    let copies = copies(&source, &of_two_namespaces(&of_input, "input"));
    let reader = Reader::of(&copies).await;
    of_source.put("other/b", good(""));
    for (seconds, kind) in [(1, ErrorKind::Unlisted), (60, ErrorKind::TimedOut)] {
        of_input.put("ns/a", good(&seconds.to_string()));
        pass(seconds).await;
        assert_eq!(reader.get("ns", "a").now_or_never(), Some(seconds.to_string()));
        assert_eq!(copies.failures().len(), 1);
        assert!([kind, ErrorKind::Unavailable].contains(&copies.failures()[0].kind()), "{}", copies.health());
        assert_eq!(reader.count().now_or_never().is_none(), kind == ErrorKind::Unlisted);
    }
    of_input.mend();
    within_seconds(90, "the row is computed", || rows(&copies) == ["ns/a 60", "other/b first"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_does_not_deserialize_spoils_only_its_own_row_and_is_never_printed() {
    let (log, (server, source)) = (Log::start(), cached(&["ns/a", "ns/b"]).await);
    server.put("ns/never", bad());
    let values = Derived::map("values", &source, |_, _, map| Ok(Some(text(map))));
    let mut reader = Reader::of(&values).await;
    assert_eq!([reader.get("ns", "a").await, reader.get("ns", "never").await], ["first", "Undecodable"]);
    server.put("ns/a", bad());
    server.put("ns/b", good("second"));
    pass(1).await;
    assert!(reader.was_triggered().await);
    assert_eq!(rows(&values), ["ns/a first", "ns/b second"]);
    assert_eq!([reader.get("ns", "a").await, reader.get("ns", "b").await], ["Undecodable", "second"]);
    assert_eq!(log.lines_with("a derived row has failed").len(), 2);
    assert_eq!(log.lines_with("hunter2"), NOTHING);

    server.put("ns/a", good("first"));
    server.remove(&["ns/never"]);
    pass(1).await;
    assert!(reader.was_triggered().await);
    assert_eq!(values.health(), Health::Healthy);
}
