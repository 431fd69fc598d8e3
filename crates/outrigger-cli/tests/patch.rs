//! `outrigger patch` on small projects. Cargo fetches their dependencies, and nothing is built.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

fn project(dependencies: &str) -> TempDir {
    let folder = tempfile::Builder::new().prefix("my project").tempdir().unwrap();
    let manifest = format!(
        "[package]   # mine\nname = 'mine'\nedition = '2024'\n\n[lib]\npath = 'lib.rs'\n\n[dependencies]\n{dependencies}\n"
    );
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.path().join("lib.rs"), "").unwrap();
    folder
}

fn patch(project: &Path, options: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_outrigger")).arg("patch").arg(project).args(options).output().unwrap()
}

fn succeeds(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn cargo(project: &Path, arguments: &[&str]) -> String {
    succeeds(Command::new(env!("CARGO")).args(arguments).current_dir(project).output().unwrap())
}

#[test]
fn patching_can_be_repeated_and_undone() {
    let project = project("cranelift-codegen = '0.135'\n\n[patch.crates-io]\nlog = { path = 'log' } # also mine");
    let path = project.path();
    fs::create_dir_all(path.join("log/src")).unwrap();
    fs::write(path.join("log/Cargo.toml"), "[package]\nname = 'log'\nversion = '0.4.99'\n[features]\nstd = []")
        .unwrap();
    fs::write(path.join("log/src/lib.rs"), "").unwrap();
    cargo(path, &["update", "cranelift-codegen", "--precise", "0.135.8"]);
    let read = |file| fs::read_to_string(path.join(file)).unwrap();
    let (manifest, lock) = (read("Cargo.toml"), read("Cargo.lock"));

    assert!(succeeds(patch(path, &[])).contains("Patched cranelift-codegen 0.135.8"));
    let patched = read("Cargo.toml");
    assert!(patched.starts_with(&manifest), "{patched}");
    assert_eq!(cargo(path, &["tree", "--locked", "--no-dedupe", "--depth=1"]).matches("outrigger-patches").count(), 1);

    let glue = path.join("outrigger-patches/cranelift-codegen/src/doors.rs");
    let written = glue.metadata().unwrap().modified().unwrap();
    succeeds(patch(&path.join("Cargo.toml"), &[]));
    assert_eq!((read("Cargo.toml"), glue.metadata().unwrap().modified().unwrap()), (patched, written));

    assert!(succeeds(patch(path, &["--undo"])).contains("Restored cranelift-codegen"));
    assert_eq!((read("Cargo.toml"), read("Cargo.lock")), (manifest, lock));
    assert_eq!(fs::read_dir(path).unwrap().count(), 4);
    assert!(succeeds(patch(path, &["--undo"])).contains("is not patched"));
}

#[test]
fn the_edits_fit_the_oldest_and_the_newest_releases() {
    for [cranelift, wasmtime] in [["=0.135.0", "=48.0.0"], ["0.135", "48.0"]] {
        let project = project(&format!(
            "cranelift-codegen = '{cranelift}'\ncranelift-assembler-x64-meta = '{cranelift}'\nwasmtime-internal-cranelift = '{wasmtime}'"
        ));
        assert_eq!(succeeds(patch(project.path(), &[])).matches("Patched").count(), 3);
        assert!(!fs::read_to_string(project.path().join("Cargo.lock")).unwrap().contains("patch.unused"));
    }
}

/// Every name in the project's folder, with the bytes of those that are files.
fn contents(project: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    fs::read_dir(project)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .map(|path| (path.clone(), fs::read(path).ok()))
        .collect()
}

fn fails_and_changes_nothing(project: &Path, command: impl FnOnce() -> Output, cause: &str) {
    let (before, output) = (contents(project), command());
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(cause), "{message}");
    assert_eq!(contents(project), before, "{message}");
}

const CRANELIFT: &str = "cranelift-codegen = '0.135'\n";

