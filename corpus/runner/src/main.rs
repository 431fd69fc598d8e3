//! `runner FILE.cwasm` runs a compiled corpus program, so that aarch64 artifacts can be executed under qemu.
//!
//! It has no compiler and only the WASI that the corpus calls, which keeps the cross build short.

use std::io::{self, Write};

use wasmtime::{Caller, Engine, Extern, Linker, Module, Result, Store};

const WASI: &str = "wasi_snapshot_preview1";

fn memory<'a>(caller: &'a mut Caller<()>) -> &'a mut [u8] {
    caller.get_export("memory").and_then(Extern::into_memory).expect("a command exports its memory").data_mut(caller)
}

fn fd_write(mut caller: Caller<()>, file: u32, pieces: u32, count: u32, written: u32) -> Result<u32> {
    let memory = memory(&mut caller);
    let words = memory[pieces as usize..][..8 * count as usize].as_chunks().0.iter();
    let words: Vec<usize> = words.map(|&word| u32::from_le_bytes(word) as usize).collect();
    let text: Vec<u8> = words.chunks(2).flat_map(|piece| &memory[piece[0]..][..piece[1]]).copied().collect();
    if file == 1 {
        io::stdout().write_all(&text)?
    } else {
        io::stderr().write_all(&text)?
    }
    memory[written as usize..][..4].copy_from_slice(&(text.len() as u32).to_le_bytes());
    Ok(0)
}

fn main() -> Result<()> {
    let (engine, path) = (Engine::default(), std::env::args_os().nth(1).expect("usage: runner FILE.cwasm"));
    // SAFETY: the tests have just compiled the file.
    let module = unsafe { Module::deserialize_file(&engine, path) }?;
    let (mut store, mut linker) = (Store::new(&engine, ()), Linker::new(&engine));
    linker.func_wrap(WASI, "fd_write", fd_write)?;
    linker.func_wrap(WASI, "proc_exit", |status: i32| -> () { std::process::exit(status) })?;
    linker.func_wrap(WASI, "fd_prestat_get", |_: u32, _: u32| /* EBADF */ 8)?;
    // The rest succeed and write nothing: there is no environment, and nothing is timed under qemu.
    linker.define_unknown_imports_as_default_values(&mut store, &module)?;
    linker.instantiate(&mut store, &module)?.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())
}
