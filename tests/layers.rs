//! Reads the source, and holds it to its layers: imports point down and never round in a circle,
//! and what decides does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, mem,
    path::Path,
};

/// From the bottom up. Modules that share a layer do not know each other.
const LAYERS: &[&[&str]] = &[
    &["encoding", "text", "workers"],
    &["crypto", "xml"],
    &["ledger"],
    &["chain"],
    &["api", "consensus"],
    &["replica"],
    &["adversary"],
    &["clock", "cores", "files", "pkcs11"],
    &["keys"],
    &["network", "storage"],
    &["client", "rpc"],
    &["amounts"],
    &["words"],
    &["books"],
    &["payments"],
    &["node", "sim"],
    &["cli"],
    &["fuzz"],
];
/// The folders whose modules import each other in no circle.
const WITHOUT_CIRCLES: &[&str] = &["api", "cli", "client", "payments", "rpc"];
/// The lowest layer that may do I/O.
const SHELL: &str = "files";

/// What makes a run unrepeatable, or touches the world. A path matches if it holds these segments.
const IMPURE: &str = "std::fs std::io std::net std::os std::env std::process std::thread std::time \
    print! println! eprint! eprintln! dbg! Timestamp::now Zoned::now rand::rng rand::random getrandom \
    tokio futures rayon crossbeam_channel libp2p jsonrpsee rocksdb tempfile rustix tracing";
const EXCEPTIONS: [(&str, &str); 3] = [
    // It writes to whatever it is handed.
    ("xml.rs", "std::io"),
    // For new keys, which only the shell and the client may make.
    ("crypto/keys.rs", "getrandom::fill"),
    // Runs go side by side, each on one thread.
    ("sim/mod.rs", "std::thread"),
];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The words, and the marks that shape paths, outside comments and inline tests.
fn tokens(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = code
        .lines()
        .filter(|line| !line.trim().starts_with("//"))
        .flat_map(|l| [l, " "])
        .collect();
    let space = |c: char| {
        if c.is_alphanumeric() || "_:!".contains(c) {
            c.to_string()
        } else {
            format!(" {c} ")
        }
    };
    let spaced: String = code.chars().map(space).collect();
    spaced
        .replace("::", " :: ")
        .split_whitespace()
        .map(String::from)
        .collect()
}

/// Every path in the source, with groups such as `a::{b, c::d}` spelled out.
fn paths(source: &str) -> Vec<Vec<String>> {
    let (mut paths, mut path, mut groups) = (Vec::new(), Vec::new(), Vec::<Vec<String>>::new());
    let mut continues = false;
    for token in tokens(source) {
        match token.as_str() {
            "::" => {}
            "{" => groups.push(if continues {
                mem::take(&mut path)
            } else {
                Vec::new()
            }),
            "}" => drop(groups.pop()),
            _ if continues => path.push(token.clone()),
            _ => {
                let next = [
                    groups.last().cloned().unwrap_or_default(),
                    vec![token.clone()],
                ]
                .concat();
                paths.push(mem::replace(&mut path, next));
            }
        }
        continues = token == "::";
    }
    paths.push(path);
    paths.retain(|path| path.len() > 1 || path.iter().any(|word| word.ends_with('!')));
    paths
}

/// The path of the module that a file under `src` holds.
fn module_of(file: &str) -> Vec<&str> {
    let name = file.trim_end_matches(".rs").trim_end_matches("/mod");
    name.split('/').collect()
}

/// What is wrong with the file of this name under `src`.
fn faults(file: &str, source: &str) -> Vec<String> {
    let folders = module_of(file);
    let own =
        layer(folders[0]).unwrap_or_else(|| panic!("{file} is in no layer; add it to LAYERS"));
    let is_pure = Some(own) < layer(SHELL) || folders[0] == "sim";
    let is_fault = |path: &Vec<String>| {
        let supers = path
            .iter()
            .take_while(|segment| *segment == "super")
            .count();
        let module = match path.first().map(String::as_str) {
            Some("crate") => path.get(1),
            _ => path.get(supers).filter(|_| supers == folders.len()),
        };
        let other = module
            .filter(|module| *module != folders[0])
            .and_then(|module| layer(module));
        let text = format!("::{}::", path.join("::"));
        let is_impure = other >= layer(SHELL)
            || text.contains("::SecretKey::generate::")
            || IMPURE
                .split_whitespace()
                .any(|impure| text.contains(&format!("::{impure}::")));
        other >= Some(own) || (is_pure && is_impure)
    };
    let faults = paths(source)
        .into_iter()
        .filter(is_fault)
        .map(|path| path.join("::"));
    faults
        .filter(|path| !EXCEPTIONS.contains(&(file, path.as_str())))
        .collect()
}

