//! Gives a user's Cargo project the patched crates, and takes them away again.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use crate::crates::{self, CODEGEN, Crate};
use crate::manifest::{FOLDER, Manifest};
use crate::{Error, cargo, series, transaction};

/// Also shows that the folder is ours to overwrite.
const NOTICE: (&str, &str) = (
    "README.md",
    "Written by `outrigger patch`, which overwrites any change here. `outrigger patch --undo` removes it.\n",
);

/// What was changed.
pub struct Patched {
    pub manifest: PathBuf,
    /// The upstream crates, with their versions.
    pub crates: Vec<(&'static str, String)>,
}

/// Patches the workspace that holds `project`, a folder or a manifest. Doing so again changes only what is out of date.
/// After an error, or if `interrupted` is set meanwhile, every file is as it was.
pub fn patch_project(project: &Path, interrupted: &AtomicBool) -> Result<Patched, Error> {
    change(project, interrupted, |manifest, folder| {
        manifest.check_patchable()?;
        let crates = releases(manifest)?;
        crates.iter().try_for_each(|(upstream, _)| manifest.add_patch(upstream.name))?;

        // Inside the project, so that its registry settings apply.
        let scratch = tempfile::tempdir_in(manifest.folder()).map_err(Error::io("write in", manifest.folder()))?;
        let wanted: Vec<(&Crate, &str)> =
            crates.iter().map(|(upstream, version)| (*upstream, version.as_str())).collect();
        let trees = crates::patched(scratch.path(), &wanted)?;
        drop(scratch);
        let notice = folder.join(NOTICE.0);
        fs::create_dir_all(folder).and_then(|()| fs::write(&notice, NOTICE.1)).map_err(Error::io("write", &notice))?;
        trees.iter().try_for_each(|(name, tree)| tree.mirror(&folder.join(name)))?;
        for package in save(manifest)? {
            if is_patchable(&package) && !is_inside(&package, folder) {
                let cargo::Package { name, version, .. } = package;
                return Err(manifest.refuse(format!("would still use {name} {version} unpatched; another `[patch]`, perhaps in `.cargo/config.toml`, overrides ours")));
            }
        }
        Ok(crates.into_iter().map(|(upstream, version)| (upstream.name, version)).collect())
    })
}

/// Undoes `patch_project`, and leaves the lock file at the same versions. A project that is not patched stays as it is.
pub fn unpatch_project(project: &Path, interrupted: &AtomicBool) -> Result<Patched, Error> {
    change(project, interrupted, |manifest, folder| {
        let mut crates = Vec::new();
        for upstream in crates::ALL {
            if manifest.remove_patch(upstream.name)? {
                let patched = Manifest::read(&folder.join(upstream.name).join("Cargo.toml")).ok();
                crates.push((upstream.name, patched.and_then(|patched| patched.version()).unwrap_or_default()));
            }
        }
        if crates.is_empty() && !folder.exists() {
            return Ok(crates);
        }
        for package in save(manifest)? {
            if is_inside(&package, folder) {
                return Err(manifest.refuse(format!(
                    "would still take {} from {FOLDER}; remove what refers to it, and undo again",
                    package.name
                )));
            }
            // Cargo takes the newest release of a crate that is no longer patched.
            let before = crates
                .iter()
                .find(|(name, version)| is_patchable(&package) && *name == package.name && !version.is_empty());
            if let Some((_, version)) = before.filter(|(_, version)| *version != package.version) {
                cargo::pin(manifest.folder(), &package, version)?;
            }
        }
        if folder.exists() {
            fs::remove_dir_all(folder).map_err(Error::io("remove", folder))?;
        }
        Ok(crates)
    })
}

fn change(
    project: &Path,
    interrupted: &AtomicBool,
    edit: impl FnOnce(&mut Manifest, &Path) -> Result<Vec<(&'static str, String)>, Error>,
) -> Result<Patched, Error> {
    let (mut manifest, folder) = open(project)?;
    let files = [manifest.path.clone(), manifest.folder().join("Cargo.lock")];
    let crates = transaction::run(files, &folder, interrupted, || edit(&mut manifest, &folder))?;
    Ok(Patched { manifest: manifest.path, crates })
}

/// Has cargo bring the lock file up to date, and gives what the project then uses.
fn save(manifest: &Manifest) -> Result<Vec<cargo::Package>, Error> {
    if Manifest::read(&manifest.path)?.text() != manifest.text() {
        crate::write_whole(&manifest.path, manifest.text().as_bytes()).map_err(Error::io("write", &manifest.path))?;
    }
    cargo::packages(manifest.folder())
}

fn is_patchable(package: &cargo::Package) -> bool {
    crates::ALL.iter().any(|ours| ours.name == package.name && (ours.series)(&package.version).is_some())
}

fn is_inside(package: &cargo::Package, folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|folder| package.folder.canonicalize().is_ok_and(|own| own.starts_with(folder)))
}

/// The workspace's manifest, and the folder for the patched crates.
fn open(project: &Path) -> Result<(Manifest, PathBuf), Error> {
    let named = if project.is_dir() { project.join("Cargo.toml") } else { project.into() };
    // Our own message names the line. One that we have patched is a workspace's, even if cargo can no longer read it.
    let mut manifest = Manifest::read(&named)?;
    manifest.path = std::path::absolute(&named).map_err(Error::io("find", &named))?;
    if !manifest.has_patch(CODEGEN.name) {
        manifest = Manifest::read(&cargo::workspace_manifest(&named)?)?;
    }
    let folder = manifest.folder().join(FOLDER);
    if folder.exists() && !fs::read_to_string(folder.join(NOTICE.0)).is_ok_and(|text| text.trim() == NOTICE.1.trim()) {
        return Err(Error::Project {
            path: folder,
            problem: "is there already, and Outrigger did not write it".into(),
        });
    }
    Ok((manifest, folder))
}

/// The releases that the project uses, of the crates that we patch.
fn releases(manifest: &Manifest) -> Result<Vec<(&'static Crate, String)>, Error> {
    let packages = cargo::packages(manifest.folder())?;
    let versions = |name| packages.iter().filter(move |package| package.name == name);
    let supported: Vec<_> = versions(CODEGEN.name).filter_map(|package| (CODEGEN.series)(&package.version)).collect();
    let [series] = supported[..] else {
        let all: Vec<&str> = versions(CODEGEN.name).map(|package| package.version.as_str()).collect();
        let uses = if all.is_empty() { "no Cranelift".into() } else { format!("Cranelift {}", all.join(" and ")) };
        let cranelift = series::list(|series| format!("0.{}.x", series.cranelift));
        let wasmtime = series::list(|series| format!("{}.0.x", series.wasmtime));
        return Err(manifest
            .refuse(format!("uses {uses}; Outrigger needs one Cranelift {cranelift}, as in Wasmtime {wasmtime}")));
    };
    let mut found = Vec::new();
    for upstream in crates::ALL {
        let Some(package) = versions(upstream.name).find(|package| (upstream.series)(&package.version) == Some(series))
        else {
            continue;
        };
        if !package.is_from_crates_io && !manifest.has_patch(upstream.name) {
            return Err(manifest
                .refuse(format!("takes {} from elsewhere than crates.io, so it cannot be patched", upstream.name)));
        }
        found.push((upstream, package.version.clone()));
    }
    Ok(found)
}
