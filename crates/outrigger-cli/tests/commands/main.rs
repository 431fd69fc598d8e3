//! The commands, run as a user would run them.

mod artifacts;
mod clif;
mod explain;
mod first_release;
mod linked;
mod page;
mod trust;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

const PRODUCT: &str = "test run
target x86_64
target aarch64

function %product(i64, i64, i64, i64) -> i64 {
block0(v0: i64, v1: i64, v2: i64, v3: i64):
    v4 = imul v0, v1
    v5 = imul v4, v2
    v6 = imul v5, v3
    return v6
}
; run: %product(2, 3, 5, 7) == 210

function %power(i64) -> i64 {
    fn0 = %product(i64, i64, i64, i64) -> i64
block0(v0: i64):
    v1 = call fn0(v0, v0, v0, v0)
    return v1
}
; run: %power(3) == 81
";

struct Folder(TempDir);

impl Folder {
    /// Holds `in put.clif`.
    fn with(contents: impl AsRef<[u8]>) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.path().join("in put.clif"), contents).unwrap();
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// `FILE` in `arguments` stands for the input.
    fn outrigger(&self, arguments: &str) -> Output {
        let arguments = arguments.split(' ').map(|word| if word == "FILE" { "in put.clif" } else { word });
        let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
        // `explain` would use a compiler from the user's cache.
        command.args(arguments).env("XDG_CACHE_HOME", self.path()).current_dir(self.path()).output().unwrap()
    }

    fn succeeds(&self, arguments: &str) -> String {
        let output = self.outrigger(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Standard error, then standard output.
    fn fails(&self, arguments: &str) -> String {
        let output = self.outrigger(arguments);
        let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)) && !printed.contains("panicked"), "{printed}");
        printed
    }

    fn entries(&self) -> usize {
        fs::read_dir(self.path()).unwrap().count()
    }
}
