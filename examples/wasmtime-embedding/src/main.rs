//! Embeds Wasmtime with Outrigger on. Copy this folder, and in the copy run:
//!
//! ```sh
//! outrigger patch && cargo run
//! ```
//!
//! It is also a host that trains its module:
//!
//! ```sh
//! outrigger profile dot.wat --instrument -o counting.wasm
//! cargo run -- counting.wasm
//! outrigger profile dot.wat --merge run.counts -o tuned.wasm
//! cargo run -- tuned.wasm
//! ```

use wasmtime::{Config, Engine, Instance, Module, Result, Store};

fn main() -> Result<()> {
    let mut config = Config::new();
    // SAFETY: Wasmtime marks every raw Cranelift setting as unsafe. This one does not change what code computes.
    // Without `outrigger patch` there is no such setting, and `Engine::new` says so.
    unsafe { config.cranelift_flag_set("outrigger", "on") };
    let mut store = Store::new(&Engine::new(&config)?, ());
    let module = Module::from_file(store.engine(), std::env::args().nth(1).unwrap_or("dot.wat".into()))?;
    let instance = Instance::new(&mut store, &module, &[])?;
    let dot = instance.get_typed_func::<(wasmtime::V128, wasmtime::V128), i32>(&mut store, "dot")?;

    let vector = |first: u128| (0..8).map(|lane| (first + lane) << (16 * lane)).sum::<u128>().into();
    let total = dot.call(&mut store, (vector(1), vector(1)))? + dot.call(&mut store, (vector(9), vector(9)))?;
    println!("the dot product is {total}");

    // Only an instrumented copy has this export.
    if let Some(counters) = instance.get_memory(&mut store, "outrigger-counters") {
        std::fs::write("run.counts", counters.data(&store))?;
    }
    Ok(())
}
