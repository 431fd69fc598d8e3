//! Loops that do the same to neighbouring vectors, with nearly every operation of WebAssembly's SIMD.

use crate::generate::Choices;

const MAX_VECTORS: usize = 8;

/// By shape, the operations with two operands and those with one.
const OPERATIONS: [(&str, &str, &str); 7] = [
    (
        "i8x16",
        "add sub add_sat_s sub_sat_u min_s max_u avgr_u eq ne lt_s ge_u swizzle narrow_i16x8_s narrow_i16x8_u",
        "abs neg popcnt",
    ),
    (
        "i16x8",
        "add sub mul add_sat_u sub_sat_s min_u max_s avgr_u gt_u le_s q15mulr_sat_s narrow_i32x4_s narrow_i32x4_u \
         extmul_low_i8x16_s extmul_high_i8x16_u relaxed_dot_i8x16_i7x16_s",
        "abs neg extend_low_i8x16_s extend_high_i8x16_s extend_low_i8x16_u extadd_pairwise_i8x16_s extadd_pairwise_i8x16_u",
    ),
    (
        "i32x4",
        "add sub mul min_s max_u eq lt_u ge_s dot_i16x8_s extmul_low_i16x8_s extmul_high_i16x8_u",
        "abs neg extend_low_i16x8_u extend_high_i16x8_s extadd_pairwise_i16x8_s extadd_pairwise_i16x8_u trunc_sat_f32x4_s \
         trunc_sat_f32x4_u trunc_sat_f64x2_s_zero",
    ),
    (
        "i64x2",
        "add sub mul eq lt_s extmul_low_i32x4_u extmul_high_i32x4_s",
        "abs neg extend_low_i32x4_s extend_high_i32x4_u",
    ),
    (
        "f32x4",
        "add sub mul div min max pmin pmax eq lt ne",
        "abs neg sqrt floor convert_i32x4_s convert_i32x4_u demote_f64x2_zero",
    ),
    (
        "f64x2",
        "add sub mul div min pmax ge",
        "abs neg sqrt nearest convert_low_i32x4_s convert_low_i32x4_u promote_low_f32x4",
    ),
    ("v128", "and or xor andnot", "not"),
];

const LOADS: [&str; 8] = ["load", "load", "load", "load", "load8x8_s", "load16x4_u", "load32x2_s", "load64_zero"];

pub(super) fn locals() -> String {
    (0..MAX_VECTORS).map(|index| format!("(local $sum{index} v128)")).collect()
}

/// An expression in which `AT` stands for a vector's offset.
fn expression(choices: &mut Choices, load: &str, depth: usize) -> String {
    if depth == 0 {
        return match choices.below(8) {
            0..3 => format!("(v128.{load} offset=AT (local.get $a0))"),
            3 | 4 => format!("(v128.{load} offset=AT (local.get $a1))"),
            5 => format!("(v128.load{}_splat (local.get $a1))", choices.pick(&[8, 16, 32, 64])),
            6 => "(local.get $v0)".into(),
            _ => format!("(v128.const i64x2 {} {})", choices.bits(), choices.bits()),
        };
    }
    let (shape, binary, unary) = choices.pick(&OPERATIONS);
    let (first, second) = (expression(choices, load, depth - 1), expression(choices, load, depth / 2));
    let any = |choices: &mut Choices, names: &str| {
        format!("{shape}.{}", choices.pick(&Vec::from_iter(names.split_whitespace())))
    };
    match choices.below(10) {
        0..5 => format!("({} {first} {second})", any(choices, binary)),
        5 | 6 => format!("({} {first})", any(choices, unary)),
        7 if shape.starts_with('i') => {
            let amount = choices.pick(&["(i32.const 3)", "(i32.const 33)", "(local.get $p)", "(local.get $count)"]);
            format!("({} {first} {amount})", any(choices, "shl shr_s shr_u"))
        }
        8 => format!("(v128.bitselect {first} {second} {})", expression(choices, load, depth / 2)),
        _ => {
            let size = choices.pick(&[4, 8, 2, 1]);
            let lanes = Vec::from_iter((0..16 / size).map(|_| choices.below(32 / size)));
            let mask = String::from_iter((0..16).map(|byte| format!(" {}", lanes[byte / size] * size + byte % size)));
            format!("(i8x16.shuffle{mask} {first} {second})")
        }
    }
}

pub(super) fn statement(choices: &mut Choices) -> String {
    let (count, load, depth) =
        (choices.pick(&[2, 2, 4, 4, 3, 1, 1, MAX_VECTORS]), choices.pick(&LOADS), 1 + choices.below(3));
    let (term, join) = (
        expression(choices, load, depth),
        choices.pick(&["i32x4.add", "i64x2.add", "f32x4.add", "v128.xor", "i16x8.max_s", "i32x4.sub"]),
    );
    let (bytes, stores) = (if load == "load" { 16 } else { 8 }, choices.one_in(4));
    let (mut before, mut body, mut after) = (String::new(), String::new(), String::new());
    for index in 0..count {
        let (sum, term) = (format!("$sum{index}"), term.replace("AT", &(bytes * index).to_string()));
        before += &format!("(local.set {sum} (v128.load offset={index} (local.get $q)))");
        body += &format!("\n(local.set {sum} ({join} (local.get {sum}) {term}))");
        if stores {
            body += &format!("(v128.store offset={} (local.get $a1) (local.get {sum}))", 16 * index);
        }
        after += &format!("(v128.store offset={} (local.get $q) (local.get {sum}))", 16 * index);
    }
    let advance = |local| format!("(local.set {local} (i32.add (local.get {local}) (i32.const {})))", bytes * count);
    format!(
        "{before} (local.set $a0 (local.get {})) (local.set $a1 (local.get $q)) (local.set $count (i32.const {}))
  (loop {body} {} {} (br_if 0 (local.tee $count (i32.sub (local.get $count) (i32.const 1))))) {after}",
        choices.pick(&["$p", "$q"]),
        choices.pick(&[1, 2, 5, 40]),
        advance("$a0"),
        advance("$a1")
    )
}
