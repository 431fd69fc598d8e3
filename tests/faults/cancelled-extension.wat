;; The carry ((u64)x + 1) - (u64)(x + 1) is not 0 in the turn in which x wraps.
(module
  (memory 1)
  (func (export "carries") (param $x i32) (param $n i32) (result i64)
    (local $p i32) (local $s i64)
    (loop $l
      (local.set $s (i64.add (local.get $s)
        (i64.xor (i64.load (local.get $p))
          (i64.sub (i64.add (i64.extend_i32_u (local.get $x)) (i64.const 1))
                   (i64.extend_i32_u (local.tee $x (i32.add (local.get $x) (i32.const 1))))))))
      (local.set $p (i32.add (local.get $p) (i32.const 8)))
      (br_if $l (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $s)))