#[test]
fn a_project_that_cannot_be_patched_is_left_as_it_was() {
    let cases = [
        ("", "Cargo.toml uses no Cranelift"),
        ("cranelift-codegen = '0.120'", "Cargo.toml uses Cranelift 0.120"),
        ("cranelift-codegen = ", "line 9"),
        (&format!("{CRANELIFT}[replace]\n'log:0.4.99'.path = 'log'"), "move its entries to `[patch.crates-io]`"),
        (&format!("{CRANELIFT}[workspace]\nmembers = ['*']"), "add `exclude = [\"outrigger-patches\"]`"),
    ];
    for (dependencies, cause) in cases {
        let project = project(dependencies);
        fails_and_changes_nothing(project.path(), || patch(project.path(), &[]), cause);
    }
}

#[test]
fn unusual_manifests_are_really_patched_and_come_back_whole() {
    let tails = [
        "[workspace]\nmembers = ['*']\nexclude = ['outrigger-patches']",
        "[patch.'https://github.com/rust-lang/crates.io-index'] # Mine\r",
    ];
    for tail in tails {
        let project = project(&format!("{CRANELIFT}{tail}"));
        let (path, manifest) = (project.path(), project.path().join("Cargo.toml"));
        cargo(path, &["generate-lockfile"]);
        let before = contents(path);
        succeeds(patch(path, &[]));
        assert!(cargo(path, &["tree", "--locked", "--depth=1"]).contains("outrigger-patches"));
        fs::write(
            &manifest,
            fs::read_to_string(&manifest).unwrap().replace("\"outrigger-patches/", "\"./outrigger-patches/"),
        )
        .unwrap();
        assert!(succeeds(patch(path, &["--undo"])).contains("Restored"));
        assert_eq!(contents(path), before);
    }
}

/// Runs the command with a cargo that does `action` in place of its work, once the manifest has been changed.
#[cfg(unix)]
fn patch_and_then(project: &Path, options: &[&str], action: &str) -> Output {
    use std::os::unix::fs::PermissionsExt;
    let tools = tempfile::tempdir().unwrap();
    let (script, original) = (tools.path().join("cargo"), tools.path().join("Cargo.toml"));
    fs::copy(project.join("Cargo.toml"), &original).unwrap();
    fs::write(
        &script,
        format!("#!/bin/sh\ncmp -s \"$ORIGINAL\" \"$MANIFEST\" || {{ {action}; }}\nexec \"$REAL\" \"$@\"\n"),
    )
    .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
    command
        .env("CARGO", &script)
        .env("REAL", env!("CARGO"))
        .env("ORIGINAL", original)
        .env("MANIFEST", project.join("Cargo.toml"));
    command.arg("patch").arg(project).args(options).output().unwrap()
}

#[cfg(unix)]
#[test]
fn a_late_failure_or_an_interruption_leaves_every_file_as_it_was() {
    let project = project(CRANELIFT);
    let path = project.path();
    cargo(path, &["update", "cranelift-codegen", "--precise", "0.135.8"]);
    for options in [&[][..], &["--undo"]] {
        // As with a lock file that is read-only, which does not stop root.
        let failure = "echo 'failed to write Cargo.lock' >&2; exit 101";
        fails_and_changes_nothing(path, || patch_and_then(path, options, failure), "failed to write");
        fails_and_changes_nothing(path, || patch_and_then(path, options, "kill -INT $PPID"), "interrupted");
        assert!(succeeds(patch(path, options)).contains("cranelift-codegen 0.135.8"));
    }
}

#[test]
fn a_folder_of_the_same_name_is_never_touched() {
    let project = project("");
    fs::create_dir(project.path().join("outrigger-patches")).unwrap();
    let output = patch(project.path(), &["--undo"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("Outrigger did not write it"));
    assert!(project.path().join("outrigger-patches").exists());
}
