;; The source of the stored profiles. Each `version-N.wasm` is this, after `outrigger profile --invoke 'run(100000)'`.
(module
  (memory (export "memory") 1)
  (table 3 3 funcref)
  (elem (i32.const 0) $common $rare $never)
  (func $run (export "run") (param $turns i32) (result i32) (local $state i32) (local $total i32)
    (loop
      (local.set $state (i32.add (i32.mul (local.get $state) (i32.const 1103515245)) (i32.const 12345)))
      (if (i32.lt_s (local.get $state) (i32.const 0))
        (then (local.set $total (i32.add (local.get $total) (i32.const 3)))))
      (local.set $total (call_indirect (param i32) (result i32)
        (local.get $total) (i32.eqz (i32.and (local.get $turns) (i32.const 255)))))
      (block (block (block (block (block (block
        (br_table 0 1 2 3 4 5 (i32.ctz (i32.or (i32.shl (i32.eqz (i32.and (local.get $turns) (i32.const 63))) (i32.const 1)) (i32.const 4)))))
        (i32.store (i32.const 0) (local.get $total)))
        (i32.store (i32.const 4) (local.get $total)))
        (i32.store (i32.const 8) (local.get $total)))
        (i32.store (i32.const 12) (local.get $total)))
        (i32.store (i32.const 16) (local.get $total)))
      (br_if 0 (local.tee $turns (i32.sub (local.get $turns) (i32.const 1)))))
    (local.get $total))
  (func $common (param i32) (result i32) (i32.add (local.get 0) (i32.const 1)))
  (func $rare (param i32) (result i32) (i32.xor (local.get 0) (i32.const 5)))
  (func $never (param i32) (result i32) unreachable))
