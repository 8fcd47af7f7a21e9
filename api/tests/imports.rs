//! No modules of the published crates import each other, directly or through others.
//!
//! Siblings are compared, each with all that is inside it. A module may use what its parent defines.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};
use syn::{Item, UseTree};

type Names = Vec<String>;

/// Each module's imports, as paths from the crate's root.
type Imports = BTreeMap<Names, Vec<Names>>;

fn flatten(tree: &UseTree, mut path: Names) -> Vec<Names> {
    match tree {
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|tree| flatten(tree, path.clone())).collect();
        }
        UseTree::Path(step) => {
            match step.ident.to_string().as_str() {
                "crate" => path.clear(),
                "super" => _ = path.pop(),
                name => path.push(name.into()),
            }
            return flatten(&step.tree, path);
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            path.push(ident.to_string());
        }
        UseTree::Glob(_) => {}
    }
    vec![path]
}

fn read(file: &Path, module: Names, imports: &mut Imports) {
    imports.entry(module.clone()).or_default();
    for item in syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items {
        match item {
            Item::Use(item) => {
                imports.entry(module.clone()).or_default().extend(flatten(&item.tree, module.clone()))
            }
            Item::Mod(item) if item.content.is_none() => {
                let (name, folder) = (item.ident.to_string(), file.with_file_name(item.ident.to_string()));
                let file = if folder.is_dir() { folder.join("mod.rs") } else { folder.with_extension("rs") };
                read(&file, [&module[..], &[name]].concat(), imports);
            }
            _ => {}
        }
    }
}

/// The module that defines what `path` names, through any re-exports.
fn home(path: &[String], imports: &Imports) -> Names {
    let known = (0..=path.len()).rfind(|len| imports.contains_key(&path[..*len])).unwrap();
    let (module, name) = (&path[..known], path.get(known));
    match imports[module].iter().find(|import| name.is_some() && import.last() == name && *import != path) {
        Some(origin) => home(origin, imports),
        None => module.into(),
    }
}

/// The imports that are left when those into modules that import nothing have been taken away, again and again.
fn cycles(imports: &Imports) -> Vec<String> {
    let mut edges: BTreeSet<(String, String)> = BTreeSet::new();
    for (from, paths) in imports {
        for to in paths.iter().map(|path| home(path, imports)) {
            let fork = from.iter().zip(&to).position(|(ours, theirs)| ours != theirs);
            edges.extend(fork.map(|fork| (from[..=fork].join("::"), to[..=fork].join("::"))));
        }
    }
    assert!(!edges.is_empty(), "no imports were found");
    loop {
        let importers = BTreeSet::from_iter(edges.iter().map(|(from, _)| from.clone()));
        if edges.extract_if(.., |(_, to)| !importers.contains(to)).count() == 0 {
            return edges.iter().map(|(from, to)| format!("{from} imports {to}")).collect();
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    for root in ["../src/lib.rs", "../adapters/src/lib.rs", "../testing/src/lib.rs"] {
        let mut imports = Imports::new();
        read(Path::new(root), Vec::new(), &mut imports);
        assert_eq!(cycles(&imports), [""; 0], "in {root}");
    }
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let names = |path: &str| Names::from_iter(path.split_terminator("::").map(String::from));
    let modules = [("", "a::A"), ("a", "b::B"), ("b", "A")];
    let imports = Imports::from_iter(modules.map(|(module, import)| (names(module), vec![names(import)])));
    assert_eq!(cycles(&imports), ["a imports b", "b imports a"]);
}
