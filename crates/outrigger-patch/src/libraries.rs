//! Our own libraries as packages for one series of Cranelift. A patched Wasmtime depends on those, and so do embedders of
//! any series but the default.

use std::fmt::Write;

use outrigger_build::CRANELIFT_AHEAD_BY;

use crate::series::Series;
use crate::tree::Tree;

struct Library {
    name: &'static str,
    sources: &'static [(&'static str, &'static str)],
    /// Of our own.
    needs: &'static [&'static str],
    /// The rest of its dependencies, and its features. No feature of Cranelift's is on that Wasmtime lacks.
    manifest: &'static str,
}

const BUILD: &str = "outrigger-build";
const CHECK: &str = "outrigger-check";
const IR: &str = "outrigger-ir";
const REGALLOC: &str = "outrigger-regalloc";
const GLUE: &str = "outrigger-wasmtime";

const ON_CRANELIFT: &str = r#"cranelift-codegen = { version = "CRANELIFT", default-features = false, features = ["std"] }
log = { version = "0.4", default-features = false }
smallvec = "1.15"
"#;

const LIBRARIES: [Library; 7] = [
    Library { name: BUILD, sources: outrigger_build::SOURCES, needs: &[], manifest: "fnv = \"1\"\n" },
    Library {
        name: REGALLOC,
        sources: outrigger_regalloc::SOURCES,
        needs: &[],
        manifest: r#"regalloc2 = { version = "0.15.2", default-features = false, features = ["checker"] }
smallvec = "1.15"
"#,
    },
    Library { name: IR, sources: outrigger_ir::SOURCES, needs: &[], manifest: ON_CRANELIFT },
    Library {
        name: "outrigger-backend",
        sources: outrigger_backend::SOURCES,
        needs: &[IR, REGALLOC],
        manifest: ON_CRANELIFT,
    },
    Library {
        name: "outrigger",
        sources: outrigger::SOURCES,
        needs: &["outrigger-backend", IR],
        manifest: r#"cranelift-codegen = { version = "CRANELIFT", default-features = false, features = ["std"] }
cranelift-jit = { version = "CRANELIFT", optional = true }
cranelift-module = { version = "CRANELIFT", default-features = false, optional = true }
cranelift-native = "CRANELIFT"
fnv = "1"
smallvec = "1.15"
strsim = "0.11"
target-lexicon = "0.13"
wasmparser = { version = "0.254", default-features = false, features = ["std", "simd"], optional = true }

[features]
default = ["module", "jit"]
module = ["dep:cranelift-module", "cranelift-module/std"]
jit = ["module", "dep:cranelift-jit"]
wasm = ["dep:wasmparser"]
"#,
    },
    Library {
        name: CHECK,
        sources: outrigger_check::SOURCES,
        needs: &[],
        manifest: r#"foldhash = "0.2"
iced-x86 = { version = "1.21", default-features = false, features = ["std", "decoder", "instr_info", "intel"] }
object = { version = "0.39", default-features = false, features = ["read_core", "elf", "std"] }
postcard = { version = "1", default-features = false, features = ["alloc"] }
serde = { version = "1", features = ["derive"] }
smallvec = "1.15"
wasmtime-environ = { version = "WASMTIME", features = ["component-model"] }
wasmtime-unwinder = { version = "WASMTIME", package = "wasmtime-internal-unwinder" }
yaxpeax-arch = { version = "0.3", default-features = false }
yaxpeax-arm = { version = "0.5", default-features = false, features = ["std", "fmt"] }
"#,
    },
    Library {
        name: GLUE,
        sources: outrigger_wasmtime::SOURCES,
        needs: &[CHECK],
        manifest: r#"log = { version = "0.4", default-features = false }
outrigger = { package = "outrigger-in-wasmtime", path = "../outrigger", default-features = false, features = ["wasm"] }
wasmtime-environ = { version = "WASMTIME", features = ["compile"] }
"#,
    },
];

impl Library {
    /// `dependency` spells one on another of our libraries.
    fn manifest(&self, package: &str, cranelift: u32, dependency: impl Fn(&str) -> String) -> String {
        let mut text = format!(
            "# Written by Outrigger from the table in `outrigger-patch`.\n[package]\nname = \"{package}\"\n\
            version = \"{}+cranelift.{cranelift}\"\ndescription = \"{} for Cranelift 0.{cranelift}\"\nedition = \"2024\"\n\
            license = \"{}\"\n\n[lib]\nname = \"{}\"\n\n",
            env!("CARGO_PKG_VERSION"),
            self.name,
            env!("CARGO_PKG_LICENSE"),
            self.name.replace('-', "_"),
        );
        if self.name != BUILD {
            writeln!(text, "[build-dependencies]\n{BUILD} = {}\n", dependency(BUILD)).unwrap();
        }
        text += "[dependencies]\n";
        for needed in self.needs {
            writeln!(text, "{needed} = {}", dependency(needed)).unwrap();
        }
        let rest = self.manifest.replace("CRANELIFT", &format!("0.{cranelift}.0"));
        text + &rest.replace("WASMTIME", &format!("{}.0.0", cranelift - CRANELIFT_AHEAD_BY))
    }
}

/// By the names of the sibling folders that the patched crate expects them in. The packages have other names, so that the
/// project may depend on the library itself as well.
pub(crate) fn for_wasmtime(series: &Series) -> impl Iterator<Item = (&'static str, Tree)> {
    let dependency = |name: &str| format!("{{ package = \"{name}-in-wasmtime\", path = \"../{name}\" }}");
    LIBRARIES.iter().map(move |library| {
        let mut tree = Tree::new(library.name);
        tree.add(
            "Cargo.toml",
            library.manifest(&format!("{}-in-wasmtime", library.name), series.cranelift, dependency),
        );
        for &(file, text) in library.sources {
            tree.add(file, text);
        }
        (library.name, tree)
    })
}

/// The manifests of the checkout's folder `series`, as `(series, library, text)`.
#[cfg(test)]
fn series_manifests() -> Vec<(u32, &'static str, String)> {
    let (version, mut manifests) = (env!("CARGO_PKG_VERSION"), Vec::new());
    for minor in outrigger_build::SERIES.skip(1) {
        let dependency = |name: &str| match name {
            BUILD | REGALLOC => format!("{{ version = \"{version}\", path = \"../../../crates/{name}\" }}"),
            _ => format!("{{ package = \"{name}-cranelift-{minor}\", version = \"{version}\", path = \"../{name}\" }}"),
        };
        for library in LIBRARIES.iter().filter(|library| ![BUILD, REGALLOC, CHECK, GLUE].contains(&library.name)) {
            let package = format!("{}-cranelift-{minor}", library.name);
            manifests.push((minor, library.name, library.manifest(&package, minor, dependency)));
        }
    }
    manifests
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// Each of those packages is a manifest, and links to the sources of the default series' package.
    #[test]
    fn the_folder_series_is_up_to_date() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../series");
        for (minor, library, manifest) in super::series_manifests() {
            let path = root.join(format!("{minor}/{library}/Cargo.toml"));
            if std::env::var_os("OUTRIGGER_WRITE_SERIES").is_some() {
                fs::write(&path, &manifest).unwrap();
            }
            assert_eq!(fs::read_to_string(&path).unwrap(), manifest, "OUTRIGGER_WRITE_SERIES=1 rewrites it");
            assert!(path.with_file_name("src/lib.rs").exists() && path.with_file_name("build.rs").exists());
        }
    }
}
