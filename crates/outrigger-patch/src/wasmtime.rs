//! The Cargo project that builds the `wasmtime` command. Everything that depends on Wasmtime's version is here or
//! in `hook`.

use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, value};

use crate::{Error, cargo, hook};

/// The last release of `wasmtime-cli` in the long-term series.
const COMMAND_VERSION: &str = "48.0.8";

/// The libraries went on without it, and fixed a WASI advisory (RUSTSEC-2026-0566) in 48.0.9.
const LIBRARY_VERSION: &str = "48.0.11";

/// Crates that stopped with the command and pin the libraries of its release, so their pins must be loosened too.
const LAGGING: [&str; 2] = ["wasmtime-internal-explorer", "wasmtime-wasi-nn"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// With the `outrigger` setting.
    Patched,
    /// The same release without it, to compare against.
    Unmodified,
}

/// Writes the project under `build_dir`, and gives its folder. Writing it again changes only what differs.
pub fn write_sources(build_dir: &Path, flavour: Flavour) -> Result<PathBuf, Error> {
    let project = build_dir.join(if flavour == Flavour::Patched { "patched" } else { "unmodified" });
    let packages = ["wasmtime-cli", LAGGING[0], LAGGING[1]];
    let [mut command, lagging @ ..] = cargo::sources(&build_dir.join("fetch/command"), packages, COMMAND_VERSION)?;

    let mut crates = Vec::new();
    for (name, mut tree) in LAGGING.into_iter().zip(lagging) {
        tree.edit_manifest(loosen)?;
        crates.push((name, tree));
    }
    if flavour == Flavour::Patched {
        let [mut tree] = cargo::sources(&build_dir.join("fetch/library"), [hook::PACKAGE], LIBRARY_VERSION)?;
        hook::apply(&mut tree)?;
        crates.push((hook::PACKAGE, tree));
    }
    command.edit_manifest(|manifest| {
        loosen(manifest);
        manifest["package"]["version"] = value(LIBRARY_VERSION);
        manifest["dependencies"]["wasmtime"]["version"] = value(format!("={LIBRARY_VERSION}"));
        manifest["dependencies"]["wasmtime-wasi"]["version"] = value(format!("={LIBRARY_VERSION}"));
        manifest["workspace"] = Table::from_iter([("exclude", Array::from_iter(["crates"]))]).into();
        let patches =
            crates.iter().map(|(name, _)| (*name, InlineTable::from_iter([("path", format!("crates/{name}"))])));
        manifest["patch"] = Table::from_iter([("crates-io", Item::Table(patches.collect()))]).into();
    })?;
    crates.extend((flavour == Flavour::Patched).then(|| ("outrigger", hook::library())));

    // The command's own lock file comes along, so every other dependency is the one that it was released with.
    command.write(&project)?;
    crates.iter().try_for_each(|(name, tree)| tree.mirror(&project.join("crates").join(name)))?;
    Ok(project)
}

/// Lets a crate of the command's release use later libraries, and drops its tests, which need unpublished crates.
fn loosen(manifest: &mut DocumentMut) {
    for unused in ["dev-dependencies", "test", "bench", "example"] {
        manifest.remove(unused);
    }
    for (_, platform) in entries(manifest.get_mut("target")) {
        platform.as_table_like_mut().map(|platform| platform.remove("dev-dependencies"));
    }
    for (_, dependency) in entries(manifest.get_mut("dependencies")) {
        if dependency.get("version").and_then(Item::as_str) == Some(&format!("={COMMAND_VERSION}")) {
            dependency["version"] = value(COMMAND_VERSION);
        }
    }
}

fn entries(table: Option<&mut Item>) -> impl Iterator<Item = (toml_edit::KeyMut<'_>, &mut Item)> {
    table.and_then(Item::as_table_like_mut).into_iter().flat_map(|table| table.iter_mut())
}
