//! The types of parameters and results. Any value can be made of a 64-bit word, and hashed into one.

use crate::generate::Choices;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    I32,
    I64,
    F32,
    F64,
    V128,
    /// It is never null.
    Object,
}

impl Type {
    /// Of one of these lengths.
    pub(super) fn list(choices: &mut Choices, lengths: &[usize], has_objects: bool) -> Vec<Self> {
        use Type::*;
        let other = if has_objects { Object } else { I32 };
        let kinds: &[Self] = match choices.below(5) {
            0 | 1 => &[I32, I32, I64, other],
            2 => &[F64, F32, V128, F64, I32],
            _ => &[I32, I64, I32, F32, F64, V128, other],
        };
        (0..choices.pick(lengths)).map(|_| choices.pick(kinds)).collect()
    }

    pub(super) fn name(self) -> &'static str {
        ["i32", "i64", "f32", "f64", "v128", "(ref null $box)"][self as usize]
    }

    pub(super) fn names(types: &[Self]) -> String {
        Vec::from_iter(types.iter().map(|ty| ty.name())).join(" ")
    }

    pub(super) fn of_word(self, word: &str) -> String {
        let conversion = match self {
            Self::I32 => "i32.wrap_i64",
            Self::I64 => return word.into(),
            Self::F32 => "f32.convert_i64_s",
            Self::F64 => "f64.convert_i64_s",
            Self::V128 => return format!("(i64x2.add (i64x2.splat {word}) (v128.const i64x2 1 -77))"),
            Self::Object => "struct.new $box",
        };
        format!("({conversion} {word})")
    }

    /// `value` may be evaluated twice.
    pub(super) fn as_word(self, value: &str) -> String {
        match self {
            Self::I32 => format!("(i64.extend_i32_u {value})"),
            Self::I64 => value.into(),
            Self::F32 => format!("(i64.extend_i32_s (i32.reinterpret_f32 {value}))"),
            Self::F64 => format!("(i64.reinterpret_f64 {value})"),
            Self::V128 => mixed(&format!("(i64x2.extract_lane 0 {value})"), &format!("(i64x2.extract_lane 1 {value})")),
            Self::Object => format!("(struct.get $box 0 {value})"),
        }
    }
}

pub(super) fn mixed(left: &str, right: &str) -> String {
    format!("(i64.add (i64.rotl {left} (i64.const 7)) {right})")
}
