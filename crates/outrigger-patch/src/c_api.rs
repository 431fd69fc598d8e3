//! Builds Wasmtime's C library, which the packages for Python, Go and .NET link.

use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, value};

use crate::install::{self, Build, Step};
use crate::series::Release;
use crate::tree::Tree;
use crate::wasmtime::{self, Flavour};
use crate::{Error, cargo, command};

const PACKAGE: &str = "wasmtime-c-api-impl";

/// Python's package looks up every symbol as it loads, so every feature is on but for these.
const UNWANTED_FEATURES: [&str; 2] = ["all-arch", "disable-logging"];

/// Builds the shared and the static library in `root/lib` and writes the headers in `root/include`. Gives the libraries.
pub fn install_c_api(
    root: &Path,
    what: Build,
    flavour: Flavour,
    mut on: impl FnMut(Step),
) -> Result<Vec<PathBuf>, Error> {
    let published = newest_published(what.release).ok_or(Error::NoCApi { release: what.release.to_string() })?;
    let (lib, include) = (root.join("lib"), root.join("include"));
    install::check_writable(&lib)?;
    install::check_writable(&include)?;
    what.check_rust()?;
    let (build_dir, _lock) = install::lock(what.folder, &mut on)?;

    on(Step::Fetch);
    let mut library = cargo::sources(&build_dir.join("fetch/c-api"), &[(PACKAGE, &published.to_string())])?.remove(0);
    let headers = headers(&library)?;
    let project = build_dir.join(if flavour == Flavour::Patched { "patched-c-api" } else { "unmodified-c-api" });
    let (mut crates, mut names) = (Vec::new(), Vec::new());
    if let Some((name, http)) = command::http_with_earlier_roots(&build_dir.join("fetch/http"), what.release)? {
        library.edit_toml("Cargo.lock", command::unlock_roots)?;
        crates.push((name, http));
        names.push(name);
    }
    if flavour == Flavour::Patched {
        crates.extend(wasmtime::patched_compiler(&build_dir, what.release)?);
        names.extend(crate::crates::ALL.map(|upstream| upstream.name));
    }
    library.edit_manifest(|manifest| {
        make_c_library(manifest, what.release);
        wasmtime::pin_and_patch(manifest, what.release, &names);
    })?;
    wasmtime::write_project(&project, &library, &crates)?;

    on(Step::Build);
    let built = install::build("building Wasmtime's C library", &project, &["--lib"], what)?;
    on(Step::Install);
    headers.write(&include)?;
    let mut installed = Vec::new();
    for file in built {
        let path = lib.join(file.file_name().expect("cargo names files"));
        install::move_into_place(&file, &path)?;
        installed.push(path);
    }
    Ok(installed)
}

/// Not every release of Wasmtime has this crate, and an earlier one of the same series serves.
fn newest_published(release: Release) -> Option<Release> {
    let patch = match (release.series.wasmtime, release.patch) {
        (48, ..10) => release.patch.min(8),
        (48, _) => 10,
        (51, _) => 0,
        _ => return None,
    };
    Some(Release { patch, ..release })
}

fn make_c_library(manifest: &mut DocumentMut, release: Release) {
    cargo::drop_tests(manifest);
    // The build script only has CMake write the headers.
    manifest["package"]["build"] = value(false);
    if let Some(package) = manifest["package"].as_table_mut() {
        package.remove("links");
    }
    manifest["lib"]["name"] = value("wasmtime");
    manifest["lib"]["crate-type"] = value(Array::from_iter(["cdylib", "staticlib"]));
    for name in ["wasmtime-wasi", "wasmtime-wasi-http", "wasmtime-wasi-io"] {
        manifest["dependencies"][name]["version"] = value(format!("={release}"));
    }
    let features = cargo::entries(manifest.get_mut("features")).map(|(name, _)| name.get().to_owned());
    let wanted = Array::from_iter(features.filter(|name| !UNWANTED_FEATURES.contains(&name.as_str())));
    manifest["features"]["default"] = value(wanted);
}

fn headers(library: &Tree) -> Result<Tree, Error> {
    let mut configuration = library.text("include/wasmtime/conf.h.in")?;
    for feature in UNWANTED_FEATURES {
        let name = feature.to_uppercase().replace('-', "_");
        configuration = configuration.replace(&format!("#cmakedefine WASMTIME_FEATURE_{name}\n"), "");
    }
    let mut headers = library.folder("include", &["h", "hh"]);
    headers.add("wasmtime/conf.h", configuration.replace("#cmakedefine", "#define"));
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_takes_the_newest_library_that_is_no_later() {
        for (release, expected) in [("48.0.3", "48.0.3"), ("48.0.9", "48.0.8"), ("48", "48.0.10"), ("51", "51.0.0")] {
            assert_eq!(newest_published(release.parse().unwrap()).unwrap().to_string(), expected);
        }
        assert_eq!(newest_published("52".parse().unwrap()), None);
    }

    #[test]
    fn the_headers_define_the_features_that_are_built() {
        let mut library = Tree::new(PACKAGE);
        let template = "#cmakedefine WASMTIME_FEATURE_GC\n#cmakedefine WASMTIME_FEATURE_ALL_ARCH\n";
        library.add("include/wasmtime/conf.h.in", template);
        library.add("include/wasm.h", "int f();");
        let headers = headers(&library).unwrap();
        assert_eq!(headers.text("wasmtime/conf.h").unwrap(), "#define WASMTIME_FEATURE_GC\n");
        assert!(headers.text("wasm.h").is_ok() && headers.text("wasmtime/conf.h.in").is_err());
    }
}
