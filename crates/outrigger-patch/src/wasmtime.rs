//! The Cargo project that builds the `wasmtime` command. Everything that depends on Wasmtime's version is here or
//! in `crates`.

use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, value};

use crate::crates::{self, ASSEMBLER, CODEGEN, HOOK};
use crate::series::Release;
use crate::{Error, cargo};

/// The last of `wasmtime-cli`. The libraries went on without it, and fixed a WASI advisory (RUSTSEC-2026-0566) in 48.0.9.
const LAST_COMMAND: u32 = 8;

/// The x64 assembler that `Release::DEFAULT` is tested with. Any other release gets that of its own Cranelift.
const TESTED_ASSEMBLER: &str = "0.135.12";

/// Crates that stopped with the command and pin the libraries of its release, so their pins must be loosened too.
const LAGGING: [&str; 2] = ["wasmtime-internal-explorer", "wasmtime-wasi-nn"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// With the `outrigger` setting and the backend tier.
    Patched,
    /// The same release without it, to compare against.
    Unmodified,
}

/// Writes the project under `build_dir`, and gives its folder. Writing it again changes only what differs.
pub fn write_sources(build_dir: &Path, release: Release, flavour: Flavour) -> Result<PathBuf, Error> {
    let (library, command_version) =
        (release.to_string(), Release { patch: release.patch.min(LAST_COMMAND), ..release }.to_string());
    // The assembler is pinned too, since a later one would need the encodings of its own release, and pass ours by.
    let cranelift = release.cranelift();
    let assembler = if release == Release::DEFAULT { TESTED_ASSEMBLER.into() } else { cranelift.clone() };
    let loosen = |manifest: &mut DocumentMut| loosen(manifest, &command_version);
    let project = build_dir.join(if flavour == Flavour::Patched { "patched" } else { "unmodified" });
    let packages = ["wasmtime-cli", LAGGING[0], LAGGING[1]].map(|name| (name, &*command_version));
    let mut lagging = cargo::sources(&build_dir.join("fetch/command"), &packages)?;
    let mut command = lagging.remove(0);
    lagging.iter_mut().try_for_each(|tree| tree.edit_manifest(loosen))?;
    let (mut names, mut crates) = (LAGGING.to_vec(), LAGGING.into_iter().zip(lagging).collect::<Vec<_>>());
    if flavour == Flavour::Patched {
        let releases = [(&HOOK, &*library), (&CODEGEN, &*cranelift), (&ASSEMBLER, &*assembler)];
        names.extend(releases.map(|(upstream, _)| upstream.name));
        crates.extend(crates::patched(&build_dir.join("fetch/libraries"), &releases)?);
    }
    command.edit_manifest(|manifest| {
        loosen(manifest);
        manifest["package"]["version"] = value(&library);
        manifest["dependencies"]["wasmtime"]["version"] = value(format!("={library}"));
        manifest["dependencies"]["wasmtime-wasi"]["version"] = value(format!("={library}"));
        manifest["dependencies"]["cranelift-assembler-x64"] = value(format!("={assembler}"));
        manifest["dependencies"]["cranelift-codegen"]["version"] = value(format!("={cranelift}"));
        // The passes call Cranelift's smallest accessors from another crate, and only this inlines them.
        manifest["profile"]["release"]["lto"] = value("thin");
        manifest["workspace"] = Table::from_iter([("exclude", Array::from_iter(["crates"]))]).into();
        let patches = names.iter().map(|name| (*name, InlineTable::from_iter([("path", format!("crates/{name}"))])));
        manifest["patch"] = Table::from_iter([("crates-io", Item::Table(patches.collect()))]).into();
    })?;

    // The command's own lock file comes along, so every other dependency is the one that it was released with.
    command.write(&project)?;
    crates.iter().try_for_each(|(name, tree)| tree.mirror(&project.join("crates").join(name)))?;
    Ok(project)
}

/// Lets a crate of the command's release use later libraries.
fn loosen(manifest: &mut DocumentMut, version: &str) {
    cargo::drop_tests(manifest);
    for (_, dependency) in cargo::entries(manifest.get_mut("dependencies")) {
        if dependency.get("version").and_then(Item::as_str) == Some(&format!("={version}")) {
            dependency["version"] = value(version);
        }
    }
}
