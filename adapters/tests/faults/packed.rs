//! Caches of packed objects, beside ordinary ones.

use super::{stripping::applied, *};
use kube::{
    Resource,
    core::{ApiResource, DynamicObject},
    runtime::reflector::ObjectRef,
};
use kube_lockfree::{ChangeFilter, Packed};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type PackedMap = Packed<ConfigMap>;

fn packed(server: &Cluster) -> CacheBuilder<PackedMap> {
    Cache::builder().watch(Api::all(server.client()), Config::default())
}

fn values(map: &ConfigMap) -> Vec<String> {
    map.data.iter().flat_map(|data| data.values().cloned()).collect()
}

fn edit(map: &mut ConfigMap) {
    map.data
        .get_or_insert_default()
        .insert("added".into(), map.metadata.managed_fields.is_some().to_string());
    map.labels_mut().insert("tier".into(), "web".into());
    map.metadata.name = None;
}

fn drop_managed_fields(object: &mut impl Resource) {
    object.meta_mut().managed_fields = None;
}

fn edit_metadata(object: &mut impl Resource) {
    object.annotations_mut().remove("own");
    object.managed_fields_mut().iter_mut().for_each(|entry| entry.manager = None);
}

#[tokio::test(start_paused = true)]
async fn it_unpacks_to_what_an_ordinary_cache_holds_under_each_option() {
    let server = Cluster::new();
    server.put("ns/listed", applied("a"));
    let (plain, packed) = (|| everywhere(&server), || packed(&server));
    let pairs = [
        (plain(), packed()),
        (plain().strip_apply_metadata(), packed().strip_apply_metadata()),
        (plain().transform(drop_managed_fields), packed().transform(drop_managed_fields)),
        (plain().transform(drop_managed_fields), packed().transform_unpacked(drop_managed_fields)),
        (plain().transform(edit_metadata), packed().transform(edit_metadata)),
        (plain().transform(edit), packed().transform_unpacked(edit)),
    ];
    let pairs = pairs.map(|(plain, packed)| (plain.build(), packed.build()));
    pass(2).await;
    for value in ["added", "changed"] {
        server.put("ns/watched", applied(value));
        pass(1).await;
        for (at, (plain, packed)) in pairs.iter().enumerate() {
            for name in ["listed", "watched"] {
                let (plain, packed) = (plain.get("ns", name).unwrap(), packed.get("ns", name).unwrap());
                assert_eq!(packed.unpack().unwrap(), *plain, "pair {at}, {name}");
                assert_eq!(packed.meta().managed_fields, None, "pair {at}, {name}");
                assert_eq!(packed.labels(), plain.labels(), "pair {at}, {name}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_listed_dynamic_object_unpacks_with_its_kind() {
    let (server, kind) = (server_with(&["ns/a"]), ApiResource::erase::<ConfigMap>(&()));
    let cache: Cache<Packed<DynamicObject>> = Cache::builder_with(kind.clone())
        .watch(Api::all_with(server.client(), &kind), Config::default())
        .build();
    pass(1).await;
    assert_eq!(cache.get("ns", "a").unwrap().unpack().unwrap().types.unwrap().kind, "ConfigMap");
}

#[tokio::test(start_paused = true)]
async fn an_index_decodes_each_state_once_and_a_query_none() {
    let (server, decodes) = (server_with(&["ns/a", "ns/b"]), Arc::new(AtomicUsize::new(0)));
    let (cache, counted) = (packed(&server).build(), Arc::clone(&decodes));
    pass(1).await;
    let by_value = cache.add_index_unpacked(move |map| {
        counted.fetch_add(1, Relaxed);
        values(map)
    });
    let by_length =
        cache.add_index_unpacked(|map| Vec::from_iter(values(map).iter().map(|it| it.len().to_string())));
    let _running = Running::start(cache.controller(), support::idle);
    server.put("ns/b", good("second"));
    pass(1).await;
    for _ in 0..3 {
        assert_eq!(names(cache.list(&Query::all().indexed(&by_value, "first"))), ["a"]);
        assert_eq!(names(cache.list(&Query::all().indexed(&by_value, "second"))), ["b"]);
        assert_eq!(names(cache.list(&Query::all().indexed(&by_length, "6"))), ["b"]);
    }
    assert_eq!(decodes.load(Relaxed), 3);
}

#[tokio::test(start_paused = true)]
async fn a_bad_object_fails_to_unpack_and_does_not_pass_for_absent_in_an_index() {
    let (server, log) = (server_with(&["ns/a"]), Log::start());
    let cache = packed(&server).transform_unpacked(|_| ()).build();
    let first = Query::all().indexed(&cache.add_index_unpacked(values), "first");
    let queries = [first.clone(), first.clone().skip_undecodable(), first.in_namespace("other")];
    let (outcomes, read_from) = (Arc::<Mutex<Vec<String>>>::default(), cache.clone());
    let noted = Arc::clone(&outcomes);
    let owners = everywhere(&server_with(&["0", "1", "2"])).build();
    let _running = Running::start(owners.controller(), move |owner, reads| {
        let (cache, noted, at) = (read_from.clone(), Arc::clone(&noted), owner.name_any());
        let query = queries[at.parse::<usize>().unwrap()].clone();
        let reconcile = async move {
            let outcome = reads.list(&cache, &query).await.map(names).map_err(|error| error.kind());
            noted.lock().unwrap().push(format!("{at} {outcome:?}"));
            Ok(())
        };
        reconcile.boxed()
    });
    let after_a_second = async || {
        pass(1).await;
        let mut outcomes = mem::take(&mut *outcomes.lock().unwrap());
        outcomes.sort();
        outcomes
    };
    pass(1).await;
    after_a_second().await;

    server.put("ns/b", bad());
    assert_eq!(after_a_second().await, ["0 Err(Undecodable)", r#"1 Ok(["a"])"#]);
    let error = cache.undecodable().remove(0);
    assert_eq!(error.object(), Some(("ns", "b")));
    assert!(!format!("{error:?} {:?}", cache.get("ns", "b")).contains("hunter2"));
    server.put("ns/b", good("other"));
    assert_eq!(after_a_second().await, [r#"0 Ok(["a"])"#, r#"1 Ok(["a"])"#]);
    assert_eq!(log.lines_with("hunter2"), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_does_not_fit_is_undecodable_once_anything_has_found_that_out() {
    let (server, log) = (server_with(&["ns/a"]), Log::start());
    server.put("ns/b", bad());
    let [unread, unpacked, indexed, indexed_by_hand] = [(); 4].map(|()| packed(&server).build());
    let mut tracker = Tracker::start(unread.controller()).await;
    pass(1).await;
    let _ = indexed.add_index_unpacked(values);
    let _ = indexed_by_hand.add_index(|map| map.unpack().map(|map| values(&map)).unwrap_or_default());
    assert_eq!([unread.health(), unpacked.health()], [Health::Healthy, Health::Healthy]);
    assert_eq!(tracker.reads("ns/a").await.list(&unpacked, &Query::all()).await.unwrap().len(), 2);
    tracker.take_triggered().await;
    unpacked.get("ns", "b").unwrap().unpack().unwrap_err();
    assert_eq!(tracker.take_triggered().await, ["ns/a"], "its list had the object");

    for cache in [&unpacked, &indexed, &indexed_by_hand] {
        assert_eq!(error_kinds(&cache.health()), [ErrorKind::Undecodable]);
        assert_eq!(cache.undecodable()[0].object(), Some(("ns", "b")));
        let (reads, all) = (tracker.reads("ns/a").await, Query::all());
        assert_eq!(reads.get(cache, "ns", "b").await.unwrap_err().kind(), ErrorKind::Undecodable);
        assert_eq!(reads.list(cache, &all).await.unwrap_err().kind(), ErrorKind::Undecodable);
        assert_eq!(names(reads.list(cache, &all.skip_undecodable()).await.unwrap()), ["a"]);
    }
    server.put("ns/b", good("mended"));
    pass(1).await;
    assert!([unpacked, indexed, indexed_by_hand].iter().all(|cache| cache.health() == Health::Healthy));
    assert_eq!(log.lines_with("hunter2"), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn packed_objects_trigger_through_owns_watches_and_filters() {
    let (server, owners) = (Cluster::new(), server_with(&["ns/parent", "ns/named"]));
    let children = packed(&server).build().filtered(ChangeFilter::labels());
    let named_in =
        |child: &PackedMap| child.unpack().map(|map| ObjectRef::new(&values(&map)[0]).within("ns"));
    let builder = packed(&owners).build().controller().owns(&children).watches(&children, named_in);
    let running = Running::start(builder, support::idle);
    pass(2).await;
    running.take();

    let mut child = good("named");
    child["metadata"]["ownerReferences"] =
        json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": "u" }]);
    let both = ["named", "parent"];
    for (child, triggered) in
        [(child.clone(), &both[..]), (child.clone(), &[]), (labelled(child, "a", "b"), &both)]
    {
        server.put("ns/child", child);
        pass(1).await;
        assert_eq!(running.take(), triggered);
    }
}
