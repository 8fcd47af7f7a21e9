//! A tiny incremental build tool, with no Kubernetes and no async runtime.
//!
//! One thread edits a table of files while another rebuilds the targets that read them. A file's words
//! are copied to the output, except that `@name` includes another file, and `#tag` names every file that
//! has the word `+tag`. Dependencies are thus found by building, and change with the edits.

use futures::executor::block_on_stream;
use kube_lockfree_core::{
    FeedEvent,
    dependency::{Dependencies, Reads},
    table::{Index, Query, Table},
};
use std::{collections::HashMap, thread, time::Duration};

/// Each is built from the file of the same name.
const TARGETS: [&str; 3] = ["app", "tests", "manual"];

/// Creating this file tells the builder to stop.
const DONE: &str = "done";

struct Project {
    files: Table<String, String>,
    by_tag: Index<String, String>,
}

impl Project {
    fn new() -> Self {
        let files: Table<String, String> = Table::new();
        let by_tag = files.add_index(|text| {
            Vec::from_iter(
                text.split_whitespace().filter_map(|word| word.strip_prefix('+')).map(String::from),
            )
        });
        Self { files, by_tag }
    }

    /// Every read makes the target depend on it, even that of a missing file or of a tag that no file has.
    fn expand(&self, path: &str, reads: &Reads<&'static str>) -> String {
        let Some(text) = reads.get(&self.files, path) else { return format!("<no {path}>") };
        let words = text.split_whitespace().map(|word| match word.split_at_checked(1) {
            Some(("@", included)) => self.expand(included, reads),
            Some(("#", tag)) => {
                let tagged = reads.select(&self.files, &Query::all().indexed(&self.by_tag, tag));
                let mut paths = Vec::from_iter(tagged.into_iter().map(|(path, _)| path));
                paths.sort();
                paths.join(",")
            }
            _ => word.into(),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    fn edit(&self) {
        let write = |path: &str, text: &str| self.files.insert(path.into(), text.into());
        write("app", "main @library");
        write("tests", "check @library @fixtures");
        write("manual", "chapters: #documented");
        for round in 0..100 {
            match round % 4 {
                0 => write("library", &format!("v{round} @linux")),
                1 => self.files.remove("fixtures"),
                2 => write("library", &format!("v{round} @macos +documented")),
                _ => write("fixtures", &format!("data{round}")),
            };
            thread::sleep(Duration::from_millis(1));
        }
        // Only an edit has made this file an input, and it has never existed.
        write("macos", "frameworks +documented");
        write(DONE, "");
    }

    /// Rebuilds what each edit affects, from the live table. Returns the outputs.
    fn rebuild(&self) -> HashMap<&'static str, String> {
        let (mut dependencies, mut outputs) = (Dependencies::new(), HashMap::new());
        let recorder = dependencies.recorder();
        for event in block_on_stream(self.files.subscribe()) {
            let is_last = match event {
                // Nothing says what changed before a snapshot, so everything is suspect.
                FeedEvent::Initial(files) | FeedEvent::Resync(files) => {
                    dependencies.request(TARGETS);
                    files.get(DONE).is_some()
                }
                FeedEvent::Change(change) => {
                    dependencies.wake(&change);
                    change.key() == DONE
                }
            };
            while let Some(target) = dependencies.next_due() {
                let reads = recorder.begin(target);
                outputs.insert(target, self.expand(target, &reads));
                reads.finish();
            }
            if is_last {
                break;
            }
        }
        outputs
    }
}

fn main() {
    let project = Project::new();
    let outputs = thread::scope(|scope| {
        scope.spawn(|| project.edit());
        project.rebuild()
    });
    for target in TARGETS {
        let from_scratch = project.expand(target, &Dependencies::new().recorder().begin(target));
        assert_eq!(outputs[target], from_scratch, "{target} is stale");
        println!("{target}: {from_scratch}");
    }
    println!("every target is current");
}

#[test]
fn every_target_ends_current() {
    main();
}
