//! The WASI that the corpus calls.

use std::time::Instant;

use wasmtime::{Caller, Extern, Linker, Module, Result, Store, bail};

const WASI: &str = "wasi_snapshot_preview1";

struct Process {
    arguments: Vec<String>,
    started: Instant,
    /// Standard output and standard error.
    written: [Vec<u8>; 2],
    status: Option<i32>,
}

fn parts<'a>(caller: &'a mut Caller<Process>) -> (&'a mut [u8], &'a mut Process) {
    let memory = caller.get_export("memory").and_then(Extern::into_memory).expect("a command exports its memory");
    memory.data_and_store_mut(caller)
}

/// Gives the code for success.
fn put(memory: &mut [u8], at: u32, bytes: &[u8]) -> u32 {
    memory[at as usize..][..bytes.len()].copy_from_slice(bytes);
    0
}

fn fd_write(mut caller: Caller<Process>, file: u32, pieces: u32, count: u32, written: u32) -> u32 {
    let (memory, process) = parts(&mut caller);
    let words = memory[pieces as usize..][..8 * count as usize].as_chunks().0.iter();
    let words: Vec<usize> = words.map(|&word| u32::from_le_bytes(word) as usize).collect();
    let text: Vec<u8> = words.chunks(2).flat_map(|piece| &memory[piece[0]..][..piece[1]]).copied().collect();
    process.written[usize::from(file != 1)].extend(&text);
    put(memory, written, &(text.len() as u32).to_le_bytes())
}

fn args_sizes_get(mut caller: Caller<Process>, count: u32, bytes: u32) -> u32 {
    let (memory, Process { arguments, .. }) = parts(&mut caller);
    put(memory, count, &(arguments.len() as u32).to_le_bytes());
    put(memory, bytes, &arguments.iter().map(|word| word.len() as u32 + 1).sum::<u32>().to_le_bytes())
}

fn args_get(mut caller: Caller<Process>, pointers: u32, mut text: u32) -> u32 {
    let (memory, Process { arguments, .. }) = parts(&mut caller);
    for (word, pointer) in arguments.iter().zip((pointers..).step_by(4)) {
        put(memory, pointer, &text.to_le_bytes());
        put(memory, text, format!("{word}\0").as_bytes());
        text += word.len() as u32 + 1;
    }
    0
}

fn clock_time_get(mut caller: Caller<Process>, _: u32, _: u64, time: u32) -> u32 {
    let (memory, process) = parts(&mut caller);
    put(memory, time, &(1 + process.started.elapsed().as_nanos() as u64).to_le_bytes())
}

fn proc_exit(mut caller: Caller<Process>, status: i32) -> Result<()> {
    caller.data_mut().status = Some(status);
    bail!("the program exited with status {status}")
}

/// Gives what the command wrote to standard output and to standard error.
pub fn run(module: &Module, arguments: Vec<String>) -> Result<[Vec<u8>; 2]> {
    let process = Process { arguments, started: Instant::now(), written: Default::default(), status: None };
    let (mut store, mut linker) = (Store::new(module.engine(), process), Linker::new(module.engine()));
    // For a module that was compiled to count fuel or to poll the epoch. Without fuel, setting it fails.
    _ = store.set_fuel(u64::MAX);
    store.set_epoch_deadline(1);
    linker.func_wrap(WASI, "fd_write", fd_write)?.func_wrap(WASI, "proc_exit", proc_exit)?;
    linker.func_wrap(WASI, "args_sizes_get", args_sizes_get)?.func_wrap(WASI, "args_get", args_get)?;
    linker.func_wrap(WASI, "clock_time_get", clock_time_get)?;
    linker.func_wrap(WASI, "fd_prestat_get", |_: u32, _: u32| /* EBADF */ 8)?;
    // The rest succeed and write nothing: there is no environment, and random bytes are zeros.
    linker.define_unknown_imports_as_default_values(&mut store, module)?;
    let start = linker.instantiate(&mut store, module)?.get_typed_func::<(), ()>(&mut store, "_start")?;
    start.call(&mut store, ()).or_else(|error| if store.data().status == Some(0) { Ok(()) } else { Err(error) })?;
    Ok(store.into_data().written)
}
