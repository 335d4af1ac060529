//! Holds the source to the code map in `src/lib.rs`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The modules on each line of the map.
fn map() -> Vec<Vec<String>> {
    let lib = fs::read_to_string(src().join("lib.rs")).unwrap();
    let cells = lib.lines().filter_map(|line| line.strip_prefix("//! | `")?.split_once("` |"));
    cells.map(|(modules, _)| modules.split("`, `").map(str::to_owned).collect()).collect()
}

fn source_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap_or_default(),
    }
}

fn imports(module: &str) -> BTreeSet<String> {
    let (path, first_word) =
        (Regex::new(r"crate::(\{[^;]*|\w+)").unwrap(), Regex::new(r"(^|[{,])\s*(\w+)").unwrap());
    let source = source_of(&src().join(module));
    let lists = path.captures_iter(&source).map(|found| found.get(1).unwrap().as_str());
    let names = lists.flat_map(|list| first_word.captures_iter(list).map(|found| found[2].to_owned()));
    names.filter(|name| name != module).collect()
}

#[test]
fn the_map_names_every_module() {
    let stem = |entry: fs::DirEntry| entry.path().file_stem().unwrap().to_str().unwrap().to_owned();
    let modules =
        fs::read_dir(src()).unwrap().flatten().map(stem).filter(|name| name != "lib" && name != "main");
    assert_eq!(modules.collect::<BTreeSet<_>>(), map().concat().into_iter().collect());
}

#[test]
fn a_module_imports_only_from_lines_above_its_own() {
    let map = map();
    for (line, modules) in map.iter().enumerate() {
        let above = map[..line].concat();
        for module in modules {
            let upward: Vec<_> = imports(module).into_iter().filter(|name| !above.contains(name)).collect();
            assert!(upward.is_empty(), "{module} imports {upward:?}");
        }
    }
    assert!(imports("cli").contains("client"), "imports are no longer found");
}
