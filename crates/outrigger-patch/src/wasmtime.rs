//! The Cargo project that builds the `wasmtime` command.

use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, value};

use crate::crates::{self, ASSEMBLER, CODEGEN, ENGINE, HOOK};
use crate::series::Release;
use crate::tree::{Edit, Tree};
use crate::{Error, command};

const NAME_IN_VERSION: Edit = Edit {
    file: "src/bin/wasmtime.rs",
    find: r#"option_env!("WASMTIME_VERSION_INFO").unwrap_or(env!("CARGO_PKG_VERSION"))"#,
    replace: concat!(r#"concat!(env!("CARGO_PKG_VERSION"), " (Outrigger "#, env!("CARGO_PKG_VERSION"), r#")")"#),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// With the `outrigger` setting and the backend tier.
    Patched,
    /// The same release without it, to compare against.
    Unmodified,
}

/// Writes the project under `build_dir`, and gives its folder. Writing it again changes only what differs.
pub fn write_sources(build_dir: &Path, release: Release, flavour: Flavour) -> Result<PathBuf, Error> {
    let project = build_dir.join(if flavour == Flavour::Patched { "patched" } else { "unmodified" });
    let command::Sources { mut command, mut crates } = command::sources(&build_dir.join("fetch/command"), release)?;
    let mut names = Vec::from_iter(crates.iter().map(|&(name, _)| name));
    if flavour == Flavour::Patched {
        names.extend(crates::ALL.map(|upstream| upstream.name));
        crates.extend(patched_compiler(build_dir, release)?);
        command.edit(&NAME_IN_VERSION)?;
    }
    command.edit_manifest(|manifest| pin_and_patch(manifest, release, &names))?;

    // The command's own lock file comes along, so every other dependency is the one that it was released with.
    write_project(&project, &command, &crates)?;
    Ok(project)
}

/// Writes a package, and in its folder `crates` those that it patches.
pub(crate) fn write_project(project: &Path, package: &Tree, crates: &[(&str, Tree)]) -> Result<(), Error> {
    package.write(project)?;
    for (name, tree) in crates {
        tree.mirror(&project.join("crates").join(name))?;
    }
    Ok(())
}

/// The patched crates of `release` and our own, by the names of their folders.
pub(crate) fn patched_compiler(build_dir: &Path, release: Release) -> Result<Vec<(&'static str, Tree)>, Error> {
    let versions = [release.to_string(), release.cranelift(), release.assembler()];
    let releases =
        [(&ENGINE, &*versions[0]), (&HOOK, &*versions[0]), (&CODEGEN, &*versions[1]), (&ASSEMBLER, &*versions[2])];
    crates::patched(&build_dir.join("fetch/libraries"), &releases)
}

/// Makes a project of its own build exactly `release`, with the crates of these names from its folder `crates`.
pub(crate) fn pin_and_patch(manifest: &mut DocumentMut, release: Release, names: &[&str]) {
    manifest["dependencies"]["wasmtime"]["version"] = value(format!("={release}"));
    manifest["dependencies"]["cranelift-codegen"]["version"] = value(format!("={}", release.cranelift()));
    // A later assembler would need the encodings of its own release, and pass ours by.
    manifest["dependencies"]["cranelift-assembler-x64"] = value(format!("={}", release.assembler()));
    // The passes call Cranelift's smallest accessors from another crate, and only this inlines them.
    manifest["profile"]["release"]["lto"] = value("thin");
    manifest["workspace"] = Table::from_iter([("exclude", Array::from_iter(["crates"]))]).into();
    let patches = names.iter().map(|name| (*name, InlineTable::from_iter([("path", format!("crates/{name}"))])));
    manifest["patch"] = Table::from_iter([("crates-io", Item::Table(patches.collect()))]).into();
}
