//! The upstream crates that are patched, and how.

mod assembler;
mod codegen;
mod engine;
mod hook;

use std::path::Path;

use crate::mirrored::{self, Difference};
use crate::series::{Release, Series};
use crate::tree::Tree;
use crate::{Error, cargo, libraries};

pub(crate) struct Crate {
    pub name: &'static str,
    /// `None` for a version that the edits do not fit.
    pub series: fn(&str) -> Option<&'static Series>,
    apply: fn(&mut Tree, &Series) -> Result<(), Error>,
}

pub(crate) const CODEGEN: Crate =
    Crate { name: "cranelift-codegen", series: Series::of_cranelift, apply: codegen::apply };
pub(crate) const ASSEMBLER: Crate =
    Crate { name: "cranelift-assembler-x64-meta", series: Series::of_cranelift, apply: assembler::apply };
pub(crate) const HOOK: Crate =
    Crate { name: "wasmtime-internal-cranelift", series: Series::of_wasmtime, apply: hook::apply };
pub(crate) const ENGINE: Crate = Crate { name: "wasmtime", series: Series::of_wasmtime, apply: engine::apply };

pub(crate) const ALL: [&Crate; 4] = [&CODEGEN, &ASSEMBLER, &HOOK, &ENGINE];

/// The files that are added to them.
pub(crate) const OVERLAY: [&str; 2] = [codegen::OVERLAY, assembler::OVERLAY];

/// The patched sources of these releases and of what they then need, each with the name of its folder. The folders
/// must be siblings.
pub(crate) fn patched(scratch: &Path, releases: &[(&Crate, &str)]) -> Result<Vec<(&'static str, Tree)>, Error> {
    let wanted: Vec<(&str, &str)> = releases.iter().map(|(upstream, version)| (upstream.name, *version)).collect();
    let mut trees = Vec::new();
    for ((upstream, version), mut tree) in releases.iter().zip(cargo::sources(scratch, &wanted)?) {
        let series = (upstream.series)(version).expect("only releases of a supported series are asked for");
        mirrored::check(&tree, upstream.name, series)?;
        (upstream.apply)(&mut tree, series)?;
        tree.edit_manifest(cargo::drop_tests)?;
        trees.push((upstream.name, tree));
        if upstream.name == HOOK.name {
            trees.extend(libraries::for_wasmtime(series));
        }
    }
    Ok(trees)
}

/// What a maintainer must read before `release` is accepted, by the folder that has each crate's sources. It fails if an
/// edit does not fit.
pub fn review(scratch: &Path, release: Release) -> Result<Vec<(String, Difference)>, Error> {
    let (wasmtime, cranelift) = (release.to_string(), release.cranelift());
    let releases = [(&CODEGEN, &cranelift), (&ASSEMBLER, &cranelift), (&HOOK, &wasmtime), (&ENGINE, &wasmtime)];
    let wanted = releases.map(|(upstream, version)| (upstream.name, version.as_str()));
    let mut found = Vec::new();
    for ((upstream, _), mut tree) in releases.iter().zip(cargo::sources(scratch, &wanted)?) {
        for difference in mirrored::differences(&tree, upstream.name, release.series)? {
            found.push((tree.package().to_owned(), difference));
        }
        (upstream.apply)(&mut tree, release.series)?;
    }
    Ok(found)
}
