;; An empty fill may start where the memory ends, so its check does not cover the byte that is there.
(module (memory 1)
  (func (export "load") (param $p i32) (result i32)
    (memory.fill (local.get $p) (i32.const 0) (i32.const 0))
    (i32.load8_u (local.get $p)))
  (func (export "store") (param $p i32)
    (memory.fill (local.get $p) (i32.const 0) (i32.const 0))
    (i32.store8 (local.get $p) (i32.const 1))))
