//! Fetches the sources of the `wasmtime` command for a release.
//!
//! Wasmtime's libraries have releases that its command lacks, such as 48.0.9, which fixed a WASI advisory
//! (RUSTSEC-2026-0566), and all of 52. Such a release is an earlier command on the later libraries.

use std::path::Path;

use toml_edit::{Array, DocumentMut, Item, value};

use crate::series::{Release, SERIES};
use crate::tree::{Edit, Tree};
use crate::{Error, cargo};

const COMMAND: &str = "wasmtime-cli";
const HTTP: &str = "wasmtime-wasi-http";
const OPTIONS: &str = "wasmtime-cli-flags";
const ROOTS: &str = "webpki-roots";
const TLS: &str = "wasmtime-wasi-tls";
const WAST: &str = "wasmtime-wast";

/// Crates that are published with the command. These pin the libraries of its release.
const PINNING: [&str; 2] = ["wasmtime-internal-explorer", "wasmtime-wasi-nn"];

/// And these take any of its series.
const LAGGING: [&str; 6] =
    [OPTIONS, "wasmtime-internal-debugger", "wasmtime-wasi-keyvalue", TLS, WAST, "wasmtime-wizer"];

/// In 52, a `Val` holds a reference that may be unrooted. A result is rooted before it is compared.
const WAST_ON_52: [(&str, &str); 10] = [
    (
        "    match (actual, expected) {\n        (_, CoreConst::Either",
        "    let actual = &actual.to_rooted(&mut *store)?;\n$0",
    ),
    ("(&mut ctx.core_store, x.0))?)", "(&mut ctx.core_store, x.0))?.into())"),
    ("new(&mut ctx.core_store, x.0)?)", "new(&mut ctx.core_store, x.0)?.into())"),
    ("Val::AnyRef(Some(x))\n", "Val::AnyRef(Some(x.into()))\n"),
    (".data(store)?", ".validate_rooted()?$0"),
    (".is_eqref(store)?", ".validate_rooted()?$0"),
    (".is_i31(store)?", ".validate_rooted()?$0"),
    (".is_struct(store)?", ".validate_rooted()?$0"),
    (".is_array(store)?", ".validate_rooted()?$0"),
    ("convert_any(&mut *store, *x)", "convert_any(&mut *store, x.validate_rooted()?)"),
];

/// It lists the breakpoints of each module apart.
const OBJDUMP_ON_52: Edit = Edit {
    file: "src/commands/objdump.rs",
    find: "ftd.breakpoint_patches()",
    replace: "ftd.all_breakpoint_patches().map(|(_, pc, patch)| (pc, patch))",
};

