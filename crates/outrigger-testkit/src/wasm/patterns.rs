//! Modules that are rich in what the passes look for, spelt as clang and rustc spell it, with near misses.

use super::arrays::{self, Space};
use super::{casts, simd_loops, transforms};
use crate::generate::Choices;

/// `__multi3`: the product of two 128-bit numbers, returned through memory. `MASK` and `SHIFT` may be wrong.
const ROUTINE: &str = "(func $multiply (param $out i32) (param $a i64) (param $A i64) (param $b i64) (param $B i64)
  (local $low i64) (local $middle i64) (local $upper i64)
  (local.set $low (i64.mul (i64.and (local.get $a) (i64.const 0xffffffff)) (i64.and (local.get $b) (i64.const 0xffffffff))))
  (local.set $middle (i64.add (i64.shr_u (local.get $low) (i64.const 32))
    (i64.mul (i64.shr_u (local.get $a) (i64.const 32)) (i64.and (local.get $b) (i64.const 0xffffffff)))))
  (local.set $upper (i64.add (i64.and (local.get $middle) (i64.const MASK))
    (i64.mul (i64.and (local.get $a) (i64.const 0xffffffff)) (i64.shr_u (local.get $b) (i64.const 32)))))
  (i64.store offset=8 (local.get $out) (i64.add (i64.add
    (i64.add (i64.mul (local.get $B) (local.get $a)) (i64.mul (local.get $A) (local.get $b)))
    (i64.mul (i64.shr_u (local.get $a) (i64.const 32)) (i64.shr_u (local.get $b) (i64.const 32))))
    (i64.add (i64.shr_u (local.get $middle) (i64.const SHIFT)) (i64.shr_u (local.get $upper) (i64.const 32)))))
  (i64.store (local.get $out) (i64.or (i64.shl (local.get $upper) (i64.const 32)) (i64.and (local.get $low) (i64.const 0xffffffff)))))";

/// Throws its argument if that is odd, and otherwise returns it.
const THROWER: &str = "(tag $thrown (param i64)) (func $throw (param i64) (result i64)
  (if (i32.wrap_i64 (i64.and (local.get 0) (i64.const 1))) (then (throw $thrown (local.get 0)))) (local.get 0))";

/// Small functions, some of which call, trap or loop, and a table of them with a gap and a function of another type.
const CALLEES: &str = "(func $callee0 (param i32 i64) (result i64) (i64.add (i64.load (local.get 0)) (local.get 1)))
(func $callee1 (param i32 i64) (result i64) (i64.store8 (local.get 0) (local.get 1)) (i64.div_u (i64.const 99) (local.get 1)))
(func $callee2 (param i32 i64) (result i64)
  (loop (br_if 0 (i64.ne (i64.const 0) (i64.and (local.tee 1 (i64.shr_u (local.get 1) (i64.const 1))) (i64.const 1))))) (local.get 1))
(func $callee3 (param i32 i64) (result i64) (if (i32.and (local.get 0) (i32.const 1)) (then (return (i64.const 7))))
  (i64.xor (call $callee0 (local.get 0) (local.get 1)) (call $callee2 (local.get 0) (local.get 1))))
(func $callee4 (param i32) (result i32) (local.get 0))
(table 7 7 funcref) (elem (i32.const 0) $callee0 $callee1 $callee2 $callee3 $callee4)";

/// A module costs more than a small function, so several share one.
pub(super) const FUNCTIONS: usize = 4;

struct Writer<'a, 'data>(Choices<'a, 'data>);

