;; 30 million sums of two words of a 64-bit memory. Unrolling would give the leaf a frame, and gain nothing.
(module (memory i64 1) (global $n (mut i64) (i64.const 8)) (table (export "t") 2 funcref) (elem (i32.const 0) $sum)
 (func $sum (param $p i64) (param $end i64) (result i32) (local $s i32)
  (loop $l (local.set $s (i32.add (local.get $s) (i32.rotl (i32.const 3) (i32.load (local.get $p)))))
   (br_if $l (i64.ne (local.tee $p (i64.add (local.get $p) (i64.const 4))) (local.get $end)))) (local.get $s))
 (func (export "bench") (result i32) (local $i i32) (local $t i32)
  (loop $s (local.set $t (i32.add (local.get $t) (call_indirect (param i64 i64) (result i32) (i64.const 0) (global.get $n) (i32.const 0))))
   (br_if $s (i32.ne (local.tee $i (i32.add (local.get $i) (i32.const 1))) (i32.const 30000000)))) (local.get $t)))
