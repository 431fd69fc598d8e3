//! `runner FILE.cwasm [ARGS]` runs a compiled corpus program, so that artifacts can be executed and counted under qemu.
//!
//! It has no compiler and only the WASI that the corpus calls, which keeps the cross build short.

mod wasi;

use std::io::{self, Write};

use wasmtime::{Engine, Module, Result};

fn main() -> Result<()> {
    let (engine, arguments) = (Engine::default(), Vec::from_iter(std::env::args().skip(1)));
    // SAFETY: the tests have just compiled the file.
    let module = unsafe { Module::deserialize_file(&engine, arguments.first().expect("usage: runner FILE.cwasm")) }?;
    let [output, errors] = wasi::run(&module, arguments)?;
    eprintln!("text={}", module.text().as_ptr().addr());
    io::stderr().write_all(&errors)?;
    Ok(io::stdout().write_all(&output)?)
}
