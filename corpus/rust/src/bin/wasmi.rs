//! The wasmi interpreter runs calls, or loops over memory.

#![no_main]

use wasmi::{Engine, Linker, Module, Store};

const GUEST: &str = r#"(module (memory 8)
  (func $paths (export "calls") (param i32) (result i32)
    (if (result i32) (i32.lt_s (local.get 0) (i32.const 3)) (then (i32.const 1))
      (else (i32.add (call $paths (i32.sub (local.get 0) (i32.const 1))) (call $paths (i32.sub (local.get 0) (i32.const 3)))))))
  (func (export "loops") (param $n i32) (result i32) (local $i i32) (local $j i32) (local $sum i32)
    (loop $outer
      (local.set $j (local.tee $i (i32.add (local.get $i) (i32.const 1))))
      (loop $inner
        (i32.store8 (local.get $j) (i32.add (i32.load8_u (local.get $j)) (i32.const 1)))
        (br_if $inner (i32.lt_u (local.tee $j (i32.add (local.get $j) (local.get $i))) (local.get $n))))
      (local.set $sum (i32.add (local.get $sum) (i32.load8_u (local.get $i))))
      (br_if $outer (i32.lt_u (local.get $i) (local.get $n))))
    (local.get $sum)))"#;

corpus::main!(|run| {
    let (engine, (name, argument)) =
        (Engine::default(), if run.has_second_input() { ("loops", 200_000) } else { ("calls", 36) });
    let mut store = Store::new(&engine, ());
    let instance =
        Linker::new(&engine).instantiate_and_start(&mut store, &Module::new(&engine, GUEST).unwrap()).unwrap();
    run.start();
    run.mix(instance.get_typed_func::<i32, i32>(&store, name).unwrap().call(&mut store, argument).unwrap() as u64);
});
