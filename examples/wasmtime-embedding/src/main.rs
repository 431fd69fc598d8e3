//! Embeds Wasmtime with Outrigger on. Copy this folder, and in the copy run:
//!
//! ```sh
//! outrigger patch && cargo run
//! ```

use wasmtime::{Config, Engine, Instance, Module, Result, Store};

const MODULE: &str = r#"(module
  (func (export "dot") (param v128 v128) (result i32) (local v128)
    (local.set 2 (i32x4.dot_i16x8_s (local.get 0) (local.get 1)))
    (i32.add (i32.add (i32x4.extract_lane 0 (local.get 2)) (i32x4.extract_lane 1 (local.get 2)))
             (i32.add (i32x4.extract_lane 2 (local.get 2)) (i32x4.extract_lane 3 (local.get 2))))))"#;

fn main() -> Result<()> {
    let mut config = Config::new();
    // SAFETY: Wasmtime marks every raw Cranelift setting as unsafe. This one does not change what code computes.
    // Without `outrigger patch` there is no such setting, and `Engine::new` says so.
    unsafe { config.cranelift_flag_set("outrigger", "on") };
    let mut store = Store::new(&Engine::new(&config)?, ());
    let module = Module::new(store.engine(), MODULE)?;
    let dot = Instance::new(&mut store, &module, &[])?
        .get_typed_func::<(wasmtime::V128, wasmtime::V128), i32>(&mut store, "dot")?;

    let vector = |first: u128| (0..8).map(|lane| (first + lane) << (16 * lane)).sum::<u128>().into();
    let total = dot.call(&mut store, (vector(1), vector(1)))? + dot.call(&mut store, (vector(9), vector(9)))?;
    println!("the dot product is {total}");
    Ok(())
}
