//! A module imports only those listed above it.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// `prefixes` are the ways in which a file under `directory` can name a sibling.
fn assert_ordered(directory: &str, list: &str, prefixes: &[&str]) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory);
    let list = fs::read_to_string(directory.join(list)).unwrap();
    let modules: Vec<_> = list
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    assert!(modules.len() > 3);
    for (position, module) in modules.iter().enumerate() {
        for file in sources(&directory.join(module)) {
            let text = fs::read_to_string(&file).unwrap();
            let is_nested = file.parent() != Some(&directory);
            for prefix in prefixes.iter().filter(|prefix| !(is_nested && **prefix == "super")) {
                assert!(
                    !text.contains(&format!("use {prefix}::{{")) || *prefix == "super",
                    "{file:?} hides its imports in a group"
                );
                for later in &modules[position + 1..] {
                    let names_it = ["::", ";"]
                        .iter()
                        .any(|end| text.contains(&format!("{prefix}::{later}{end}")));
                    assert!(!names_it, "{file:?} imports {later}, which is listed below it");
                }
            }
        }
    }
}

#[test]
fn modules_import_only_those_listed_above_them() {
    assert_ordered("src", "lib.rs", &["crate"]);
    assert_ordered("src/acl", "mod.rs", &["super", "crate::acl"]);
    assert_ordered("src/replication", "mod.rs", &["super", "crate::replication"]);
    assert_ordered("src/store", "mod.rs", &["super", "crate::store"]);
    assert_ordered("src/controller", "mod.rs", &["super", "crate::controller"]);
    assert_ordered("src/broker", "mod.rs", &["super", "crate::broker"]);
}
