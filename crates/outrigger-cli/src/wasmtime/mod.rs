//! Runs a module under a `wasmtime` command, for `bench` and `profile`.

mod input;
mod process;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use outrigger_wasm::harness::{self, Harness, Stub};

pub(crate) use self::input::Input;
pub(crate) use self::process::{Finished, Streams, split_errors};
use crate::terminal::plain;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The `wasmtime` command to use [default: the one beside this command, or else on the PATH]
    #[arg(long, value_name = "PATH")]
    wasmtime: Option<PathBuf>,

    /// A folder that the program may use, as for `wasmtime run --dir`
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir: Vec<OsString>,

    /// Call this export in place of `_start`, as in `run(100)`. Give set-up calls first; `$1` is the first one's result
    #[arg(long, value_name = "CALL")]
    pub invoke: Vec<String>,

    /// Stand in for imports that are not WASI's: functions that give zeros, and empty memories, tables and globals
    #[arg(long)]
    stub_imports: bool,

    /// One more argument for Wasmtime, as in `--wasmtime-arg=-Wfuel=1000000000`
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    wasmtime_arg: Vec<OsString>,

    /// Arguments for the program
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
}

/// The groups of options that `wasmtime compile` takes too.
const SETTINGS: [&str; 10] = ["-O", "-C", "-D", "-W", "-S", "--optimize", "--codegen", "--debug", "--wasm", "--config"];

pub(crate) struct Wasmtime<'a> {
    pub program: PathBuf,
    pub options: &'a Options,
    scratch: tempfile::TempDir,
    /// Marks the driver's lines on standard error.
    pub token: String,
}

impl Options {
    pub(crate) fn is_given(&self) -> bool {
        self.stub_imports
            || !(self.dir.is_empty()
                && self.invoke.is_empty()
                && self.wasmtime_arg.is_empty()
                && self.arguments.is_empty())
    }

    /// It goes after the user's, and so overrides them.
    pub(crate) fn add_argument(&mut self, argument: &str) {
        self.wasmtime_arg.push(argument.into());
    }

    pub(crate) fn has_argument(&self, start: &str) -> bool {
        self.wasmtime_arg.iter().any(|argument| argument.to_string_lossy().starts_with(start))
    }

    /// Wasmtime's own options for stubs serve only its main module, so they ask for ours too.
    pub(crate) fn harness(&self, module: &[u8]) -> Result<Harness> {
        let asks_for = |option: &str| {
            let words = self
                .wasmtime_arg
                .iter()
                .filter_map(|argument| argument.to_str())
                .flat_map(|argument| argument.split(','));
            words.filter_map(|word| word.split_once(option)).any(|(_, value)| !["=n", "=no", "=false"].contains(&value))
        };
        let gives_zeros = (self.stub_imports || asks_for("unknown-imports-default")).then_some(Stub::GivesZeros);
        let arguments = Vec::from_iter(self.arguments.iter().map(|argument| argument.to_string_lossy().into_owned()));
        Harness::new(
            module,
            &self.invoke,
            &arguments,
            gives_zeros.or(asks_for("unknown-imports-trap").then_some(Stub::Traps)),
        )
    }

    /// Those of the arguments for Wasmtime that bear on compiling.
    pub(crate) fn settings(&self) -> impl Iterator<Item = &OsString> {
        let mut is_value = false;
        self.wasmtime_arg.iter().filter(move |argument| {
            let text = argument.to_string_lossy();
            std::mem::replace(&mut is_value, SETTINGS.contains(&&*text))
                || SETTINGS.iter().any(|group| text.starts_with(group))
        })
    }
}

impl<'a> Wasmtime<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Self> {
        let beside = || Some(env::current_exe().ok()?.with_file_name("wasmtime")).filter(|path| path.is_file());
        let program = options.wasmtime.clone().or_else(beside).unwrap_or("wasmtime".into());
        let token = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        Ok(Self { program, options, scratch: tempfile::tempdir().context("cannot make a temporary folder")?, token })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Writes a new temporary file.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        _ = fs::remove_file(&path);
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display())).map(|()| path)
    }

    pub(crate) fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(subcommand).env("RUST_BACKTRACE", "0");
        command
    }

    /// With the user's arguments for Wasmtime, and their folders.
    pub(crate) fn command_with_options(&self, subcommand: &str) -> Command {
        let mut command = self.command(subcommand);
        command.args(&self.options.wasmtime_arg);
        command.args(self.options.dir.iter().flat_map(|dir| ["--dir".as_ref(), dir.as_os_str()]));
        command
    }

    /// For a program that the user knows as `name`.
    pub(crate) fn run_command(&self, name: &Path) -> Command {
        let mut command = self.command_with_options("run");
        command.args(["--allow-precompiled", "--argv0"]).arg(name.file_name().unwrap_or_default());
        command
    }

    /// Runs `program`, which the user knows as `name`. With a harness, its last call is made `repeats` times.
    pub(crate) fn run(
        &self,
        name: &Path,
        program: &Path,
        harness: Option<(&Harness, u32)>,
        streams: Streams,
    ) -> Result<Finished> {
        let mut command = self.run_command(name);
        let mut main = program.to_path_buf();
        if let Some((harness, repeats)) = harness {
            let stubs = harness.stubs.as_ref().map(|stubs| self.write("stubs.wasm", stubs)).transpose()?;
            let preloaded = [
                (harness::EXITS, Some(self.write("exits.wat", harness::EXITS_MODULE)?)),
                (harness::STUBS, stubs),
                (harness::PROGRAM, Some(main)),
            ];
            for (name, path) in preloaded {
                command.args(
                    path.map(|path| OsString::from_iter([OsStr::new(&format!("--preload={name}=")), path.as_os_str()])),
                );
            }
            main = self.write("driver.wat", harness.driver(&self.token, repeats))?;
        }
        let mut finished = process::run(command.arg(main).args(&self.options.arguments), &self.token, streams)?;
        if let Some(import) = harness
            .and_then(|(harness, _)| harness.unknown_imports.first())
            .filter(|_| finished.last_words.contains("unknown import"))
        {
            finished.advice = format!(
                "\nIt imports `{}`, which is not WASI's. --stub-imports stands in for such imports.",
                plain(import)
            );
        }
        Ok(finished)
    }
}
