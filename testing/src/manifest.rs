//! Objects from the text that kubectl reads.

use crate::{Error, server::Object};
use serde_json::{Value, json};
use serde_saphyr::{Error as Yaml, Spanned, options::DuplicateKeyPolicy};
use std::{panic::resume_unwind, thread};

const MOST_BYTES: usize = 256 << 20;

/// As for JSON.
const MOST_DEPTH: usize = 128;

/// Unoptimised, the YAML parser overflows a test thread's 2 MiB at under 100 levels.
const YAML_STACK_BYTES: usize = 16 << 20;

/// Aliases can make a short text stand for a huge one.
const MOST_ALIASED_NODES: usize = 1_000_000;

/// An object, and where it is in its manifest.
pub(crate) struct Entry {
    pub(crate) object: Value,
    pub(crate) place: Place,
}

#[derive(Clone)]
pub(crate) struct Place {
    document: usize,
    line: usize,
    /// Such as `item 3: `, for each list that it is in.
    within: String,
}

impl Place {
    fn new(document: usize, line: usize) -> Self {
        Self { document, line, within: String::new() }
    }

    pub(crate) fn error(&self, reason: &str) -> Error {
        Error::Manifest {
            document: self.document,
            line: self.line,
            reason: format!("{}{reason}", self.within),
        }
    }
}

/// The objects of a manifest, with the items of each list in its place.
pub(crate) fn read(text: &str) -> Result<Vec<Entry>, Error> {
    if text.len() > MOST_BYTES {
        return Err(Place::new(1, 1).error("the manifest is larger than 256 MiB"));
    }
    let text = text.trim_start_matches('\u{feff}');
    // JSON objects that follow each other are no YAML. If neither fits, the one that gets further was meant.
    let documents = json_documents(text).or_else(|of_json| {
        yaml_documents(text).map_err(|of_yaml| {
            if of_json.0.document > 1 && of_json.0.line >= of_yaml.0.line { of_json } else { of_yaml }
        })
    });
    let mut entries: Vec<Entry> = Vec::new();
    for document in documents.map_err(|(place, reason)| place.error(reason))? {
        flatten(document, &mut entries);
    }
    Ok(entries)
}

type Documents = Result<Vec<Entry>, (Place, &'static str)>;

fn json_documents(text: &str) -> Documents {
    let (mut stream, mut documents) =
        (serde_json::Deserializer::from_str(text).into_iter::<Value>(), Vec::new());
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            Some(Ok(object)) => {
                documents.push(Entry { object, place: Place::new(documents.len() + 1, line) })
            }
            Some(Err(error)) => {
                return Err((Place::new(documents.len() + 1, error.line()), "it is not valid JSON"));
            }
            None => return Ok(documents),
        }
    }
}

fn yaml_documents(text: &str) -> Documents {
    thread::scope(|scope| {
        let parser =
            thread::Builder::new().stack_size(YAML_STACK_BYTES).spawn_scoped(scope, || parse_yaml(text));
        let parser = parser.map_err(|_| (Place::new(1, 1), "no thread could be started to read it"))?;
        parser.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn parse_yaml(text: &str) -> Documents {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_ALIASED_NODES },
        // The size of the text, and the limit on aliases, bound all of these.
        budget: serde_saphyr::budget! {
            max_depth: MOST_DEPTH,
            max_total_scalar_bytes: MOST_BYTES,
            max_recorded_anchor_bytes: MOST_BYTES,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    let (mut bytes, mut documents) = (text.as_bytes(), Vec::new());
    for (number, document) in
        (1..).zip(serde_saphyr::read_with_options::<_, Spanned<Value>>(&mut bytes, options))
    {
        // The parser's own message would quote the text.
        let document = document.map_err(|error| {
            let place = Place::new(number, error.location().map_or(1, |it| it.line() as usize));
            let reason = match error.without_snippet() {
                Yaml::Budget { .. } | Yaml::AliasError { .. } | Yaml::AliasReplayLimitExceeded { .. } => {
                    "its aliases stand for over a million nodes or 256 MiB, or it is nested deeper than 128 levels"
                }
                _ => "it is not valid YAML",
            };
            (place, reason)
        })?;
        documents.push(Entry {
            place: Place::new(number, document.referenced.line() as usize),
            object: document.value,
        });
    }
    Ok(documents)
}

fn flatten(Entry { mut object, place }: Entry, entries: &mut Vec<Entry>) {
    let is_a_list =
        object.meta("name").is_empty() && object.get("items").is_some_and(|it| it.is_array() || it.is_null());
    let Some(kind) = object["kind"].text().strip_suffix("List").filter(|_| is_a_list).map(str::to_owned)
    else {
        return entries.push(Entry { object, place });
    };
    let Value::Array(items) = object["items"].take() else { return };
    for (number, mut item) in (1..).zip(items) {
        // A server leaves out the type of the items in a list of one kind.
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            (item["kind"], item["apiVersion"]) = (json!(kind), object["apiVersion"].clone());
        }
        let within = format!("{}item {number}: ", place.within);
        flatten(Entry { object: item, place: Place { within, ..place } }, entries);
    }
}