pub(super) fn module(choices: Choices) -> String {
    let mut writer = Writer(choices);
    let routine = ROUTINE
        .replace("MASK", &writer.roughly(0xffff_ffff).to_string())
        .replace("SHIFT", &writer.roughly(32).to_string());
    // The other statements have 32-bit addresses.
    let is_memory64 = writer.0.one_in(8);
    let mut function = |index| {
        let depth = writer.0.pick(&[0, 0, 1, 2]);
        let body =
            if is_memory64 { arrays::statement(&mut writer.0, Space::Memory64) } else { writer.statements(depth) };
        let gc_locals = if body.contains("$show") { arrays::gc_locals() } else { String::new() };
        format!(
            "(func (export \"f{index}\") (param $p i32) (param $x0 i64) (param $x1 i64) (param $q i32) (param $v0 v128)
  (result i64 i64 i64 v128 v128) (local $x2 i64) (local $v1 v128) (local $sum v128) (local $turn1 i32) (local $turn2 i32)
  (local $turn3 i32) (local $float f64) {} {} {} {} {gc_locals}
  (local.set $q (i32.and (local.get $q) (i32.const 2047)))
{body}  (local.get $x0) (local.get $x1) (local.get $x2) (local.get $v0) (local.get $v1))\n",
            arrays::LOCALS,
            super::state_machines::LOCALS,
            simd_loops::locals(),
            transforms::locals()
        )
    };
    let functions: String = (0..FUNCTIONS).map(&mut function).collect();
    let gc =
        if functions.contains("$show") { arrays::gc_declarations() + &arrays::gc_functions() } else { String::new() };
    let helpers = [
        ("$multiply", &*routine),
        ("$throw", THROWER),
        ("$callee", CALLEES),
        ("$show", &gc),
        ("$shape", casts::DECLARATIONS),
    ];
    let helpers: String =
        helpers.into_iter().filter(|(name, _)| functions.contains(name)).map(|(_, text)| text).collect();
    // Stores are vectorised only in a module with one memory.
    let other = if functions.contains("$other") { "(memory $other (export \"other\") 1 1)" } else { "" };
    // A memory that may grow has its length loaded.
    let limits = format!("{} 1 {}", if is_memory64 { "i64" } else { "" }, writer.0.pick(&["1", ""]));
    format!(
        "(module (memory (export \"memory\") {limits}) {other} (global $total (export \"total\") (mut i64) (i64.const 1))\n{functions}{helpers})"
    )
}

impl Writer<'_, '_> {
    fn roughly(&mut self, right: usize) -> usize {
        right ^ usize::from(self.0.one_in(16))
    }

