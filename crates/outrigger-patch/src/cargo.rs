//! Asks cargo for crates' sources, so that the user's registry settings and cache apply.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;
use crate::tree::Tree;

pub(crate) fn command() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// What a command printed, or an error with what it complained of.
pub(crate) fn output(what: &'static str, command: &mut Command) -> Result<Vec<u8>, Error> {
    let output = command.output().map_err(Error::io("run", Path::new(command.get_program())))?;
    if !output.status.success() {
        return Err(Error::Command { what, output: String::from_utf8_lossy(&output.stderr).trim().into() });
    }
    Ok(output.stdout)
}

/// The sources of `packages` at exactly `version`. `scratch` gets a project that depends on them.
pub(crate) fn sources<const N: usize>(scratch: &Path, packages: [&str; N], version: &str) -> Result<[Tree; N], Error> {
    let dependencies =
        packages.map(|name| format!("{name} = {{ version = '={version}', default-features = false }}\n"));
    let mut project = Tree::new("sources");
    let manifest = format!(
        "[package]\nname = 'sources'\nedition = '2024'\n[workspace]\n[dependencies]\n{}",
        dependencies.concat()
    );
    project.add("Cargo.toml", manifest);
    project.add("src/lib.rs", "");
    project.write(scratch)?;

    const WHAT: &str = "fetching Wasmtime's sources";
    let arguments = ["metadata", "--format-version=1", "--filter-platform=host-tuple"];
    let metadata = output(WHAT, command().args(arguments).current_dir(scratch))?;
    let unreadable = |output: String| Error::Command { what: WHAT, output };
    let metadata: serde_json::Value =
        serde_json::from_slice(&metadata).map_err(|error| unreadable(error.to_string()))?;
    let trees = packages.iter().map(|&name| {
        let mut listed = metadata["packages"].as_array().into_iter().flatten();
        let package = listed.find(|package| package["name"] == name && package["version"] == version);
        let manifest = package.and_then(|package| package["manifest_path"].as_str()).map(PathBuf::from);
        Tree::read(
            manifest
                .as_deref()
                .and_then(Path::parent)
                .ok_or_else(|| unreadable(format!("cargo did not list {name}")))?,
        )
    });
    let mut trees = trees.collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(std::array::from_fn(|_| trees.next().expect("there is one tree per package")))
}
