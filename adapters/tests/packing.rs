//! Packing loses nothing, over random objects. `SEED=n` tries one alone.

#![cfg(feature = "packed")]

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, core::DynamicObject};
use kube_lockfree::Packed;
use serde_json::{Map, Value, json};

fn seeds() -> Vec<u64> {
    std::env::var("SEED").map_or_else(|_| (0..400).collect(), |seed| vec![seed.parse().unwrap()])
}

fn text(rng: &mut Rng) -> String {
    const AWKWARD: [&str; 8] = ["metadata", "managedFields", "", ",", "\"}", "\\", "{", "\0\n"];
    match rng.u8(..200) {
        // Past the codec's window, both compressible and not.
        0 => "ab".repeat(40_000),
        1 => (0..70_000).map(|_| rng.alphanumeric()).collect(),
        2..80 => AWKWARD[rng.usize(..AWKWARD.len())].into(),
        _ => (0..rng.usize(..12)).map(|_| rng.char(..)).collect(),
    }
}

fn members(rng: &mut Rng, mut value: impl FnMut(&mut Rng) -> Value) -> Map<String, Value> {
    (0..rng.usize(..4)).map(|_| (text(rng), value(rng))).collect()
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => rng.u64(..).into(),
        4 => f64::from_bits(rng.u64(..)).into(),
        5 => text(rng).into(),
        6 => (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => members(rng, |rng| value(rng, depth - 1)).into(),
    }
}

fn object(rng: &mut Rng, time: &str) -> Value {
    let entry = json!({ "manager": text(rng), "time": time, "fieldsV1": members(rng, |rng| value(rng, 2)) });
    let mut metadata = json!({
        "name": text(rng), "namespace": text(rng), "generation": rng.i64(..), "finalizers": [text(rng)],
        "creationTimestamp": time, "deletionTimestamp": time, "managedFields": vec![entry; rng.usize(..3)],
        "labels": members(rng, |rng| text(rng).into()), "annotations": members(rng, |rng| text(rng).into()),
    });
    let share = rng.f64();
    metadata.as_object_mut().unwrap().retain(|_, _| rng.f64() < share);
    let mut object = Value::from(members(rng, |rng| value(rng, 3)));
    object["metadata"] = metadata;
    object
}

#[test]
fn any_object_unpacks_to_what_it_decodes_to_however_it_was_read() {
    for seed in seeds() {
        let object = object(&mut Rng::with_seed(seed), "2026-01-02T03:04:05.678Z");
        let (compact, pretty) = (object.to_string(), format!("{object:#}"));
        let expected: DynamicObject = serde_json::from_str(&compact).unwrap();
        let all: [serde_json::Result<Packed<DynamicObject>>; 4] = [
            serde_json::from_str(&compact),
            serde_json::from_str(&pretty),
            serde_json::from_reader(compact.as_bytes()),
            serde_json::from_value(object),
        ];
        for packed in all {
            assert!(packed.unwrap().clone().unpack().unwrap() == expected, "SEED={seed}");
        }
    }
}

#[test]
fn packing_a_value_and_editing_its_metadata_lose_nothing() {
    for seed in seeds() {
        let object = object(&mut Rng::with_seed(seed), "2026-01-02T03:04:05Z");
        let mut expected: DynamicObject = serde_json::from_value(object).unwrap();
        let mut packed = Packed::pack(&expected).unwrap();
        assert!(json!(packed) == json!(expected), "SEED={seed}");
        for meta in [packed.meta_mut(), expected.meta_mut()] {
            meta.uid = Some("edited".into());
            meta.managed_fields.iter_mut().for_each(|entries| _ = entries.pop());
        }
        assert!(packed.unpack().unwrap() == expected, "SEED={seed}");
        assert!(packed.clone().unpack().unwrap() == expected, "SEED={seed}");
    }
}

#[test]
fn typed_pods_unpack_whole_and_print_only_their_name() {
    for number in [0, 21, 9999] {
        let json = testbed::pods::as_stored(number).to_string();
        let (packed, pod): (Packed<Pod>, Pod) =
            (serde_json::from_str(&json).unwrap(), serde_json::from_str(&json).unwrap());
        assert_eq!(packed.unpack().unwrap(), pod);
        let [namespace, name] = [pod.metadata.namespace, pod.metadata.name].map(Option::unwrap);
        assert_eq!(format!("{packed:?}"), format!("Packed({namespace}/{name}@)"));
    }
}
