//! Spells a loop over arrays as clang and rustc do, with addresses that are summed in 32 bits.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::IntCC;

use crate::generate::Choices;
use crate::generate::array_loop::{ArrayLoop, Expression, MAX_ELEMENTS, Statement};

pub(super) const LOCALS: &str = "(local $index i32) (local $count i32) (local $a0 i32) (local $a1 i32) (local $a2 i32)
  (local $i32_0 i32) (local $i32_1 i32) (local $i32_2 i32) (local $i64_0 i64) (local $i64_1 i64) (local $i64_2 i64)";

struct Scope<'a> {
    plan: &'a ArrayLoop,
    ty: &'a str,
    /// Whether each array has a pointer that moves, and whether an element's distance is an access's offset.
    moves_pointers: bool,
    uses_offsets: bool,
    element: usize,
    carried: &'a str,
}

pub(super) fn statement(choices: &mut Choices) -> String {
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
        text += &match array.overhang {
            Some(more) => format!(
                "(local.set $a{number} (i32.sub (i32.const {}) (i32.mul (local.get $count) (i32.const {}))))",
                65536 + more,
                array.bytes
            ),
            None => format!("(local.set $a{number} (i32.add (local.get {base}) (i32.const {})))", array.offset),
        };
        text += &format!("(local.get $x{number}) {narrow} (local.set ${ty}_{number})");
        end += &format!("(local.get ${ty}_{number}) {widen} (local.set $x{number})");
    }
    if plan.checks_bounds {
        body += "(if (i32.ge_u (local.get $index) (i32.and (local.get $q) (i32.const 255))) (then unreachable))";
    }
    for element in plan.elements() {
        for (number, statement) in plan.statements.iter().enumerate() {
            let scope = Scope {
                plan: &plan,
                ty: &ty,
                moves_pointers,
                uses_offsets,
                element,
                carried: &format!("${ty}_{number}"),
            };
            body += &match statement {
                Statement::Accumulate(next) => format!("\n(local.set {} {})", scope.carried, scope.spell(next)),
                Statement::Check(failure) => {
                    format!("\n(if (i32.eqz ({ty}.eqz {})) (then unreachable))", scope.spell(failure))
                }
                Statement::Store(array, data) => {
                    format!("\n({ty}.store{} {})", scope.access(*array, 0, ""), scope.spell(data))
                }
            };
        }
    }
    for (number, array) in plan.arrays.iter().enumerate().filter(|_| moves_pointers) {
        body += &format!("(local.set $a{number} (i32.add (local.get $a{number}) (i32.const {})))", step * array.bytes);
    }
    body += &format!("(local.set $index (i32.add (local.get $index) (i32.const {step})))");
    let goes_on = format!("(i32.{} (local.get $index) (local.get $count))", comparison(plan.goes_on));
    match plan.tests_at_top {
        true => format!("{text} (block (loop (br_if 1 (i32.eqz {goes_on})) {body} (br 0))) {end}"),
        false => format!("{text} (loop {body} (br_if 0 {goes_on})) {end}"),
    }
}

fn comparison(condition: IntCC) -> String {
    let name = condition.to_static_str();
    if name.len() == 3 { format!("{}_{}", &name[1..], &name[..1]) } else { name.into() }
}

impl Scope<'_> {
    /// What follows `load` or `store`, up to the address.
    fn access(&self, number: usize, ahead: usize, sign: &str) -> String {
        let bytes = self.plan.arrays[number].bytes;
        let width = if 8 * bytes == self.plan.bits as usize { String::new() } else { format!("{}{sign}", 8 * bytes) };
        let (distance, start) = ((self.element + ahead) * bytes, format!("(local.get $a{number})"));
        let pointer = if self.moves_pointers {
            start
        } else {
            format!("(i32.add {start} (i32.shl (local.get $index) (i32.const {})))", bytes.ilog2())
        };
        if self.uses_offsets {
            format!("{width} offset={distance} {pointer}")
        } else {
            format!("{width} (i32.add {pointer} (i32.const {distance}))")
        }
    }

    fn spell(&self, expression: &Expression) -> String {
        let (ty, bits) = (self.ty, self.plan.bits);
        let widened = |word: String| if bits == 32 { word } else { format!("(i64.extend_i32_u {word})") };
        let compare = |condition, a, b| format!("({ty}.{} {} {})", comparison(condition), self.spell(a), self.spell(b));
        match expression {
            &Expression::Element(array, ahead) => format!(
                "({ty}.load{})",
                self.access(array, ahead, if self.plan.arrays[array].is_signed { "_s" } else { "_u" })
            ),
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
                    Opcode::Sshr | Opcode::Ushr => format!("({ty}.shr_{} {left} {right})", &name[..1]),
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
