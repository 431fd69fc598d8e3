;; A `wasi:cli` component that calls `$work` 3,000 times through a table, and then does END.
(component
  (import "wasi:cli/exit@0.2.0" (instance $exit (export "exit" (func (param "status" (result))))))
  (core func $exit (canon lower (func $exit "exit")))
  (core module $main
    (import "wasi:cli/exit@0.2.0" "exit" (func $exit (param i32)))
    (global $slot (mut i32) (i32.const 2))
    (table 3 funcref) (elem (i32.const 2) $work)
    (func $work (drop (i32.const 1)))
    (func (export "wasi:cli/run@0.2.0#run") (result i32) (local $turns i32)
      (loop
        (call_indirect (global.get $slot))
        (br_if 0 (i32.ne (local.tee $turns (i32.add (local.get $turns) (i32.const 1))) (i32.const 3000))))
      (; END ;)
      (i32.const 0))
    (func (export "cabi_post_wasi:cli/run@0.2.0#run") (param i32)))
  (core instance $main (instantiate $main (with "wasi:cli/exit@0.2.0" (instance (export "exit" (func $exit))))))
  (func $run (result (result))
    (canon lift (core func $main "wasi:cli/run@0.2.0#run") (post-return (core func $main "cabi_post_wasi:cli/run@0.2.0#run"))))
  (instance $run (export "run" (func $run)))
  (export "wasi:cli/run@0.2.0" (instance $run)))
