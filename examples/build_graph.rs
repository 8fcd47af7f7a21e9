//! A tiny incremental build tool, with no Kubernetes and no async runtime.
//!
//! The program edits a table of files, and derived collections keep the outputs current on threads of their own. A
//! file's words are copied to the output, except that `@name` includes another file, and `#tag` names every file that
//! has the word `+tag`. Dependencies are thus found by building, and change with the edits.

use futures::executor::block_on;
use kube_lockfree_core::{Derived, Error, Index, Inputs, Query, table::Table};
use std::sync::Arc;

#[derive(Clone)]
struct Project {
    files: Arc<Table<String, String>>,
    by_tag: Index<String, String>,
}

impl Project {
    fn new() -> Self {
        let files: Arc<Table<String, String>> = Arc::default();
        let by_tag = files.add_index(|text| {
            Vec::from_iter(
                text.split_whitespace().filter_map(|word| word.strip_prefix('+')).map(String::from),
            )
        });
        Self { files, by_tag }
    }

    fn write(&self, path: &str, text: &str) {
        self.files.insert(path.into(), text.into());
    }

    /// Every read makes the target depend on it, even that of a missing file or of a tag that no file has.
    fn expand(&self, path: &str, inputs: &Inputs<'_>) -> Result<String, Error> {
        let text =
            inputs.get_by(&self.files, path)?.ok_or_else(|| Error::failed(format!("no file {path}")))?;
        let words = text.split_whitespace().map(|word| match word.split_at_checked(1) {
            Some(("@", included)) => self.expand(included, inputs),
            Some(("#", tag)) => {
                let tagged = inputs.list(&self.files, &Query::all().indexed(&self.by_tag, tag))?;
                Ok(Vec::from_iter(tagged.into_iter().map(|(path, _)| path)).join(","))
            }
            _ => Ok(word.into()),
        });
        Ok(words.collect::<Result<Vec<String>, Error>>()?.join(" "))
    }
}

fn main() -> Result<(), Error> {
    let project = Project::new();
    project.write("library", "v0");
    project.write("main", "start @library");
    project.write("check", "assert @library");
    project.write("contents", "chapters: #documented");

    // Each target names the file that it is built from.
    let targets: Arc<Table<&str, &str>> = Arc::default();
    targets.apply([("app", Some("main")), ("tests", Some("check")), ("manual", Some("contents"))]);
    let sources = project.clone();
    let outputs: Derived<&str, String> =
        Derived::map("outputs", &targets, move |inputs, _, path| sources.expand(path, inputs).map(Some));

    // This reads the files both directly and through the outputs, and never finds one ahead of the other.
    let (files, built) = (Arc::clone(&project.files), outputs.clone());
    let release: Derived<(), String> = Derived::single("release", move |inputs| {
        let library = inputs.get_by(&files, "library")?.unwrap_or_default();
        let (version, app) = (library.split(' ').next().unwrap_or_default(), inputs.get_by(&built, &"app")?);
        assert!(app.is_some_and(|app| app.split(' ').any(|word| word == version)));
        Ok(format!("release {version}"))
    });

    for version in 1..100 {
        project.write("library", &format!("v{version}"));
    }
    project.write("library", "v100 @macos +documented");
    block_on(release.catch_up())?;
    assert_eq!(outputs.failures().len(), 2);
    println!("without macos: {}", release.health());

    // Only an edit has made this file an input, and it has never existed.
    project.write("macos", "frameworks +documented");
    block_on(release.catch_up())?;
    for (target, output) in outputs.snapshot() {
        println!("{target}: {output}");
    }
    assert_eq!(outputs.get(&"manual").as_deref().map(String::as_str), Some("chapters: library,macos"));
    assert_eq!(release.value().as_deref().map(String::as_str), Some("release v100"));
    println!("with it: {}", release.health());
    Ok(())
}

#[test]
fn every_target_ends_current() -> Result<(), Error> {
    main()
}
