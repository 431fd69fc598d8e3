;; An atomic load stays, though the store before it gives its value.
(module
  (memory 1 1 shared)
  (func (export "f") (param i32) (result i32)
    (i32.store (i32.const 8) (local.get 0))
    (i32.atomic.load (i32.const 8))))
