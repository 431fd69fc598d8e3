//! Gives a user's Cargo project the patched crates, and takes them away again.

use std::fs;
use std::path::{Path, PathBuf};

use crate::crates::{self, ASSEMBLER, CODEGEN, Crate, HOOK};
use crate::manifest::{FOLDER, Manifest};
use crate::{Error, cargo};

const CRATES: [&Crate; 3] = [&CODEGEN, &ASSEMBLER, &HOOK];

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
pub fn patch_project(project: &Path) -> Result<Patched, Error> {
    let (mut manifest, folder) = open(project)?;
    let crates = releases(&manifest)?;
    crates.iter().try_for_each(|(upstream, _)| manifest.add_patch(upstream.name))?;

    // Inside the project, so that its registry settings apply.
    let scratch = tempfile::tempdir_in(manifest.folder()).map_err(Error::io("write in", manifest.folder()))?;
    let wanted: Vec<(&Crate, &str)> = crates.iter().map(|(upstream, version)| (*upstream, version.as_str())).collect();
    let trees = crates::patched(scratch.path(), &wanted)?;
    let notice = folder.join(NOTICE.0);
    fs::create_dir_all(&folder).and_then(|()| fs::write(&notice, NOTICE.1)).map_err(Error::io("write", &notice))?;
    trees.iter().try_for_each(|(name, tree)| tree.mirror(&folder.join(name)))?;
    manifest.save()?;
    // This brings the lock file up to date.
    cargo::packages(manifest.folder())?;
    Ok(Patched {
        manifest: manifest.path,
        crates: crates.into_iter().map(|(upstream, version)| (upstream.name, version)).collect(),
    })
}

/// Undoes `patch_project`, and leaves the lock file at the same versions. A project that is not patched stays as it is.
pub fn unpatch_project(project: &Path) -> Result<Patched, Error> {
    let (mut manifest, folder) = open(project)?;
    let mut crates = Vec::new();
    for upstream in CRATES.into_iter().filter(|upstream| manifest.remove_patch(upstream.name)) {
        let patched = Manifest::read(&folder.join(upstream.name).join("Cargo.toml")).ok();
        crates.push((upstream.name, patched.and_then(|patched| patched.version()).unwrap_or_default()));
    }
    manifest.save()?;
    if folder.exists() {
        fs::remove_dir_all(&folder).map_err(Error::io("remove", &folder))?;
    }
    if !crates.is_empty() {
        // Cargo takes the newest release of a crate that is no longer patched.
        for package in cargo::packages(manifest.folder())? {
            let is_ours =
                CRATES.iter().any(|ours| ours.name == package.name && package.version.starts_with(ours.series));
            let before = crates.iter().find(|(name, version)| is_ours && *name == package.name && !version.is_empty());
            if let Some((_, version)) = before.filter(|(_, version)| *version != package.version) {
                cargo::pin(manifest.folder(), &package, version)?;
            }
        }
    }
    Ok(Patched { manifest: manifest.path, crates })
}

/// The workspace's manifest, and the folder for the patched crates.
fn open(project: &Path) -> Result<(Manifest, PathBuf), Error> {
    let named = if project.is_dir() { project.join("Cargo.toml") } else { project.into() };
    // Our own message names the line, and needs no cargo.
    Manifest::read(&named)?;
    let manifest = Manifest::read(&cargo::workspace_manifest(&named)?)?;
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
    let refuse = |problem| Error::Project { path: manifest.path.clone(), problem };
    let mut found = Vec::new();
    for upstream in CRATES {
        let Some(package) = versions(upstream.name).find(|package| package.version.starts_with(upstream.series)) else {
            continue;
        };
        if !package.is_from_crates_io && !manifest.has_patch(upstream.name) {
            return Err(refuse(format!(
                "takes {} from elsewhere than crates.io, so it cannot be patched",
                upstream.name
            )));
        }
        found.push((upstream, package.version.clone()));
    }
    if found.iter().any(|(upstream, _)| upstream.name == CODEGEN.name) {
        return Ok(found);
    }
    let others: Vec<&str> = versions(CODEGEN.name).map(|package| package.version.as_str()).collect();
    let uses = if others.is_empty() { "no Cranelift".into() } else { format!("Cranelift {}", others.join(" and ")) };
    Err(refuse(format!("uses {uses}; Outrigger needs Cranelift {}x, as in Wasmtime {}x", CODEGEN.series, HOOK.series)))
}
