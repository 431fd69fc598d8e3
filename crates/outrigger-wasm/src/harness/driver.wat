;; The harness's main module, with holes between at signs. It reports 64-bit words in hexadecimal: the time first.
(module
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock_time_get (param i32 i64 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))
  (import "outrigger-exits" "table" (table 1 funcref))
  @IMPORTS@
  ;; WASI's arguments are at 0, the digits at 32, and the line at 64.
  (memory $own (export "memory") 1)
  (data (memory $own) (i32.const 32) "0123456789abcdef")
  (data (memory $own) (i32.const 64) "@TOKEN@")
  (elem (i32.const 0) $exit)
  (global $digits (mut i32) (i32.const 0))
  (global $started (mut i64) (i64.const 0))
  (global $digest (mut i64) (i64.const 0))
  @RESULTS@

  (func $now (result i64)
    (drop (call $clock_time_get (i32.const 1) (i64.const 1) (i32.const 0)))
    (i64.load $own (i32.const 0)))

  (func $end_line (local $from i32) (local $end i32)
    (local.set $from (i32.const 64))
    (local.set $end (i32.add (i32.add (global.get $digits) (i32.const @TOKEN_BYTES@)) (i32.const 65)))
    (i32.store8 $own (i32.sub (local.get $end) (i32.const 1)) (i32.const 10))
    (global.set $digits (i32.const 0))
    (loop $rest
      (i32.store $own (i32.const 0) (local.get $from))
      (i32.store $own (i32.const 4) (i32.sub (local.get $end) (local.get $from)))
      (if (call $fd_write (i32.const 2) (i32.const 0) (i32.const 1) (i32.const 8)) (then (return)))
      (local.set $from (i32.add (local.get $from) (i32.load $own (i32.const 8))))
      (br_if $rest (i32.lt_u (local.get $from) (local.get $end)))))

  (func $put (param $word i64)
    (loop $digit
      (local.set $word (i64.rotl (local.get $word) (i64.const 4)))
      (i32.store8 $own offset=64 (i32.add (global.get $digits) (i32.const @TOKEN_BYTES@))
        (i32.load8_u $own offset=32 (i32.and (i32.wrap_i64 (local.get $word)) (i32.const 15))))
      (global.set $digits (i32.add (global.get $digits) (i32.const 1)))
      (br_if $digit (i32.and (global.get $digits) (i32.const 15))))
    (if (i32.ge_u (global.get $digits) (i32.const 4000)) (then (call $end_line))))

  (func $digest (param $word i64)
    (global.set $digest
      (i64.mul (i64.xor (i64.rotl (global.get $digest) (i64.const 23)) (local.get $word)) (i64.const 0x9e3779b97f4a7c15))))

  (func $report (local $at i32)
    (call $put (i64.sub (call $now) (global.get $started)))
    @REPORT@
    (call $end_line))

  (func $exit (param $status i32)
    (call $report)
    (call $proc_exit (local.get $status)))

  (func (export "_start") (local $done i32)
    @SET_UP@
    (global.set $started (call $now))
    (loop $again
      @TIMED@
      (br_if $again (i32.lt_u (local.tee $done (i32.add (local.get $done) (i32.const 1))) (i32.const @REPEATS@))))
    (call $report)))