/// The text of each file under `src` by its name, without the tests and the crate's roots.
fn sources() -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut places, mut sources) = (vec![root.clone()], BTreeMap::new());
    while let Some(place) = places.pop() {
        let file = place.strip_prefix(&root).unwrap().to_str().unwrap();
        if place.file_stem().is_some_and(|stem| stem == "tests")
            || ["lib.rs", "main.rs"].contains(&file)
        {
            continue;
        }
        if place.is_dir() {
            places.extend(place.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if file.ends_with(".rs") {
            sources.insert(file.into(), fs::read_to_string(&place).unwrap());
        }
    }
    assert!(sources.len() > 100, "only {} files", sources.len());
    sources
}

/// For each module, the modules of the same folder that it or anything inside it imports. An item
/// that the folder's `mod.rs` passes on counts as an import of the module that defines it.
fn sibling_imports(sources: &BTreeMap<String, String>) -> BTreeMap<String, BTreeSet<String>> {
    let modules: BTreeMap<String, Vec<Vec<String>>> = sources
        .iter()
        .map(|(file, source)| (module_of(file).join("/"), paths(source)))
        .collect();
    let child = |folder: &str, name: &str| {
        Some(format!("{folder}/{name}")).filter(|module| modules.contains_key(module))
    };
    let defining_child = |folder: &str, name: &str| {
        let passed_on = modules.get(folder)?.iter();
        passed_on
            .filter(|path| path.last().is_some_and(|last| last == name))
            .find_map(|path| child(folder, path.iter().find(|segment| *segment != "self")?))
    };

    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, paths) in &modules {
        let own: Vec<_> = module.split('/').collect();
        // The commas of a group such as `super::{a, b}` come out as paths too.
        for path in paths.iter().filter(|path| !path.contains(&",".into())) {
            let path: Vec<_> = path.iter().map(String::as_str).collect();
            let supers = path.iter().take_while(|part| **part == "super").count();
            let target = match path[0] {
                "crate" => path[1..].to_vec(),
                "super" => [&own[..own.len().saturating_sub(supers)], &path[supers..]].concat(),
                _ => continue,
            };
            let depth = own.iter().zip(&target).take_while(|(a, b)| a == b).count();
            let (Some(importer), Some(name)) = (own.get(..=depth), target.get(depth)) else {
                continue;
            };
            let (folder, importer) = (own[..depth].join("/"), importer.join("/"));
            let imported = child(&folder, name).or_else(|| defining_child(&folder, name));
            if let Some(imported) = imported.filter(|imported| *imported != importer) {
                imports.entry(importer).or_default().insert(imported);
            }
        }
    }
    imports
}

/// The modules whose imports lead back to themselves.
fn modules_in_circles(sources: &BTreeMap<String, String>) -> Vec<String> {
    let imports = sibling_imports(sources);
    let is_in_circle = |start: &&String| {
        let (mut reached, mut to_visit) = (BTreeSet::new(), vec![*start]);
        while let Some(module) = to_visit.pop() {
            let imported = imports.get(module).into_iter().flatten();
            to_visit.extend(imported.filter(|module| reached.insert(*module)));
        }
        reached.contains(start)
    };
    imports.keys().filter(is_in_circle).cloned().collect()
}

#[test]
fn the_source_keeps_its_layers() {
    let mut found = Vec::new();
    for (file, source) in sources() {
        let faults = faults(&file, &source);
        found.extend(faults.iter().map(|path| format!("src/{file} uses {path}")));
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_modules_of_a_folder_import_each_other_in_no_circle() {
    let mut found = modules_in_circles(&sources());
    found.retain(|module| WITHOUT_CIRCLES.contains(&module_of(module)[0]));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_circle_is_caught_through_a_folder_and_through_an_item_that_is_passed_on() {
    let circles = |last: &str| {
        let sources = [
            ("rpc/mod.rs", "use c::Thing;"),
            ("rpc/a.rs", "use crate::rpc::b::inner::f;"),
            ("rpc/b/mod.rs", ""),
            ("rpc/b/inner.rs", "use super::super::Thing;"),
            ("rpc/c.rs", last),
        ];
        let sources = sources.map(|(file, source)| (file.into(), source.into()));
        modules_in_circles(&sources.into())
    };
    assert_eq!(circles("use super::{a, d};"), ["rpc/a", "rpc/b", "rpc/c"]);
    assert_eq!(circles("use super::d;"), [""; 0]);
}

#[test]
fn each_kind_of_breach_is_caught() {
    for (file, source, fault) in [
        (
            "ledger/state.rs",
            "use crate::chain::Head;",
            "crate::chain::Head",
        ),
        (
            "chain/mod.rs",
            "use crate::{\n crypto::{Hash, merkle},\n replica::{Now},\n};",
            "crate::replica::Now",
        ),
        (
            "client/node.rs",
            "fn f() { crate::rpc::serve(); }",
            "crate::rpc::serve",
        ),
        (
            "ledger/tree/mod.rs",
            "use super::super::api::Entry;",
            "super::super::api::Entry",
        ),
        (
            "replica/pool.rs",
            "use std::{mem, time::Instant};",
            "std::time::Instant",
        ),
        (
            "consensus/mod.rs",
            "fn f() { std::thread::spawn(g); }",
            "std::thread::spawn",
        ),
        (
            "chain/head.rs",
            "let now = jiff::Timestamp::now();",
            "jiff::Timestamp::now",
        ),
        (
            "adversary/forge.rs",
            "let key = SecretKey::generate();",
            "SecretKey::generate",
        ),
        (
            "crypto/hash.rs",
            "getrandom::fill(&mut seed);",
            "getrandom::fill",
        ),
        (
            "sim/net.rs",
            "use crate::storage::Store;",
            "crate::storage::Store",
        ),
        ("sim/net.rs", "println!(\"sent\");", "println!"),
    ] {
        assert_eq!(faults(file, source), [fault]);
        assert_eq!(faults("cli/operator/run.rs", source), [""; 0]);
    }
}
