//! The tests that need a Wasmtime with the flag. `cargo xtask test-wasmtime` builds one and runs them.

mod code;
mod commands;
mod components;
mod conventions;
mod corpus;
mod faults;
mod flag;
mod frames;
mod fuel;
mod generated;
mod hosts;
mod memory;
mod routines;
mod sandbox;
mod specification;
mod unmodified;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use tempfile::TempDir;

const ON: &str = "-Ccranelift-outrigger=on+verify";
const X64: &str = "--target=x86_64-unknown-linux-gnu";
const AARCH64: &str = "--target=aarch64-unknown-linux-gnu";

/// A `wasmtime` command, and a folder to run it in.
struct Wasmtime {
    program: PathBuf,
    folder: TempDir,
}

impl Wasmtime {
    fn patched() -> Self {
        Self::named_by("OUTRIGGER_WASMTIME")
    }

    fn named_by(variable: &str) -> Self {
        let program = env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: use `cargo xtask`"));
        Self { program: program.into(), folder: tempfile::tempdir().unwrap() }
    }

    fn series(&self) -> u32 {
        let version = String::from_utf8(Command::new(&self.program).arg("--version").output().unwrap().stdout).unwrap();
        version.split([' ', '.']).nth(1).unwrap().parse().unwrap()
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    /// The cache is off unless `arguments` configure it.
    fn output(&self, arguments: &[&str], file: &Path) -> Output {
        let mut command = Command::new(&self.program);
        command.args(arguments).args((!arguments.concat().contains("cache")).then_some("-Ccache=n"));
        command.arg(file).current_dir(&self.folder).output().unwrap()
    }

    fn succeeds(&self, arguments: &[&str], file: &Path) -> Vec<u8> {
        let output = self.output(arguments, file);
        assert!(
            output.status.success(),
            "{arguments:?} {}: {}",
            file.display(),
            String::from_utf8_lossy(&output.stderr)
        );
        assert!(!String::from_utf8_lossy(&output.stderr).contains("please report this"), "{output:?}");
        output.stdout
    }

    fn compile(&self, options: &[&str], module: &Path) -> Vec<u8> {
        self.succeeds(&[&["compile", "-o", "out.cwasm"], options].concat(), module);
        fs::read(self.folder.path().join("out.cwasm")).unwrap()
    }
}

/// Each function's remarks, and the warnings.
fn remarks_and_warnings(spec: &str, settings: &[&str], module: &str) -> (String, String) {
    let wasmtime = Wasmtime::patched();
    let mut command = Command::new(&wasmtime.program);
    command.args(["compile", "-Ccache=n", spec]).args(settings).arg(wasmtime.write("f.wat", module));
    let output = command.current_dir(&wasmtime.folder).env("OUTRIGGER_REPORT", "report").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (fs::read_to_string(wasmtime.folder.path().join("report")).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn corpus_modules() -> Vec<PathBuf> {
    let folders = env::var_os("OUTRIGGER_CORPORA").expect("OUTRIGGER_CORPORA is not set: use `cargo xtask`");
    let entries = env::split_paths(&folders).flat_map(|folder| fs::read_dir(folder).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut modules: Vec<PathBuf> = paths.filter(|path| path.extension().is_some_and(|own| own == "wasm")).collect();
    // Two corpora may have builds of one program, and the first is enough.
    modules.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    modules.dedup_by(|a, b| a.file_name() == b.file_name());
    assert!(modules.len() >= 19, "the corpus is incomplete");
    modules
}
