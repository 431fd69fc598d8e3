//! Asks cargo about projects and for crates' sources, so that the user's registry settings and cache apply.

use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::MetadataCommand;
use toml_edit::{DocumentMut, Item};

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

pub(crate) struct Package {
    pub name: String,
    pub version: String,
    pub is_from_crates_io: bool,
    pub folder: PathBuf,
}

/// Every package that the project in `folder` can use on this machine, with any of its features.
pub(crate) fn packages(folder: &Path) -> Result<Vec<Package>, Error> {
    resolve("resolving the project's dependencies", folder)
}

fn resolve(what: &'static str, folder: &Path) -> Result<Vec<Package>, Error> {
    let arguments = ["metadata", "--format-version=1", "--all-features", "--filter-platform=host-tuple"];
    let metadata = output(what, command().args(arguments).current_dir(folder))?;
    let metadata = MetadataCommand::parse(String::from_utf8_lossy(&metadata))
        .map_err(|error| Error::Command { what, output: error.to_string() })?;
    let packages = metadata.packages.into_iter().map(|package| Package {
        name: package.name.to_string(),
        version: package.version.to_string(),
        is_from_crates_io: package.source.is_some_and(|source| source.is_crates_io()),
        folder: package.manifest_path.with_file_name("").into(),
    });
    Ok(packages.collect())
}

pub(crate) fn workspace_manifest(manifest: &Path) -> Result<PathBuf, Error> {
    let arguments = ["locate-project", "--workspace", "--message-format=plain", "--manifest-path"];
    let path = output("finding the workspace", command().args(arguments).arg(manifest))?;
    Ok(String::from_utf8_lossy(&path).trim_end().into())
}

/// Locks `package` at `version` in the project in `folder`.
pub(crate) fn pin(folder: &Path, package: &Package, version: &str) -> Result<(), Error> {
    let arguments = ["update", &format!("{}@{}", package.name, package.version), "--precise", version];
    output("restoring the lock file", command().args(arguments).current_dir(folder)).map(drop)
}

/// The sources of each `(name, version)`. `scratch` gets a project that depends on them.
pub(crate) fn sources(scratch: &Path, wanted: &[(&str, &str)]) -> Result<Vec<Tree>, Error> {
    let mut manifest = String::from("[package]\nname = 'sources'\nedition = '2024'\n[workspace]\n[dependencies]\n");
    manifest.extend(
        wanted
            .iter()
            .map(|(name, version)| format!("{name} = {{ version = '={version}', default-features = false }}\n")),
    );
    let mut project = Tree::new("sources");
    project.add("Cargo.toml", manifest);
    project.add("src/lib.rs", "");
    project.write(scratch)?;

    const WHAT: &str = "fetching the sources";
    let packages = resolve(WHAT, scratch)?;
    let trees = wanted.iter().map(|&(name, version)| {
        let package = packages.iter().find(|package| package.name == name && package.version == version);
        let missing = || Error::Command { what: WHAT, output: format!("cargo did not list {name}") };
        Tree::read(&package.ok_or_else(missing)?.folder)
    });
    trees.collect()
}

/// Drops a published crate's tests, which may need crates that were not published.
pub(crate) fn drop_tests(manifest: &mut DocumentMut) {
    for unused in ["dev-dependencies", "test", "bench", "example"] {
        manifest.remove(unused);
    }
    for (_, platform) in entries(manifest.get_mut("target")) {
        platform.as_table_like_mut().map(|platform| platform.remove("dev-dependencies"));
    }
}

pub(crate) fn entries(table: Option<&mut Item>) -> impl Iterator<Item = (toml_edit::KeyMut<'_>, &mut Item)> {
    table.and_then(Item::as_table_like_mut).into_iter().flat_map(|table| table.iter_mut())
}
