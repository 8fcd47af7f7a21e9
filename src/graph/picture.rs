//! Draws a dependency graph. Nodes are numbered, so a name is only ever a label.

use super::DependencyGraph;
use std::collections::BTreeMap;

impl DependencyGraph {
    /// A Mermaid flowchart, with an arrow from each reader or view to what it reads. Mermaid draws at most 500 arrows by
    /// default, so narrow a large graph first.
    #[must_use]
    pub fn to_mermaid(&self) -> String {
        let node = |id: usize, label: &str| format!("    n{id}[\"{}\"]\n", escape(label, "#"));
        format!("flowchart LR\n{}", self.draw(node, "-->"))
    }

    /// The same picture in Graphviz's DOT.
    #[must_use]
    pub fn to_dot(&self) -> String {
        // Graphviz looks for backslashes after it has decoded the character references.
        let escape = |label: &str| escape(&label.replace('\\', r"\\"), "&#");
        let node = |id: usize, label: &str| format!("    n{id} [label=\"{}\"]\n", escape(label));
        format!("digraph {{\n    rankdir=LR\n    node [shape=box]\n{}}}\n", self.draw(node, "->"))
    }

    fn draw(&self, node: impl Fn(usize, &str) -> String, arrow: &str) -> String {
        let (readers, mut text) = (self.readers(), String::new());
        for (id, reader) in readers.iter().enumerate() {
            text += &node(id, &format!("{} {reader}", self.controller));
        }
        for (id, input) in (readers.len()..).zip(&self.inputs) {
            text += &node(id, &input.title());
            let sources = input.readers.iter().filter_map(|reader| readers.binary_search(&&**reader).ok());
            text.extend(sources.map(|source| format!("    n{source} {arrow} n{id}\n")));
        }
        let mut collections: BTreeMap<&String, usize> = BTreeMap::new();
        for name in self.views.iter().flat_map(|view| view.inputs.iter().chain([&view.name])) {
            let id = readers.len() + self.inputs.len() + collections.len();
            collections.entry(name).or_insert_with(|| {
                text += &node(id, name);
                id
            });
        }
        for view in &self.views {
            let id = collections[&view.name];
            let reads = (readers.len()..).zip(&self.inputs).filter(|(_, input)| input.cache == view.name);
            text.extend(reads.map(|(read, _)| format!("    n{read} {arrow} n{id}\n")));
            text.extend(
                view.inputs.iter().map(|input| format!("    n{id} {arrow} n{}\n", collections[input])),
            );
        }
        text
    }
}

/// Writes every character that could be syntax as a numeric character reference, which begins with `prefix`.
fn escape(label: &str, prefix: &str) -> String {
    let escape = |it: char| match it {
        _ if it.is_ascii_alphanumeric() || " ./-=,()".contains(it) => it.to_string(),
        _ => format!("{prefix}{};", u32::from(it)),
    };
    label.chars().map(escape).collect()
}
