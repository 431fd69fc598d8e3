//! Spells a loop over arrays as clang and rustc do, in either kind of memory, and over arrays of the GC heap.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

use crate::generate::Choices;
use crate::generate::array_loop::{Array, ArrayLoop, Expression, MAX_ELEMENTS, Statement};

pub(super) const LOCALS: &str = "(local $index i32) (local $count i32) (local $a0 i32) (local $a1 i32) (local $a2 i32)
  (local $i32_0 i32) (local $i32_1 i32) (local $i32_2 i32) (local $i64_0 i64) (local $i64_1 i64) (local $i64_2 i64)";

/// The types of GC arrays, by the bytes of an element, and what fills them.
pub(super) fn gc_declarations() -> String {
    let mut text = String::new();
    for bytes in [1, 2, 4, 8] {
        text += &format!("(type $array{bytes} (array (mut i{})))", 8 * bytes);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let noise = String::from_iter((0..NOISE_BYTES).map(|_| format!("\\{:02x}", random.u8(..))));
    text + &format!("(data $noise \"{noise}\")")
}

pub(super) fn gc_locals() -> String {
    let local = |(number, bytes)| format!("(local $g{number}_{bytes} (ref null $array{bytes}))");
    (0..3).flat_map(|number| [1, 2, 4, 8].map(|bytes| local((number, bytes)))).collect()
}

/// Enough for the longest array at the greatest offset.
const NOISE_BYTES: usize = 7000;

/// Where the arrays are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Space {
    Memory32,
    Memory64,
    GcHeap,
}

struct Scope<'a> {
    space: Space,
    plan: &'a ArrayLoop,
    ty: &'a str,
    /// Whether each array has a pointer that moves, and whether an element's distance is an access's offset.
    moves_pointers: bool,
    uses_offsets: bool,
    element: usize,
    carried: &'a str,
    following: &'a str,
}

