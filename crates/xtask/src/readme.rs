//! Runs the README's commands as they are written.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::commands::{root, run, target_dir};
use crate::corpus;

/// `unmodified` is the `wasmtime` that a user has already. `scratch` stands for their home, and gets their program.
pub(crate) fn run_commands(scratch: &Path, unmodified: &Path) -> Result<()> {
    let corpus = target_dir().join("corpus");
    corpus::build(&corpus, &["lz4".into()], None)?;
    fs::create_dir_all(scratch.join("bin"))?;
    fs::copy(corpus.join("wasm/lz4.wasm"), scratch.join("app.wasm"))?;
    fs::copy(unmodified, scratch.join("bin/wasmtime"))
        .with_context(|| format!("cannot copy {}", unmodified.display()))?;
    let mut path = vec![scratch.join("bin")];
    path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let home = env::home_dir().context("there is no home folder")?;

    let readme = fs::read_to_string(root().join("README.md"))?;
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let lines = Vec::from_iter(blocks.flat_map(str::lines));
    ensure!(!lines.is_empty(), "the README has no commands");
    for line in lines {
        eprintln!("$ {line}");
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).env("PATH", env::join_paths(&path)?).stdin(Stdio::null());
        if line.starts_with("cargo ") {
            shell.current_dir(root()).env("CARGO_INSTALL_ROOT", scratch);
        } else {
            shell.current_dir(scratch).env("HOME", scratch);
            for (variable, folder) in
                [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("XDG_CACHE_HOME", ".cache")]
            {
                shell.env(variable, env::var_os(variable).map_or(home.join(folder), PathBuf::from));
            }
        }
        run(&mut shell).with_context(|| format!("README.md: `{line}` failed"))?;
    }
    Ok(())
}
