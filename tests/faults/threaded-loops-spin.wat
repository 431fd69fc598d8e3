;; threaded-loops-hang.wat inside one more loop.
(module
  (memory 1)
  (func (export "f") (param $p i32) (local $state i32)
    (loop $third (loop $outer
      (local.set $state (i32.load (local.get $p)))
      (block $done
        (loop $inner
          (if (result i32) (local.get $state)
            (then (br_if $done (i32.load offset=4 (local.get $p))) (i32.const 1))
            (else (br_if $done (i32.load offset=8 (local.get $p))) (i32.const 0)))
          (if
            (then (i32.store (local.get $p) (i32.const 1)) (local.set $state (i32.const 1)) (br $inner))
            (else (i32.store (local.get $p) (i32.const 2)) (local.set $state (i32.const 0)) (br $inner)))))
      (br_if $outer (local.tee $p (i32.load offset=12 (local.get $p))))) (br_if $third (local.tee $p (i32.load offset=16 (local.get $p)))))))
