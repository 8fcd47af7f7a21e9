//! Where a Secret's bytes are, by a search of the process's whole heap.
//!
//! The allocator wipes what is freed, so whatever is found is in a live allocation. There is one test, as the
//! search must have the process to itself.

#![cfg(all(feature = "packed", target_os = "linux"))]

#[path = "support/tracker.rs"]
mod tracker;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, runtime::watcher::Config};
use kube_lockfree::{Cache, OnDemandCache, Packed};
use kube_lockfree_testing::{Cluster, Connection};
use serde_json::{Value, json};
use std::{alloc::System, fs, hint::black_box, os::unix::fs::FileExt, ptr, time::Duration};
use testbed::Shorthand;
use tokio::time::sleep;
use tracker::Tracker;
use zeroizing_alloc::ZeroAlloc;

#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

/// Random, so that no codec can shorten them.
fn bytes(seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..48).map(|_| rng.u8(..)).collect()
}

fn secret(seed: u64) -> Value {
    let mut secret =
        json!({ "apiVersion": "v1", "kind": "Secret", "data": { "key": ByteString(bytes(seed)) } });
    secret["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
        secret.to_string().into();
    secret
}

/// Whether the bytes are in any heap, as they are or in Base64. The search holds them only inverted.
fn is_in_memory(seed: u64) -> bool {
    let inverted = |form: &[u8]| Vec::from_iter(form[..32].iter().map(|byte| !byte));
    let needles =
        [inverted(&bytes(seed)), inverted(json!(ByteString(bytes(seed))).as_str().unwrap().as_bytes())];
    let (memory, on_stack) =
        (fs::File::open("/proc/self/mem").unwrap(), ptr::from_ref(black_box(&seed)) as u64);
    fs::read_to_string("/proc/self/maps").unwrap().lines().any(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let (start, end) = fields[0].split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        if fields[1] != "rw-p"
            || fields.get(5).is_some_and(|it| *it != "[heap]")
            || (start..end).contains(&on_stack)
        {
            return false;
        }
        let mut region = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut region, start).unwrap();
        let is_at = |window: &[u8], needle: &Vec<u8>| {
            window.iter().zip(needle).all(|(byte, inverted)| !byte == *inverted)
        };
        let firsts = needles.each_ref().map(|needle| !needle[0]);
        region.windows(32).any(|window| {
            (window[0] == firsts[0] || window[0] == firsts[1])
                && needles.iter().any(|needle| is_at(window, needle))
        })
    })
}

/// Takes an object's contents from the server, and tells no watch.
fn forget_contents(server: &Cluster, name: &str) {
    let exists = server.alter::<Secret>("ns", name, |secret| {
        secret["data"].take();
        secret["metadata"]["annotations"].take();
    });
    assert!(exists);
}

/// Drops the copies that are not the cache's: the server's history, and the buffers of each connection.
async fn clear_all_else(server: &Cluster) {
    sleep(Duration::from_secs(2)).await;
    // So that each watch resumes after all that came before.
    server.put("ns/latest", json!({ "apiVersion": "v1", "kind": "Secret" }));
    server.each_watch(Connection::close);
    sleep(Duration::from_secs(2)).await;
    server.compact();
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_in_memory_only_while_it_exists_and_is_wanted() {
    for is_packed in [false, true] {
        let (server, seed) = (Cluster::new(), u64::from(is_packed));
        // The first object of a list is what a learnt dictionary would be made from.
        server.put("ns/first", secret(seed));
        server.put("ns/other", json!({ "apiVersion": "v1", "kind": "Secret", "data": {} }));
        let _caches: (Option<Cache<Secret>>, Option<Cache<Packed<Secret>>>) = (
            (!is_packed).then(|| Cache::watch(Api::all(server.client()), Config::default())),
            is_packed.then(|| {
                Cache::builder()
                    .watch(Api::all(server.client()), Config::default())
                    .strip_apply_metadata()
                    .build()
            }),
        );
        sleep(Duration::from_secs(2)).await;
        forget_contents(&server, "first");
        clear_all_else(&server).await;
        assert!(is_in_memory(seed), "the search finds a cached Secret; packed: {is_packed}");

        server.put("ns/first", secret(seed));
        server.delete::<Secret>("ns", "first").unwrap();
        clear_all_else(&server).await;
        assert!(!is_in_memory(seed), "it is gone once deleted; packed: {is_packed}");
    }

    let (server, [unread, read]) = (Cluster::new(), [2, 3]);
    let mut of_kapp = secret(unread);
    of_kapp["metadata"]["annotations"]["kapp.k14s.io/original"] = of_kapp["data"].to_string().into();
    server.put("ns/listed", of_kapp);
    server.put("ns/read", secret(read));
    let cache: OnDemandCache<Secret> = OnDemandCache::watch(Api::all(server.client()), Config::default());
    let mut tracker = Tracker::start(cache.metadata().controller()).await;
    let reads = tracker.reads("ns/listed").await;
    assert!(reads.get(&cache, "ns", "read").await.unwrap().is_some());
    server.put("ns/watched", secret(unread));
    ["listed", "watched", "read"].iter().for_each(|name| forget_contents(&server, name));
    clear_all_else(&server).await;
    assert!(is_in_memory(read), "the search finds a Secret that is read");
    assert!(!is_in_memory(unread), "one that is not read is not there");

    server.delete::<Secret>("ns", "read").unwrap();
    clear_all_else(&server).await;
    assert!(!is_in_memory(read), "it is gone once deleted, though its reader still depends on it");
}