    fn pointer(&mut self) -> &'static str {
        self.0.pick(&["(local.get $q)", "(local.get $p)", "(local.get $p)", "(i32.add (local.get $p) (i32.const 4))"])
    }

    fn word(&mut self) -> String {
        match self.0.below(6) {
            local @ 0..3 => format!("(local.get $x{local})"),
            3 => format!("(i64.const {})", self.0.bits()),
            _ => format!("(i64.load offset={} (local.get $q))", 4 * self.0.below(8)),
        }
    }

    fn vector(&mut self) -> String {
        match self.0.below(4) {
            local @ 0..2 => format!("(local.get $v{local})"),
            _ => format!("(v128.load offset={} (local.get $q))", 8 * self.0.below(8)),
        }
    }

    fn statements(&mut self, depth: usize) -> String {
        (0..self.0.pick(&[1, 1, 2, 2, 3, 5])).map(|_| format!("  {}\n", self.statement(depth))).collect()
    }

    fn statement(&mut self, depth: usize) -> String {
        let (word, vector) = (self.0.below(3), self.0.below(2));
        match self.0.below(15) {
            14 => return transforms::statement(&mut self.0),
            10 => return arrays::statement(&mut self.0, Space::GcHeap),
            11 => return simd_loops::statement(&mut self.0),
            12 if self.0.one_in(2) => return casts::statement(&mut self.0),
            12 => return self.float_loop(word),
            8 => {
                let machine = super::state_machines::statement(&mut self.0);
                return self.repeat(3, &machine);
            }
            9 if self.0.one_in(2) => {
                let results = "(local.get $x0) (local.get $x1) (local.get $x2) (local.get $v0) (local.get $v1)";
                return format!("(if (i64.lt_s {} {}) (then (return {results})))", self.word(), self.word());
            }
            5 | 6 | 13 => return arrays::statement(&mut self.0, Space::Memory32),
            7 => return self.ordinary(word),
            _ => {}
        }
        match self.0.below(if depth > 0 { 18 } else { 13 }) {
            0 => format!(
                "(local.set $x{word} {})",
                self.chain(&["i64.add", "i64.mul", "i64.xor", "i64.sub"], Self::word)
            ),
            1 => format!(
                "(local.set $v{vector} {})",
                self.chain(&["i32x4.add", "i16x8.mul", "i8x16.max_u", "v128.xor"], Self::vector)
            ),
            2 => format!("(local.set $x{word} {})", self.assembled_load()),
            3 | 4 => self.store_run(),
            5 => format!("(local.set $v{vector} {})", self.shuffles()),
            6 => format!("(local.set $v{vector} {})", self.pair()),
            7 | 8 => self.wide_product(),
            9 => format!("(i64.store16 offset={} {} {})", self.0.below(24), self.pointer(), self.word()),
            10 | 11 => self.bulk_memory(),
            12 => format!("(local.set $v{vector} {})", self.float_comparison()),
            13 => format!(
                "(local.set $x{word} (block (result i64) (try_table (result i64) (catch $thrown 0)\n{}  (call $throw {}))))",
                self.statements(depth - 1),
                self.word()
            ),
            14 => {
                let ([first, second], index) = ([(); 2].map(|()| self.statements(depth - 1)), self.word());
                let cases = self.0.pick(&["0 1 2 0", "0 1 2 1 0 2 1"]);
                format!(
                    "(block (block (block (br_table {cases} (i32.and (i32.wrap_i64 {index}) (i32.const 7))))\n{first})\n{second})"
                )
            }
            15 => format!("(if (i64.lt_s {} {}) (then\n{}))", self.word(), self.word(), self.statements(depth - 1)),
            16 => {
                let body = self.statements(depth - 1);
                self.repeat(depth, &body)
            }
            _ => self.reduction(depth, word),
        }
    }

    /// Calls, a global, and ranges whose length varies.
    fn ordinary(&mut self, word: usize) -> String {
        let (pointer, value, other) = (self.pointer(), self.word(), self.word());
        let small = |mask: usize| format!("(i32.and (i32.wrap_i64 {other}) (i32.const {mask}))");
        match self.0.below(7) {
            0 | 1 => format!("(local.set $x{word} (call $callee{} {pointer} {value}))", self.0.below(4)),
            2 | 3 => {
                let slot = if self.0.one_in(3) {
                    format!("(i32.const {})", self.0.below(8))
                } else {
                    small(self.0.pick(&[1, 3, 7]))
                };
                format!(
                    "(local.set $x{word} (call_indirect (param i32 i64) (result i64) {pointer} {value} {slot})) (; $callee ;)"
                )
            }
            4 => {
                // Two changes are what an inlined frame makes to the shadow stack pointer.
                let change = format!("(global.set $total (i64.add (global.get $total) {value}))");
                let second = if self.0.one_in(2) { &change } else { "" };
                self.repeat(3, &format!("{change} (i64.store8 {pointer} {other}) {second}"))
            }
            5 => format!("(memory.copy {pointer} {} {})", self.pointer(), small(self.0.pick(&[7, 31, 127]))),
            _ => format!("(memory.fill {pointer} (i32.wrap_i64 {value}) {})", small(self.0.pick(&[7, 31, 127]))),
        }
    }

    /// Wasmtime writes a small copy as loads and stores with flags of its own, and may forward them to later loads.
    fn bulk_memory(&mut self) -> String {
        let (to, length) = (self.pointer(), self.0.pick(&[16, 16, 16, 32, 7, 8, 200]));
        // Half the time, a copy that is read and then overwritten, so that its store is dead and its load has one user.
        let kinds = match self.0.one_in(2) {
            true => vec![0, 0, 4, 0],
            false => (0..1 + self.0.below(6)).map(|_| self.0.below(8)).collect(),
        };
        let steps = kinds.into_iter().map(|kind| match kind {
            0..4 => {
                let (memory, from) = (self.0.pick(&["$other", "0"]), self.pointer());
                format!("(memory.copy 0 {memory} {to} {from} (i32.const {length}))")
            }
            4 | 5 => format!("(local.set $v1 (i8x16.sub (local.get $v0) (v128.load {to})))"),
            6 => "(local.set $x2 (i64.xor (i64.mul_wide_u (local.get $x0) (local.get $x1))))".into(),
            _ => format!("(memory.fill {to} (i32.wrap_i64 {}) (i32.const {length}))", self.word()),
        });
        let product = "(local.set $x0 (i64.add (i64.mul_wide_s (local.get $x0) (local.get $x1))))";
        steps.collect::<String>() + if self.0.one_in(2) { product } else { "" }
    }

    /// Floats whose NaNs are seen in the loop, or only after it.
    fn float_loop(&mut self, word: usize) -> String {
        let operand = |this: &mut Self| match this.0.below(4) {
            0 => format!("(f64.const {})", this.0.pick(&["0", "-0", "1.5", "inf", "nan:0x4"])),
            1 => "(local.get $float)".into(),
            _ => format!("(f64.reinterpret_i64 {})", this.word()),
        };
        let mut next = operand(self);
        for _ in 0..1 + self.0.below(3) {
            next = format!(
                "(f64.{} {next} {})",
                self.0.pick(&["add", "mul", "div", "min", "max", "copysign"]),
                operand(self)
            );
        }
        let seen = if self.0.one_in(4) { "(f64.store (local.get $q) (local.get $float))" } else { "" };
        let turns = self.repeat(3, &format!("(local.set $float {next}) {seen}"));
        let last = self.0.pick(&["i64.reinterpret_f64", "i64.reinterpret_f64", "i64.trunc_sat_f64_s"]);
        format!("(local.set $float {}) {turns} (local.set $x{word} ({last} (local.get $float)))", operand(self))
    }

    fn float_comparison(&mut self) -> String {
        let (pointer, start, comparison) = (self.pointer(), self.0.below(9), self.0.pick(&["eq", "lt", "gt"]));
        format!(
            "(f64x2.{comparison} {} (f64x2.replace_lane 1 (f64x2.splat (f64.load offset={start} {pointer})) (f64.load offset={} {pointer})))",
            self.vector(),
            self.roughly(start + 8)
        )
    }

    fn repeat(&mut self, depth: usize, body: &str) -> String {
        format!(
            "(local.set $turn{depth} (i32.const {})) (loop\n{body}  (local.set $q (i32.add (local.get $q) (i32.const 4)))
  (br_if 0 (local.tee $turn{depth} (i32.sub (local.get $turn{depth}) (i32.const 1)))))",
            1 + self.0.below(5)
        )
    }

    fn chain(&mut self, operations: &[&str], term: fn(&mut Self) -> String) -> String {
        let (usual, first) = (self.0.pick(operations), term(self));
        (0..2 + self.0.below(14)).fold(first, |total, _| {
            format!("({} {total} {})", if self.0.one_in(12) { self.0.pick(operations) } else { usual }, term(self))
        })
    }

    /// Offsets and shifts, in either byte order and in any order of access.
    fn pieces(&mut self) -> (usize, Vec<(usize, usize)>) {
        let (size, start, is_reversed) = (self.0.pick(&[1, 1, 2, 4]), self.0.below(16), self.0.one_in(2));
        let count = self.0.pick(&[2, 4, 8]).min(8 / size);
        let piece = |index| {
            (self.roughly(start + size * index), 8 * size * if is_reversed { count - 1 - index } else { index })
        };
        let mut pieces: Vec<_> = (0..count).map(piece).collect();
        self.0.permute(&mut pieces);
        (8 * size, pieces)
    }

    fn assembled_load(&mut self) -> String {
        let (pointer, (bits, pieces)) = (self.pointer(), self.pieces());
        let pieces = pieces.into_iter().map(|(offset, shift)| {
            let sign = if self.0.one_in(16) { 's' } else { 'u' };
            format!("(i64.shl (i64.load{bits}_{sign} offset={offset} {pointer}) (i64.const {shift}))")
        });
        pieces.reduce(|whole, piece| format!("(i64.or {whole} {piece})")).expect("there are pieces")
    }

    fn store_run(&mut self) -> String {
        let (pointer, (bits, pieces), kind, whole) = (self.pointer(), self.pieces(), self.0.below(3), self.0.below(3));
        let stores = pieces.into_iter().map(|(offset, shift)| {
            let value = match kind {
                0 => format!("(i64.const {})", self.0.below(256)),
                1 => format!("(i64.shr_u (local.get $x{whole}) (i64.const {shift}))"),
                _ => format!("(i64.load{bits}_u offset={offset} (local.get $q))"),
            };
            format!("(i64.store{bits} offset={offset} {pointer} {value})")
        });
        stores.collect()
    }

    fn shuffles(&mut self) -> String {
        let first = self.vector();
        (0..1 + self.0.below(5)).fold(first, |inner, _| {
            let size = self.0.pick(&[4, 8, 2, 1]);
            let lanes: Vec<usize> = (0..16 / size).map(|_| self.0.below(32 / size)).collect();
            let mask: String = (0..16).map(|byte| format!(" {}", lanes[byte / size] * size + byte % size)).collect();
            match self.0.below(6) {
                0 => format!("(i8x16.swizzle {inner} (v128.const i8x16{mask}))"),
                1 => format!(
                    "({} {inner})",
                    self.0.pick(&["i16x8.extend_low_i8x16_u", "i32x4.extend_high_i16x8_s", "i32x4.abs"])
                ),
                2 => format!("(i64x2.shr_u {inner} (i32.const {}))", self.0.pick(&[8, 32, 12])),
                _ => format!("(i8x16.shuffle{mask} {inner} {})", self.vector()),
            }
        })
    }

    fn pair(&mut self) -> String {
        let (a, b, mask) = ("(local.get $v0)", self.vector(), self.vector());
        let (lanes, sign) = (self.0.pick(&["i32x4", "i16x8"]), self.0.pick(&["s", "u"]));
        let join = self.0.pick(&["i32x4.add", "i16x8.mul", "v128.and", "i32x4.sub"]);
        match self.0.one_in(2) {
            true => format!("({join} (v128.bitselect {a} {b} {mask}) (v128.bitselect {b} {a} {mask}))"),
            false => format!(
                "({join} ({lanes}.min_{sign} {a} {b}) ({lanes}.max_{} {b} {a}))",
                if self.0.one_in(8) { "s" } else { sign }
            ),
        }
    }

    /// Adds a product to the 128 bits in `$x0` and `$x1`.
    fn wide_product(&mut self) -> String {
        let (frame, slot) = (self.pointer(), 8 * self.0.below(5));
        let high = if self.0.one_in(4) { self.word() } else { "(i64.const 0)".into() };
        let call = format!(
            "(call $multiply (i32.add {frame} (i32.const {slot})) {} {high} {} (i64.const 0))",
            self.word(),
            self.word()
        );
        let between = if self.0.one_in(6) { self.statement(0) } else { String::new() };
        format!(
            "{call} {between}
  (local.set $x0 (i64.add (local.get $x0) (local.tee $x2 (i64.load offset={slot} {frame}))))
  (local.set $x1 (i64.add (i64.add (local.get $x1) (i64.load offset={} {frame})) (i64.extend_i32_u (i64.{} (local.get $x0) (local.get $x2)))))",
            self.roughly(slot + 8),
            if self.0.one_in(12) { "le_u" } else { "lt_u" }
        )
    }

    /// A loop over steps of four bytes, and the sum of its lanes.
    fn reduction(&mut self, depth: usize, word: usize) -> String {
        let (pointer, kind, sign) = (self.pointer(), self.0.below(3), self.0.pick(&["u", "s"]));
        let (count, moves) = (1 + self.0.below(4), self.0.one_in(2));
        let pointers = if moves { ["(local.get $a0)", "(local.get $a1)"] } else { [pointer, "(local.get $q)"] };
        let steps = (0..count).map(|step| {
            let [a, b] = pointers.map(|pointer| format!("(v128.load32_zero offset={} {pointer})", self.roughly(4 * step)));
            let term = match kind {
                0 => format!("(i32x4.extend_low_i16x8_{sign} (i16x8.extend_low_i8x16_{sign} {a}))"),
                1 => format!("(i32x4.extmul_low_i16x8_s (i16x8.extend_low_i8x16_{sign} {a}) (i16x8.extend_low_i8x16_s {b}))"),
                _ => format!(
                    "(i32x4.extend_low_i16x8_u (i16x8.extend_low_i8x16_u
    (i8x16.sub (i8x16.max_{sign} (local.tee $v0 {a}) (local.tee $v1 {b})) (i8x16.min_{sign} (local.get $v0) (local.get $v1)))))"
                ),
            };
            format!("  (local.set $sum (i32x4.add (local.get $sum) {term}))\n")
        });
        let steps: String = steps.collect();
        let stride = self.roughly(4 * count);
        let advance = |local| format!("(local.set {local} (i32.add (local.get {local}) (i32.const {stride})))");
        let turns = match moves {
            true => format!(
                "(local.set $a0 {pointer}) (local.set $a1 (local.get $q))
  (local.set $count (i32.add (i32.and (i32.wrap_i64 {}) (i32.const 31)) (i32.const 1)))
  (loop {steps} {} {} (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))",
                self.word(),
                advance("$a0"),
                advance("$a1")
            ),
            false => self.repeat(depth, &steps),
        };
        let halve = |mask| {
            format!(
                "(local.set $sum (i32x4.add (local.get $sum) (i8x16.shuffle {mask} 0 1 2 3 0 1 2 3 (local.get $sum) (local.get $sum))))"
            )
        };
        format!(
            "(local.set $sum (local.get $v0)) {turns} {} {}\n  (local.set $x{word} (i64.extend_i32_u (i32x4.extract_lane 0 (local.get $sum))))",
            halve("8 9 10 11 12 13 14 15"),
            halve("4 5 6 7 0 1 2 3")
        )
    }
}