pub(crate) struct Sources {
    pub command: Tree,
    /// By name, the other crates whose manifests had to change.
    pub crates: Vec<(&'static str, Tree)>,
}

pub(crate) fn sources(scratch: &Path, release: Release) -> Result<Sources, Error> {
    let command_release = newest_command(release);
    let is_later_series = command_release.series != release.series;
    let version = command_release.to_string();
    let mut wanted = vec![(COMMAND, version.as_str())];
    wanted.extend(PINNING.map(|name| (name, version.as_str())));
    if is_later_series {
        wanted.extend(LAGGING.map(|name| (name, version.as_str())));
    }
    // For `allow_earlier_roots`.
    if release.series.wasmtime > 48 && !is_later_series {
        wanted.push((TLS, &version));
    }

    let mut crates = Vec::from_iter(wanted.iter().map(|&(name, _)| name).zip(cargo::sources(scratch, &wanted)?));
    for (name, tree) in &mut crates {
        tree.edit_manifest(|manifest| {
            move_to_libraries(manifest, command_release, release);
            allow_earlier_roots(manifest);
        })?;
        if *name == WAST {
            for (find, replace) in WAST_ON_52 {
                tree.edit(&Edit { file: "src/core.rs", find, replace })?;
            }
        }
    }
    let (_, mut command) = crates.remove(0);
    if let Some(http) = http_with_earlier_roots(&scratch.with_file_name("http"), release)? {
        crates.push(http);
        command.edit_toml("Cargo.lock", unlock_roots)?;
    }
    if is_later_series {
        command.edit(&OBJDUMP_ON_52)?;
    }
    command.edit_manifest(|manifest| {
        manifest["package"]["version"] = value(release.to_string());
        manifest["dependencies"]["wasmtime-wasi"]["version"] = value(format!("={release}"));
        drop_unpublished_features(manifest);
        if is_later_series {
            drop_features_that_52_lacks(manifest);
        }
    })?;
    Ok(Sources { command, crates })
}

/// The crate that parses the command's options, such as `-W fuel=1`.
pub(crate) fn options_parser(scratch: &Path, release: Release) -> Result<Tree, Error> {
    let command_release = newest_command(release);
    let mut parser = cargo::sources(scratch, &[(OPTIONS, &command_release.to_string())])?.remove(0);
    parser.edit_manifest(|manifest| move_to_libraries(manifest, command_release, release))?;
    Ok(parser)
}

/// The newest published command that is no later than `release`.
fn newest_command(release: Release) -> Release {
    match (release.series.wasmtime, release.patch) {
        (48, patch) => Release { patch: patch.min(8), ..release },
        (51, 0 | 1) => Release { patch: 0, ..release },
        _ => Release { series: &SERIES[1], patch: 2 },
    }
}

/// Lets a crate of the command's release use the libraries of a later one.
fn move_to_libraries(manifest: &mut DocumentMut, command: Release, libraries: Release) {
    cargo::drop_tests(manifest);
    let (old, new) = (command.series, libraries.series);
    for (key, dependency) in cargo::entries(manifest.get_mut("dependencies")) {
        let Some(version) = dependency.get("version").and_then(Item::as_str) else { continue };
        let (version, name) = (version.trim_start_matches('='), dependency.get("package").and_then(Item::as_str));
        let name = name.unwrap_or(key.get());
        let moved = if version == command.to_string() {
            let stays = old == new || PINNING.contains(&name) || LAGGING.contains(&name);
            if stays { command.to_string() } else { libraries.to_string() }
        } else if old == new {
            continue;
        } else if version == command.cranelift() {
            libraries.cranelift()
        } else if version.split('.').any(|part| part == old.wasm_tools.to_string()) {
            version.replace(&old.wasm_tools.to_string(), &new.wasm_tools.to_string())
        } else {
            continue;
        };
        dependency["version"] = value(moved);
    }
}

/// Since 51, Wasmtime asks for `webpki-roots` 1.0.11 or later, and every such release has been withdrawn. With the
/// bound that 48 has, Cargo takes the newest one that stands.
fn allow_earlier_roots(manifest: &mut DocumentMut) {
    for (key, dependency) in cargo::entries(manifest.get_mut("dependencies")) {
        if key.get() == ROOTS {
            dependency["version"] = value("1.0.7");
        }
    }
}

/// The library that has that bound, with its name, if this release needs the change.
pub(crate) fn http_with_earlier_roots(scratch: &Path, release: Release) -> Result<Option<(&'static str, Tree)>, Error> {
    if release.series.wasmtime == 48 {
        return Ok(None);
    }
    let mut http = cargo::sources(scratch, &[(HTTP, &release.to_string())])?.remove(0);
    http.edit_manifest(|manifest| {
        cargo::drop_tests(manifest);
        allow_earlier_roots(manifest);
    })?;
    Ok(Some((HTTP, http)))
}

pub(crate) fn unlock_roots(lock: &mut DocumentMut) {
    if let Some(packages) = lock["package"].as_array_of_tables_mut() {
        packages.retain(|package| package["name"].as_str() != Some(ROOTS));
    }
}

/// These are off by default, and their crates are not published with every release.
fn drop_unpublished_features(manifest: &mut DocumentMut) {
    manifest["features"]["wmemcheck"] = value(Array::new());
    manifest["features"]["gdbstub"] = value(Array::new());
    if let Some(dependencies) = manifest["dependencies"].as_table_like_mut() {
        dependencies.remove("gdbstub-component-artifact");
    }
}

fn drop_features_that_52_lacks(manifest: &mut DocumentMut) {
    // Winch, the baseline compiler, is not published for it, and both features would ask for that.
    manifest["features"]["winch"] = value(Array::new());
    manifest["features"]["all-arch"] = value(Array::from_iter(["cranelift-codegen/all-arch"]));
    // 51's guest debugger does not fit it. The option that compiles for a debugger stays.
    if let Some(default) = manifest["features"]["default"].as_array_mut() {
        default.retain(|feature| feature.as_str() != Some("debug"));
        default.extend(["wasmtime/debug", "wasmtime-cli-flags/debug"]);
    }
}
