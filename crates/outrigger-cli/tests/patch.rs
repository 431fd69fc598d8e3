//! `outrigger patch` on small projects. Cargo fetches their dependencies, and nothing is built.

use std::fs;
use std::path::Path;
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

    let glue = path.join("outrigger-patches/cranelift-codegen/src/isa/x64/outrigger.rs");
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

#[test]
fn a_project_that_cannot_be_patched_is_left_as_it_was() {
    let cases = [
        ("", "uses no Cranelift"),
        ("cranelift-codegen = '0.120'", "uses Cranelift 0.120"),
        ("cranelift-codegen = ", "line 9"),
    ];
    for (dependencies, cause) in cases {
        let project = project(dependencies);
        let manifest = fs::read(project.path().join("Cargo.toml")).unwrap();
        let output = patch(project.path(), &[]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("Cargo.toml") && message.contains(cause), "{message}");
        assert_eq!(fs::read(project.path().join("Cargo.toml")).unwrap(), manifest);
        assert!(!project.path().join("outrigger-patches").exists());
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
