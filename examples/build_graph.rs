//! A tiny incremental build tool, with no Kubernetes and no async runtime.
//!
//! One thread edits files while another rebuilds the targets that read them. A file's words are
//! copied to the output, except that `@name` includes another file. Dependencies are thus found by
//! building, and change with the edits.

use futures::executor::block_on_stream;
use kube_lockfree_core::{Change, FeedEvent, MapSnapshot, RefIndex, SnapshotMap, Subscription};
use std::{collections::HashMap, thread, time::Duration};

type Files = MapSnapshot<String, String>;

/// Each target, and the file that it is built from.
const TARGETS: [(&str, &str); 3] = [("app", "app.src"), ("tests", "tests.src"), ("manual", "manual.src")];

/// Expands `path`, and notes each file that it looks for: a missing one may appear later.
fn expand(files: &Files, path: &str, inputs: &mut Vec<String>) -> String {
    inputs.push(path.into());
    let Some(text) = files.get(path) else { return format!("<no {path}>") };
    let words = text.split_whitespace().map(|word| match word.strip_prefix('@') {
        Some(included) => expand(files, included, inputs),
        None => word.into(),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn edit(files: &SnapshotMap<String, String>) {
    let write = |path: &str, text: &str| files.insert(path.into(), text.into());
    write("app.src", "main @library");
    write("tests.src", "check @library @fixtures");
    write("manual.src", "usage");
    for round in 0..100 {
        match round % 4 {
            0 => write("library", &format!("v{round} @linux")),
            1 => files.remove("fixtures"),
            2 => write("library", &format!("v{round} @macos")),
            _ => write("fixtures", &format!("data{round}")),
        };
        thread::sleep(Duration::from_millis(1));
    }
    // Only an edit has made this file an input, and it has never existed.
    write("macos", "frameworks");
}

/// Rebuilds what each edit affects, until the files are dropped. Returns the outputs.
fn rebuild(edits: Subscription<Files, Change<String, String>>) -> HashMap<&'static str, String> {
    let sources = HashMap::from(TARGETS);
    let dependencies: RefIndex<&str, String> = RefIndex::new();
    let mut outputs = HashMap::new();
    // Building from a replica means that no edit can land between a read and its registration.
    let mut files = Files::new();

    for event in block_on_stream(edits) {
        let stale: Vec<&str> = match event {
            // Nothing says what changed before a snapshot, so everything is suspect.
            FeedEvent::Initial(snapshot) | FeedEvent::Resync(snapshot) => {
                files = snapshot;
                sources.keys().copied().collect()
            }
            FeedEvent::Change(change) => {
                match change.new_value() {
                    Some(text) => files.insert(change.key().clone(), text.clone()),
                    None => files.remove(change.key()),
                };
                dependencies.owners_of(change.key()).into_iter().collect()
            }
        };
        for target in stale {
            let mut inputs = Vec::new();
            outputs.insert(target, expand(&files, sources[target], &mut inputs));
            dependencies.replace(target, inputs);
        }
    }
    outputs
}

fn main() {
    let files = SnapshotMap::new();
    let edits = files.subscribe();
    let builder = thread::spawn(|| rebuild(edits));

    edit(&files);
    let final_files = files.snapshot();
    // This ends the subscription, once it has delivered every edit.
    drop(files);

    let outputs = builder.join().expect("the builder panicked");
    for (target, source) in TARGETS {
        assert_eq!(outputs[target], expand(&final_files, source, &mut Vec::new()), "{target} is stale");
    }
    println!("every target is current");
}

#[test]
fn every_target_ends_current() {
    main();
}
