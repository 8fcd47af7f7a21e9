//! Who reads what, as plain data.

mod label;
mod picture;

pub(crate) use label::{Edges, Label};

use crate::KeyRef;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

/// What one controller's reconciles depend on through tracked reads, from
/// [`ControllerHandle::graph`](crate::ControllerHandle::graph).
///
/// It holds names, and never contents. An object's name is `NAMESPACE/NAME`, or `NAME` if it is cluster-scoped. The
/// methods that narrow it give a graph again, so each answer can be serialized or drawn.
///
/// ```
/// # use kube_lockfree_core::DependencyGraph;
/// fn explain(graph: &DependencyGraph) {
///     println!("{}", graph.read_by("prod", "web").to_mermaid());
///     println!("{:?}", graph.reading("Secret", "prod", "tls").readers());
///     for input in graph.most_read(10).inputs {
///         println!("{input} has {} readers", input.readers.len());
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct DependencyGraph {
    /// The name of the cache whose objects are the readers.
    pub controller: String,
    /// Each object and each list that is read.
    pub inputs: Vec<GraphInput>,
    /// The derived collections that the controller follows, and those that they read in turn. The oldest comes first.
    pub views: Vec<GraphView>,
}

/// A derived collection in a [`DependencyGraph`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct GraphView {
    /// Its name, which is the `cache` of each read of it.
    pub name: String,
    /// The names of its sources, and of the collections that its function has read. Sorted.
    pub inputs: Vec<String>,
}

/// An object or a list in a [`DependencyGraph`]. `Display` gives its cache, and its name or query.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct GraphInput {
    /// The name of its cache or other collection.
    pub cache: String,
    /// A list's conditions. An index's key is left out, as it comes from objects' contents.
    pub query: Option<String>,
    /// The one object, which need not exist, or those that the list selects now. Sorted.
    pub objects: Vec<String>,
    /// Who reads it. Sorted.
    pub readers: Vec<String>,
}

/// The names that an object may have, as a cluster-scoped one is found under any namespace.
fn names(namespace: &str, name: &str) -> Vec<String> {
    KeyRef { namespace, name }.candidates().map(|key| key.to_string()).collect()
}

fn readers_of<'a>(inputs: impl IntoIterator<Item = &'a GraphInput>) -> BTreeSet<&'a str> {
    inputs.into_iter().flat_map(|input| &input.readers).map(String::as_str).collect()
}

impl DependencyGraph {
    /// Every reader, sorted.
    #[must_use]
    pub fn readers(&self) -> Vec<&str> {
        readers_of(&self.inputs).into_iter().collect()
    }

    /// Only what this owner reads.
    #[must_use]
    pub fn read_by(&self, namespace: &str, name: &str) -> Self {
        let names = names(namespace, name);
        self.with(self.inputs.iter().filter_map(|input| {
            let reader = names.iter().find(|name| input.readers.binary_search(name).is_ok())?;
            let GraphInput { cache, query, objects, .. } = input;
            let (cache, query, objects) = (cache.clone(), query.clone(), objects.clone());
            Some(GraphInput { cache, query, objects, readers: vec![reader.clone()] })
        }))
    }

    /// Only the reads of this object, by its name or through a list. `cache` is the cache or its name.
    #[must_use]
    pub fn reading(&self, cache: impl fmt::Display, namespace: &str, name: &str) -> Self {
        let (cache, names) = (cache.to_string(), names(namespace, name));
        let holds_it = |input: &&GraphInput| {
            input.cache == cache && names.iter().any(|name| input.objects.binary_search(name).is_ok())
        };
        self.with(self.inputs.iter().filter(holds_it).cloned())
    }

    /// The `count` objects that have the most readers, by name or through lists. The most read comes first.
    #[must_use]
    pub fn most_read(&self, count: usize) -> Self {
        let mut by_object: HashMap<(&str, &str), Vec<&GraphInput>> = HashMap::new();
        for input in &self.inputs {
            input.objects.iter().for_each(|object| {
                by_object.entry((&input.cache, object)).or_default().push(input);
            });
        }
        // Uniting the readers of every object could be quadratic. Their sum is an upper bound that rules most out.
        let bound = |inputs: &[&GraphInput]| Reverse(inputs.iter().map(|it| it.readers.len()).sum::<usize>());
        let mut candidates =
            Vec::from_iter(by_object.into_iter().map(|(object, inputs)| ((bound(&inputs), object), inputs)));
        candidates.sort_unstable_by_key(|(rank, _)| *rank);
        let mut best = BTreeMap::new();
        for (rank @ (_, object), inputs) in candidates {
            if best.len() == count && best.last_key_value().is_none_or(|(worst, _)| *worst < rank) {
                break;
            }
            let readers = readers_of(inputs);
            best.insert((Reverse(readers.len()), object), readers);
            if best.len() > count {
                best.pop_last();
            }
        }
        self.with(best.into_iter().map(|((_, (cache, object)), readers)| GraphInput {
            cache: cache.into(),
            query: None,
            objects: vec![object.into()],
            readers: readers.into_iter().map(Into::into).collect(),
        }))
    }

    fn with(&self, inputs: impl Iterator<Item = GraphInput>) -> Self {
        let inputs = Vec::from_iter(inputs);
        let mut needed: BTreeSet<&String> = inputs.iter().map(|input| &input.cache).collect();
        let mut views: Vec<GraphView> = Vec::new();
        // A view reads only older ones.
        for view in self.views.iter().rev() {
            if needed.contains(&view.name) {
                needed.extend(&view.inputs);
                views.insert(0, view.clone());
            }
        }
        Self { controller: self.controller.clone(), inputs, views }
    }
}

impl GraphInput {
    fn title(&self) -> String {
        match &self.query {
            Some(query) => format!("{} list ({query})", self.cache),
            None => format!("{} {}", self.cache, self.objects.concat()),
        }
    }
}

impl fmt::Display for GraphInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.title().escape_debug().to_string())
    }
}
