;; The carry of a 32-bit sum as an overflow check. It must trap once the sum wraps.
(module
  (memory 1)
  (func (export "checked") (param $x i32) (param $n i32) (result i32)
    (local $p i32) (local $s i32)
    (loop $l
      (if (i64.gt_u (i64.sub (i64.add (i64.extend_i32_u (local.get $x)) (i64.const 1))
                             (i64.extend_i32_u (local.tee $x (i32.add (local.get $x) (i32.const 1)))))
                    (i64.const 1))
        (then unreachable))
      (local.set $s (i32.add (local.get $s) (i32.load (local.get $p))))
      (local.set $p (i32.add (local.get $p) (i32.const 4)))
      (br_if $l (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $s)))