pub(super) fn statement(choices: &mut Choices, space: Space) -> String {
    let plan = ArrayLoop::new(choices, &[32, 32, 64]);
    let (ty, step, base) = (format!("i{}", plan.bits), plan.unrolling, choices.pick(&["$q", "$q", "$q", "$p"]));
    let (moves_pointers, uses_offsets) = (choices.one_in(2), choices.one_in(2));
    let (narrow, widen) = if plan.bits == 32 { ("i32.wrap_i64", "i64.extend_i32_u") } else { ("nop", "nop") };
    let turns =
        format!("(i32.rem_u (i32.wrap_i64 (local.get $x1)) (i32.const {}))", (MAX_ELEMENTS + 1) / step as u64 - 1);
    let mut text = format!(
        "(local.set $index (i32.const 0)) (local.set $count (i32.mul (i32.const {step}) (i32.add {turns} (i32.const {}))))",
        u8::from(!plan.tests_at_top)
    );
    let (mut body, mut end) = (String::new(), String::new());
    for (number, array) in plan.arrays.iter().enumerate() {
        let (bytes, stride) = (array.bytes, array.stride());
        text += &match array.overhang {
            _ if space == Space::GcHeap => {
                let spare = array.overhang.map_or(8, |more| -(more as i32));
                let length =
                    format!("(i32.add (i32.mul (local.get $count) (i32.const {})) (i32.const {spare}))", array.fields);
                let local = format!("$g{number}_{bytes}");
                end += &format!("(call $show{bytes} (local.get {local}))");
                // Two may be one, and one may be null.
                match choices.below(16) {
                    0..3 if number > 0 && plan.arrays[0].bytes == bytes => {
                        format!("(local.set {local} (local.get $g0_{bytes}))")
                    }
                    15 => String::new(),
                    _ => format!(
                        "(local.set {local} (array.new_data $array{bytes} $noise (i32.const {}) {length}))",
                        array.offset
                    ),
                }
            }
            Some(more) => format!(
                "(local.set $a{number} (i32.sub (i32.const {}) (i32.mul (local.get $count) (i32.const {stride}))))",
                65536 + more
            ),
            None => format!("(local.set $a{number} (i32.add (local.get {base}) (i32.const {})))", array.offset),
        };
        if moves_pointers && plan.descends {
            text += &format!(
                "(local.set $a{number} (i32.add (local.get $a{number}) (i32.mul {} (i32.const {stride}))))",
                index(&plan)
            );
        }
        text += &format!("(local.get $x{number}) {narrow} (local.set ${ty}_{number})");
        end += &format!("(local.get ${ty}_{number}) {widen} (local.set $x{number})");
    }
    if plan.checks_bounds {
        body += "(if (i32.ge_u (local.get $index) (i32.and (local.get $q) (i32.const 255))) (then unreachable))";
    }
    for element in plan.elements() {
        for (number, statement) in plan.statements.iter().enumerate() {
            let scope = Scope {
                space,
                plan: &plan,
                ty: &ty,
                moves_pointers,
                uses_offsets,
                element,
                carried: &format!("${ty}_{number}"),
                following: &format!("${ty}_{}", number + 1),
            };
            let cell = plan.cell.filter(|_| number == 0 && space != Space::GcHeap).map(|cell| {
                let address =
                    format!("(i32.add (local.get {base}) (i32.const {}))", plan.arrays[0].offset as i32 + cell.offset);
                let width =
                    if 8 * cell.bytes == plan.bits as usize { String::new() } else { (8 * cell.bytes).to_string() };
                (cell, width, if space == Space::Memory64 { format!("(i64.extend_i32_u {address})") } else { address })
            });
            if let Some((_, width, address)) = cell.as_ref().filter(|own| own.0.is_loaded) {
                let sign = if width.is_empty() { "" } else { "_u" };
                body += &format!("\n(local.set {} ({ty}.load{width}{sign} {address}))", scope.carried);
            }
            body += &match statement {
                Statement::Accumulate(next) => format!("\n(local.set {} {})", scope.carried, scope.spell(next)),
                Statement::Check(failure) => {
                    format!("\n(if (i32.eqz ({ty}.eqz {})) (then unreachable))", scope.spell(failure))
                }
                Statement::CheckedSum(_, term) => {
                    let (sum, term) = (format!("(local.get {})", scope.carried), scope.spell(term));
                    let next = format!("({ty}.add {sum} {term})");
                    format!("\n(if ({ty}.lt_u {next} {sum}) (then unreachable)) (local.set {} {next})", scope.carried)
                }
                Statement::Unused(unused) => format!("\n(drop {})", scope.spell(unused)),
                Statement::Store(array, fields) => fields
                    .iter()
                    .enumerate()
                    .map(|(field, data)| scope.store(*array, field, &scope.spell(data)))
                    .collect(),
            };
            if let Some((_, width, address)) = cell {
                body += &format!("\n({ty}.store{width} {address} (local.get {}))", scope.carried);
            }
        }
    }
    for (number, array) in plan.arrays.iter().enumerate().filter(|_| moves_pointers) {
        let (way, distance) = (if plan.descends { "sub" } else { "add" }, step * array.stride());
        body += &format!("(local.set $a{number} (i32.{way} (local.get $a{number}) (i32.const {distance})))");
    }
    body += &format!("(local.set $index (i32.add (local.get $index) (i32.const {step})))");
    let goes_on = format!("(i32.{} (local.get $index) (local.get $count))", comparison(plan.goes_on));
    match plan.tests_at_top {
        true => format!("{text} (block (loop (br_if 1 (i32.eqz {goes_on})) {body} (br 0))) {end}"),
        false => format!("{text} (loop {body} (br_if 0 {goes_on})) {end}"),
    }
}

/// Of the turn's first element.
fn index(plan: &ArrayLoop) -> String {
    match plan.descends {
        true => format!("(i32.sub (i32.sub (local.get $count) (i32.const {})) (local.get $index))", plan.first_step()),
        false => "(local.get $index)".into(),
    }
}

