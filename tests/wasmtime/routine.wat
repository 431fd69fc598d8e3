;; `f` multiplies the two words at `input` into its frame and adds the products, with a store that may alias them.
(module (memory 1)
  (func (export "f") (param $frame i32) (param $input i32) (param $by i64) (result i64 i64) (local $low i64)
    (call $routine (i32.add (local.get $frame) (i32.const 32)) (i64.load (local.get $input)) (local.get $by))
    (call $routine (i32.add (local.get $frame) (i32.const 16)) (i64.load offset=8 (local.get $input)) (local.get $by))
    (local.tee $low (i64.add (i64.load offset=16 (local.get $frame)) (i64.load offset=32 (local.get $frame))))
    (i64.extend_i32_u (i64.lt_u (local.get $low) (i64.load offset=16 (local.get $frame))))
    (i64.add (i64.load offset=24 (local.get $frame)))
    (i64.store (local.get $input) (local.get $by))
    (i64.add (i64.load offset=40 (local.get $frame))))
  (func $routine (param $to i32) (param $x i64) (param $y i64) (local $t i64) (local $u i64)
    (local.set $t (i64.add
      (i64.mul (i64.shr_u (local.get $x) (i64.const 32)) (i64.and (local.get $y) (i64.const 0xffffffff)))
      (i64.shr_u (i64.mul (i64.and (local.get $x) (i64.const 0xffffffff)) (i64.and (local.get $y) (i64.const 0xffffffff))) (i64.const 32))))
    (local.set $u (i64.add
      (i64.mul (i64.and (local.get $x) (i64.const 0xffffffff)) (i64.shr_u (local.get $y) (i64.const 32))) (i64.and (local.get $t) (i64.const 0xffffffff))))
    (i64.store (local.get $to) (i64.mul (local.get $x) (local.get $y)))
    (i64.store offset=8 (local.get $to) (i64.add (i64.add
      (i64.mul (i64.shr_u (local.get $x) (i64.const 32)) (i64.shr_u (local.get $y) (i64.const 32))) (i64.shr_u (local.get $t) (i64.const 32))) (i64.shr_u (local.get $u) (i64.const 32)))))
  (func (export "peek") (param i32) (result i64) (i64.load (local.get 0))))
