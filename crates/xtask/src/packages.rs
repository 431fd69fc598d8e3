//! The system packages that tasks need, by their Debian names.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::commands::run;

/// A package, and a program on the PATH or an absolute path that shows it to be there.
type Package = (&'static str, &'static str);

#[cfg(not(target_arch = "aarch64"))]
pub(crate) const FOR_TESTS: &[Package] = &[
    ("qemu-user", "qemu-aarch64"),
    ("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
    ("libc6-dev-arm64-cross", "/usr/aarch64-linux-gnu/lib/libc.a"),
    ("llvm-22", "llvm-mca-22"),
    ("z3", "z3"),
    ("chromium", "chromium"),
    ("g++", "c++"),
];

#[cfg(target_arch = "aarch64")]
pub(crate) const FOR_TESTS: &[Package] = &[
    ("qemu-user", "qemu-x86_64"),
    ("gcc-x86-64-linux-gnu", "x86_64-linux-gnu-gcc"),
    ("libc6-dev-amd64-cross", "/usr/x86_64-linux-gnu/lib/libc.a"),
    ("llvm-22", "llvm-mca-22"),
    ("z3", "z3"),
    ("chromium", "chromium"),
    ("g++", "c++"),
];

pub(crate) const FOR_CORPUS: &[Package] = &[
    ("python3", "python3"),
    ("clang-22", "clang-22"),
    ("llvm-22", "opt-22"),
    ("lld-22", "wasm-ld-22"),
    ("wasi-libc", "/usr/include/wasm32-wasi/stdio.h"),
    ("libclang-rt-22-dev-wasm32", "/usr/share/doc/libclang-rt-22-dev-wasm32"),
];

pub(crate) const FOR_PEERS: &[Package] = &[("libsimde-dev", "/usr/include/simde")];

/// Installs what is missing or, without the right to, names the command that does.
pub(crate) fn ensure(packages: &[Package]) -> Result<()> {
    let missing: Vec<&str> = packages.iter().filter(|(_, sign)| !exists(sign)).map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let advice =
        format!("sudo sh -c 'apt-get update && apt-get install -y --no-install-recommends {}'", missing.join(" "));
    let succeeds = |command: &mut Command| command.stderr(Stdio::null()).status().is_ok_and(|status| status.success());
    let prefix: &[&str] = if !exists("apt-get") {
        bail!("install your system's equivalents of these Debian packages: {}", missing.join(" "))
    } else if succeeds(Command::new("test").args(["-w", "/var/lib/dpkg"])) {
        &["env"]
    } else if succeeds(Command::new("sudo").args(["-n", "true"])) {
        &["sudo", "-n", "env"]
    } else {
        bail!("some system packages are missing. Install them with:\n    {advice}")
    };
    let apt_get = |arguments: &[&str]| {
        run(Command::new(prefix[0])
            .args(&prefix[1..])
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
            .args(arguments))
    };
    eprintln!("Installing {}", missing.join(", "));
    let install = [&["install", "-y", "--no-install-recommends"], &missing[..]].concat();
    apt_get(&["update"]).and_then(|()| apt_get(&install)).with_context(|| format!("this failed: {advice}"))
}

fn exists(sign: &str) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    // Joining an absolute path gives that path.
    env::split_paths(&folders).any(|folder| folder.join(Path::new(sign)).exists())
}
