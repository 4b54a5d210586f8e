//! Tests that imports run one way, and that protobuf and I/O stay where they belong.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

fn folder(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The text of a module's file, or of all the files in its folder.
fn source(module: &Path) -> String {
    let Ok(entries) = fs::read_dir(module) else {
        return fs::read_to_string(module.with_extension("rs")).unwrap_or_default();
    };
    entries
        .map(|entry| source(&entry.unwrap().path()))
        .collect()
}

/// The modules of `all` that a module's code names in a path from the crate's root.
fn imports<'a>(source: &str, all: &'a [String]) -> Vec<&'a String> {
    let paths = Regex::new(r"(?m)^\s*(?:pub )?use crate::[^;]*;|^[^/\n]*crate::\w+").unwrap();
    let paths: String = paths.find_iter(source).map(|path| path.as_str()).collect();
    let is_named = |module: &&String| {
        let first_segment = Regex::new(&format!(r"(crate::|crate::\{{|, |\n\s*){module}\b"));
        first_segment.unwrap().is_match(&paths)
    };
    all.iter().filter(is_named).collect()
}

/// `modules` are in order, each before those that it may import.
fn assert_layered(root: &Path, modules: &[String]) {
    let mut found = 0;
    for (layer, module) in modules.iter().enumerate() {
        let source = source(&root.join(module));
        assert!(!source.is_empty(), "{module} is missing");
        found += imports(&source, &modules[layer + 1..]).len();
        let above = imports(&source, &modules[..layer]);
        assert!(above.is_empty(), "{module} imports {above:?}");
    }
    assert!(found > modules.len(), "the search for imports is broken");
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text);
    found.map(|found| found[1].to_owned()).collect()
}

#[test]
fn the_services_imports_run_one_way() {
    let mut modules = captures(r"(?m)^mod (\w+);", include_str!("lib.rs"));
    modules.retain(|module| module != "layers");
    assert_layered(&folder("src"), &modules);
}

#[test]
fn the_cores_imports_run_one_way() {
    let lib = include_str!("../core/src/lib.rs");
    let list = &lib[lib.find("Each module imports").unwrap()..];
    let mut modules = captures(r"\[`(\w+)`\]", list);
    assert_eq!(modules.len(), lib.matches("pub mod").count());
    modules.reverse();
    assert_layered(&folder("core/src"), &modules);
}

#[test]
fn runs_and_their_drivers_know_no_protobuf() {
    for module in [
        "runs",
        "scheduler",
        "driver",
        "journal",
        "blobs",
        "database",
    ] {
        let found = captures(
            r"\b(v1|tonic|prost)\b",
            &source(&folder("src").join(module)),
        );
        assert!(found.is_empty(), "{module} names {found:?}");
    }
}

#[test]
fn the_core_depends_on_no_runtime_network_or_database() {
    let manifest = include_str!("../core/Cargo.toml");
    let found = captures(r"(?m)^(tokio|tonic|sqlx|reqwest)", manifest);
    assert!(found.is_empty(), "{found:?}");
    let proto = captures(r"(?m)^(deckhand-proto.*)", manifest);
    assert!(proto[0].contains("default-features = false"), "{proto:?}");
}
