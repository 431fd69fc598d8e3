//! The library's imports point one way.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use those before it.
const LAYERS: [&str; 5] = ["model", "analysis", "edit", "passes", "driver"];

fn sources(folder: PathBuf) -> Vec<PathBuf> {
    let (mut paths, mut files) = (vec![folder], Vec::new());
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => files.push(path),
        }
    }
    files
}

/// The first path in `text` that a file at `place`, as in `passes/order/mod.rs`, may not name.
fn forbidden<'a>(place: &Path, text: &'a str) -> Option<&'a str> {
    let parts: Vec<&str> = place.iter().map(|part| Path::new(part).file_stem().unwrap().to_str().unwrap()).collect();
    let level = LAYERS.iter().position(|&layer| layer == parts[0]).unwrap();
    let is_in_a_pass = parts[0] == "passes" && parts[1] != "mod";
    let depth = parts.len() - 1 - usize::from(parts.last() == Some(&"mod"));
    let code =
        text.lines().take_while(|line| *line != "#[cfg(test)]").filter(|line| !line.trim_start().starts_with("//"));
    code.into_iter().find(|line| {
        let goes_up = line.split("crate::").skip(1).any(|path| {
            let is_own_pass = is_in_a_pass && path.starts_with(&format!("passes::{}", parts[1]));
            let allowed = &LAYERS[..=level - usize::from(is_in_a_pass)];
            parts[0] != "driver" && !is_own_pass && !allowed.iter().any(|layer| path.starts_with(layer))
        });
        goes_up || line.contains(&"super::".repeat(depth + usize::from(!is_in_a_pass)))
    })
}

#[test]
fn no_layer_uses_one_above_it_and_no_pass_another() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/outrigger/src");
    for file in LAYERS.into_iter().flat_map(|layer| sources(root.join(layer))) {
        let text = fs::read_to_string(&file).unwrap();
        assert_eq!(forbidden(file.strip_prefix(&root).unwrap(), &text), None, "{}", file.display());
    }
}

#[test]
fn each_way_of_breaking_the_rule_is_noticed() {
    for (place, line) in [
        ("model/report.rs", "use crate::analysis::flow::Flow;"),
        ("edit/mod.rs", "use crate::Spec;"),
        ("analysis/flow.rs", "use super::super::edit;"),
        ("passes/halves.rs", "use super::idioms;"),
        ("passes/order/mod.rs", "use crate::passes::chains;"),
    ] {
        assert_eq!(forbidden(Path::new(place), line), Some(line));
    }
}
