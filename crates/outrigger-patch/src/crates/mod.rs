//! The upstream crates that are patched, and how.

mod assembler;
mod codegen;
mod hook;

use std::path::Path;

use crate::tree::Tree;
use crate::{Error, cargo};

pub(crate) struct Crate {
    pub name: &'static str,
    /// The releases that the edits fit begin with this.
    pub series: &'static str,
    apply: fn(&mut Tree) -> Result<(), Error>,
}

pub(crate) const CODEGEN: Crate = Crate { name: "cranelift-codegen", series: "0.135.", apply: codegen::apply };
pub(crate) const ASSEMBLER: Crate =
    Crate { name: "cranelift-assembler-x64-meta", series: "0.135.", apply: assembler::apply };
pub(crate) const HOOK: Crate = Crate { name: "wasmtime-internal-cranelift", series: "48.0.", apply: hook::apply };

/// The patched sources of these releases and of what they then need, each with the name of its folder. The folders
/// must be siblings.
pub(crate) fn patched(scratch: &Path, releases: &[(&Crate, &str)]) -> Result<Vec<(&'static str, Tree)>, Error> {
    let wanted: Vec<(&str, &str)> = releases.iter().map(|(upstream, version)| (upstream.name, *version)).collect();
    let mut trees = Vec::new();
    for ((upstream, _), mut tree) in releases.iter().zip(cargo::sources(scratch, &wanted)?) {
        (upstream.apply)(&mut tree)?;
        tree.edit_manifest(cargo::drop_tests)?;
        trees.push((upstream.name, tree));
        trees.extend((upstream.name == HOOK.name).then(hook::libraries).into_iter().flatten());
    }
    Ok(trees)
}