/// Functions that add every element of a GC array to the global `$total`, which the host compares.
pub(super) fn gc_functions() -> String {
    let function = |bytes: usize| {
        let (sign, widen) = (if bytes < 4 { "_u" } else { "" }, if bytes < 8 { "i64.extend_i32_u" } else { "nop" });
        format!(
            "(func $show{bytes} (param $array (ref null $array{bytes})) (local $at i32)
  (if (ref.is_null (local.get $array)) (then (return)))
  (block (loop (br_if 1 (i32.ge_u (local.get $at) (array.len (local.get $array))))
    (array.get{sign} $array{bytes} (local.get $array) (local.get $at)) {widen}
    (global.set $total (i64.add (i64.rotl (global.get $total) (i64.const 5))))
    (local.set $at (i32.add (local.get $at) (i32.const 1))) (br 0))))\n"
        )
    };
    [1, 2, 4, 8].map(function).concat()
}

fn comparison(condition: IntCC) -> String {
    let name = condition.to_static_str();
    if name.len() == 3 { format!("{}_{}", &name[1..], &name[..1]) } else { name.into() }
}

impl Scope<'_> {
    /// What follows `load` or `store`, up to the address.
    fn access(&self, number: usize, ahead: usize, sign: &str) -> String {
        let array = self.plan.arrays[number];
        let width = if 8 * array.bytes == self.plan.bits as usize {
            String::new()
        } else {
            format!("{}{sign}", 8 * array.bytes)
        };
        let (ty, widened): (_, fn(String) -> String) = match self.space {
            Space::Memory64 => ("i64", |narrow| format!("(i64.extend_i32_u {narrow})")),
            _ => ("i32", |narrow| narrow),
        };
        let (distance, start) =
            (self.element * array.stride() + ahead * array.bytes, widened(format!("(local.get $a{number})")));
        let pointer = match self.moves_pointers {
            true => start,
            false => {
                format!("({ty}.add {start} ({ty}.mul {} ({ty}.const {})))", widened(index(self.plan)), array.stride())
            }
        };
        if self.uses_offsets {
            format!("{width} offset={distance} {pointer}")
        } else {
            format!("{width} ({ty}.add {pointer} ({ty}.const {distance}))")
        }
    }

    /// What follows `array.get` or `array.set`, up to the index.
    fn gc_access(&self, number: usize, ahead: usize) -> String {
        let Array { bytes, fields, .. } = self.plan.arrays[number];
        let position = format!("(i32.mul {} (i32.const {fields}))", index(self.plan));
        format!(
            "$array{bytes} (local.get $g{number}_{bytes}) (i32.add {position} (i32.const {}))",
            self.element * fields + ahead
        )
    }

    fn load(&self, number: usize, ahead: usize) -> String {
        let array = self.plan.arrays[number];
        let sign = if array.is_signed { "_s" } else { "_u" };
        if self.space != Space::GcHeap {
            return format!("({}.load{})", self.ty, self.access(number, ahead, sign));
        }
        let element =
            format!("(array.get{} {})", if array.bytes < 4 { sign } else { "" }, self.gc_access(number, ahead));
        if self.plan.bits == 64 && array.bytes < 8 { format!("(i64.extend_i32{sign} {element})") } else { element }
    }

    fn mirrored(&self, number: usize) -> String {
        if self.space != Space::Memory32 || self.moves_pointers {
            return self.load(number, 0);
        }
        let Array { bytes, is_signed, .. } = self.plan.arrays[number];
        let width = match 8 * bytes {
            bits if bits == self.plan.bits as usize => String::new(),
            bits => format!("{bits}_{}", if is_signed { 's' } else { 'u' }),
        };
        let position =
            format!("(i32.sub (i32.sub (local.get $count) (i32.const {})) {})", 1 + self.element, index(self.plan));
        format!("({}.load{width} (i32.add (local.get $a{number}) (i32.mul {position} (i32.const {bytes}))))", self.ty)
    }

    fn store(&self, number: usize, field: usize, data: &str) -> String {
        match self.space {
            Space::GcHeap if self.plan.bits == 64 && self.plan.arrays[number].bytes < 8 => {
                format!("\n(array.set {} (i32.wrap_i64 {data}))", self.gc_access(number, field))
            }
            Space::GcHeap => format!("\n(array.set {} {data})", self.gc_access(number, field)),
            _ => format!("\n({}.store{} {data})", self.ty, self.access(number, field, "")),
        }
    }

    fn spell(&self, expression: &Expression) -> String {
        let (ty, bits) = (self.ty, self.plan.bits);
        let widened = |word: String| if bits == 32 { word } else { format!("(i64.extend_i32_u {word})") };
        let compare = |condition, a, b| format!("({ty}.{} {} {})", comparison(condition), self.spell(a), self.spell(b));
        match expression {
            &Expression::Element(array, ahead) => self.load(array, ahead),
            &Expression::Mirrored(array) => self.mirrored(array),
            Expression::Unary(Opcode::Bswap, operand) => self.spell(operand),
            Expression::Unary(opcode, operand) => format!("({ty}.{opcode} {})", self.spell(operand)),
            &Expression::Bit(array, _) => {
                format!(
                    "({ty}.and ({ty}.shr_u {} {}) ({ty}.const 1))",
                    self.load(array, 0),
                    self.spell(&Expression::Index)
                )
            }
            Expression::Following => format!("(local.get {})", self.following),
            Expression::Constant(number) => format!("({ty}.const {})", number & u64::MAX >> (64 - bits)),
            Expression::Invariant => widened("(local.get $p)".into()),
            Expression::Index => widened(format!("(i32.add (local.get $index) (i32.const {}))", self.element)),
            Expression::Carried => format!("(local.get {})", self.carried),
            Expression::Binary(opcode, operands) => {
                let ([a, b], [left, right]) =
                    (operands.each_ref(), operands.each_ref().map(|operand| self.spell(operand)));
                let name = opcode.to_string();
                match opcode {
                    Opcode::Smin | Opcode::Smax | Opcode::Umin | Opcode::Umax => {
                        let condition = format!("{}{}", &name[..1], if name.ends_with("min") { "lt" } else { "gt" });
                        format!(
                            "(select {left} {right} {})",
                            compare(condition.parse().expect("it is a condition"), a, b)
                        )
                    }
                    Opcode::Sshr | Opcode::Ushr | Opcode::Sdiv | Opcode::Udiv | Opcode::Srem | Opcode::Urem => {
                        format!("({ty}.{}_{} {left} {right})", &name[1..], &name[..1])
                    }
                    Opcode::Rotl | Opcode::Rotr => format!("({ty}.{name} {left} {right})"),
                    _ => format!("({ty}.{} {left} {right})", &name[1..]),
                }
            }
            &Expression::Wrapped(kept, _, ref whole) if kept >= bits => self.spell(whole),
            Expression::Wrapped(kept, true, whole) => format!("({ty}.extend{kept}_s {})", self.spell(whole)),
            Expression::Wrapped(32, false, whole) => format!("(i64.extend_i32_u (i32.wrap_i64 {}))", self.spell(whole)),
            Expression::Wrapped(kept, false, whole) => {
                format!("({ty}.and {} ({ty}.const {}))", self.spell(whole), (1u64 << kept) - 1)
            }
            Expression::Flag(condition, operands) => widened(compare(*condition, &operands[0], &operands[1])),
            Expression::Choice(condition, branches, operands) => {
                let (holds, x, y) = (
                    compare(*condition, &operands[0], &operands[1]),
                    self.spell(&operands[2]),
                    self.spell(&operands[3]),
                );
                if *branches {
                    format!("(if (result {ty}) {holds} (then {x}) (else {y}))")
                } else {
                    format!("(select {x} {y} {holds})")
                }
            }
            Expression::Float(operands) => {
                let [a, b] = operands.each_ref().map(|operand| format!("(f32.convert_i32_s {})", self.spell(operand)));
                format!("(i32.reinterpret_f32 (f32.sub (f32.mul {a} {b}) {a}))")
            }
        }
    }
}
