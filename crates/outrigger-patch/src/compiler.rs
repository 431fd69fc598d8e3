//! Builds and caches a Wasmtime compiler that has both tiers and no runtime, for `outrigger compile`.

use std::env::consts::EXE_SUFFIX;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use toml_edit::value;

use crate::crates::{self, ENGINE};
use crate::install::{self, Build, Step};
use crate::series::Release;
use crate::tree::{Edit, Tree};
use crate::{Error, command, wasmtime};

const NAME: &str = "outrigger-compiler";
const MAIN: &str = include_str!("../overlay/compiler/main.rs");

/// `pin_and_patch` gives the versions. Little time is spent in the crate `wasmtime`, and much in optimising it.
const MANIFEST: &str = r#"[package]
name = "outrigger-compiler"
edition = "2024"

[dependencies]
clap = { version = "4", default-features = false, features = ["std", "derive", "error-context"] }
cranelift-codegen = { default-features = false, features = ["x86", "arm64"] }
outrigger-check = { package = "outrigger-check-in-wasmtime", path = "crates/outrigger-check" }
postcard = { version = "1", default-features = false }
wasmtime = { default-features = false, features = ["std"] }
wasmtime-environ = { features = ["stack-switching"] }

[dependencies.wasmtime-cli-flags]
path = "crates/wasmtime-cli-flags"
features = ["clap", "component-model", "cranelift", "gc-copying", "gc-drc", "gc-null", "parallel-compilation", "threads"]

[profile.release]
strip = true

[profile.release.package]
wasmtime.opt-level = 1
wasmtime-cli-flags.opt-level = 0
clap_builder.opt-level = 0
yaxpeax-arm.opt-level = 1
"#;

/// The edits to the crate `wasmtime`, by which an engine can be given a host's stored settings.
const DOORS: [Edit; 2] = [
    Edit {
        file: "src/engine.rs",
        find: "\nmod serialization;\n",
        replace: "$0pub use self::serialization::Metadata;\n",
    },
    Edit {
        file: "src/engine.rs",
        find: "let (mut tunables, features) = config.validate()?;\n",
        replace: "let (tunables, features) = config.validate()?;
        Self::with_tunables(config, tunables, features)
    }

    pub fn with_tunables(config: Config, mut tunables: Tunables, features: WasmFeatures) -> Result<Engine> {\n",
    },
];

/// Hosts support concurrency by default. Wasmtime ties that to a feature of its runtime, though compiling needs none.
const CONCURRENCY: [Edit; 3] = [
    Edit { file: CONFIG, find: ".unwrap_or(cfg!(feature = \"component-model-async\"))", replace: ".unwrap_or(true)" },
    Edit { file: CONFIG, find: "_support = cfg!(feature = \"component-model-async\")", replace: "_support = true" },
    Edit { file: CONFIG, find: "_support && !cfg!(feature = \"component-model-async\")", replace: "_support && false" },
];
const CONFIG: &str = "src/config.rs";

/// The path of the compiler for a release. It is built if this is its first use.
pub fn compiler(what: Build, mut on: impl FnMut(Step)) -> Result<PathBuf, Error> {
    let cached = compiler_path(what.folder, what.release);
    if cached.is_file() {
        return Ok(cached);
    }
    what.check_rust()?;
    let (build_dir, _lock) = install::lock(what.folder, &mut on)?;
    // The build that we waited for may have been of this one.
    if !cached.is_file() {
        on(Step::Fetch);
        let project = write_sources(&build_dir, what.release)?;
        on(Step::Build);
        let built = install::build("building the compiler", &project, &[], what)?.remove(0);
        install::move_into_place(&built, &cached)?;
    }
    Ok(cached)
}

/// Where that compiler is, once it has been built in `folder`.
pub fn compiler_path(folder: &Path, release: Release) -> PathBuf {
    folder.join(format!("bin/{release}-{:016x}{EXE_SUFFIX}", fingerprint()))
}

/// Covers all of ours that goes into a compiler.
fn fingerprint() -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    let libraries = (outrigger::SOURCE_HASH, outrigger_backend::TIER_HASH, outrigger_wasmtime::SOURCE_HASH);
    (libraries, outrigger_check::SOURCE_HASH, outrigger_build::SOURCES, crate::SOURCE_HASH, crates::OVERLAY, MAIN)
        .hash(&mut hasher);
    hasher.finish()
}

fn write_sources(build_dir: &Path, release: Release) -> Result<PathBuf, Error> {
    let mut crates = wasmtime::patched_compiler(build_dir, release)?;
    let (_, engine) = crates.iter_mut().find(|(name, _)| *name == ENGINE.name).expect("it is among the patched crates");
    for edit in DOORS.iter().chain(&CONCURRENCY) {
        engine.edit(edit)?;
    }
    engine.make_public("src/engine/serialization.rs")?;
    crates.push(("wasmtime-cli-flags", command::options_parser(&build_dir.join("fetch/options"), release)?));

    let (mut main, project) = (Tree::new(NAME), build_dir.join("project"));
    main.add("Cargo.toml", MANIFEST);
    main.add("src/main.rs", MAIN);
    main.edit_manifest(|manifest| {
        manifest["dependencies"]["wasmtime-environ"]["version"] = value(format!("={release}"));
        wasmtime::pin_and_patch(manifest, release, &crates::ALL.map(|upstream| upstream.name));
    })?;
    wasmtime::write_project(&project, &main, &crates)?;
    Ok(project)
}
