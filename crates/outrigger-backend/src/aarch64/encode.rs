//! Machine words and assembly text. A test checks one against the other with `llvm-mc`.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};

/// How an operation's operands are laid out, given the width of its source lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Same,
    /// Half of each source's lanes, into lanes twice as wide.
    Long,
    /// As `Long`, but the first source is wide already.
    Wide,
    /// One source, whose neighbouring lanes go into one twice as wide.
    Pairs,
    /// Four bytes into each word.
    Quads,
    ShiftRight,
    /// One source, into a scalar.
    Across,
    AcrossLong,
}

macro_rules! operations {
    ($($name:ident $text:literal $word:literal $form:ident $accumulates:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operation {
            $($name,)*
        }

        impl Operation {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            const fn row(self) -> (&'static str, u32, Form, bool) {
                match self { $(Self::$name => ($text, $word, Form::$form, $accumulates),)* }
            }
        }
    };
}

// `?` is `s` or `u`. The word is that of the signed form, with every field zero. The last column says whether the
// destination is read too.
operations! {
    Abd   "?abd"   0x0e20_7400 Same       false;
    Aba   "?aba"   0x0e20_7c00 Same       true;
    Abdl  "?abdl"  0x0e20_7000 Long       false;
    Abal  "?abal"  0x0e20_5000 Long       true;
    Mla   "mla"    0x0e20_9400 Same       true;
    Mls   "mls"    0x2e20_9400 Same       true;
    Mlal  "?mlal"  0x0e20_8000 Long       true;
    Mlsl  "?mlsl"  0x0e20_a000 Long       true;
    Addl  "?addl"  0x0e20_0000 Long       false;
    Subl  "?subl"  0x0e20_2000 Long       false;
    Addw  "?addw"  0x0e20_1000 Wide       false;
    Subw  "?subw"  0x0e20_3000 Wide       false;
    Adalp "?adalp" 0x0e20_6800 Pairs      true;
    Dot   "?dot"   0x0e80_9400 Quads      true;
    Sra   "?sra"   0x0f00_1400 ShiftRight true;
    Sri   "sri"    0x2f00_4400 ShiftRight true;
    Addv  "addv"   0x0e31_b800 Across     false;
    Addlv "?addlv" 0x0e30_3800 AcrossLong false;
}

impl Operation {
    pub fn form(self) -> Form {
        self.row().2
    }

    pub fn accumulates(self) -> bool {
        self.row().3
    }

    /// How many registers it reads besides an accumulator.
    pub fn sources(self) -> usize {
        if matches!(self.form(), Form::Same | Form::Long | Form::Wide | Form::Quads) { 2 } else { 1 }
    }

    /// Whether it exists for source lanes of this width.
    pub fn takes(self, lane_bits: u32) -> bool {
        match self.form() {
            Form::Quads => lane_bits == 8,
            Form::ShiftRight => lane_bits <= 64,
            _ => lane_bits <= 32,
        }
    }
}

/// A vector instruction without its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector {
    pub operation: Operation,
    /// Of the narrowest source.
    pub lane_bits: u8,
    pub signed: bool,
    /// For `Long` and `Wide`: whether the high halves are read.
    pub high: bool,
    /// For `ShiftRight`: from 1 to the lanes' width.
    pub shift: u8,
}

impl Vector {
    /// The size of the scalar that an operation across the lanes gives.
    pub fn sum_bytes(self) -> u8 {
        self.lane_bits / if self.operation.form() == Form::AcrossLong { 4 } else { 8 }
    }

    /// The registers are the destination and the sources.
    pub fn word(self, [d, n, m]: [u32; 3]) -> u32 {
        let (name, word, form, _) = self.operation.row();
        let lane_bits = u32::from(self.lane_bits);
        let size = match form {
            Form::ShiftRight => (2 * lane_bits - u32::from(self.shift)) << 16,
            _ => (lane_bits / 8).ilog2() << 22,
        };
        let whole = u32::from(self.high || !matches!(form, Form::Long | Form::Wide));
        let unsigned = u32::from(name.starts_with('?') && !self.signed);
        let m = if self.operation.sources() == 2 { m } else { 0 };
        word | whole << 30 | unsigned << 29 | size | m << 16 | n << 5 | d
    }

    /// The registers are named without their class's letter.
    pub fn text(self, [d, n, m]: [&str; 3]) -> String {
        let (name, _, form, _) = self.operation.row();
        let name = name.replace('?', if self.signed { "s" } else { "u" });
        let letter = |bits: u32| ['b', 'h', 's', 'd'][(bits / 8).ilog2() as usize];
        let lanes = |total: u32, bits: u32| format!("{}{}", total / bits, letter(bits));
        let bits = u32::from(self.lane_bits);
        let (same, wide) = (lanes(128, bits), lanes(128, (2 * bits).min(64)));
        let (two, half) = if self.high { ("2", same.clone()) } else { ("", lanes(64, bits)) };
        match form {
            Form::Same => format!("{name} v{d}.{same}, v{n}.{same}, v{m}.{same}"),
            Form::Long => format!("{name}{two} v{d}.{wide}, v{n}.{half}, v{m}.{half}"),
            Form::Wide => format!("{name}{two} v{d}.{wide}, v{n}.{wide}, v{m}.{half}"),
            Form::Pairs => format!("{name} v{d}.{wide}, v{n}.{same}"),
            Form::Quads => format!("{name} v{d}.4s, v{n}.{same}, v{m}.{same}"),
            Form::ShiftRight => format!("{name} v{d}.{same}, v{n}.{same}, #{}", self.shift),
            Form::Across => format!("{name} {}{d}, v{n}.{same}", letter(bits)),
            Form::AcrossLong => format!("{name} {}{d}, v{n}.{same}", letter(2 * bits)),
        }
    }
}

/// The registers that `ldp` and `stp` can move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    W,
    X,
    S,
    D,
    Q,
}

impl Width {
    pub fn bytes(self) -> i64 {
        [4, 8, 4, 8, 16][self as usize]
    }
}

/// An `ldp` or an `stp` without its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    stores: bool,
    width: Width,
    /// The offset, in registers.
    steps: i8,
}

impl Pair {
    /// `None` if the offset does not fit.
    pub fn new(stores: bool, width: Width, offset: i64) -> Option<Self> {
        let steps = offset / width.bytes();
        (offset % width.bytes() == 0 && (-64..64).contains(&steps)).then_some(Self {
            stores,
            width,
            steps: steps as i8,
        })
    }

    pub fn stores(self) -> bool {
        self.stores
    }

    /// The registers are those of the lower address and the higher, and the base.
    pub fn word(self, [low, high, base]: [u32; 3]) -> u32 {
        let word = [0x2900_0000, 0xa900_0000, 0x2d00_0000, 0x6d00_0000, 0xad00_0000][self.width as usize];
        word | u32::from(!self.stores) << 22 | (self.steps as u32 & 0x7f) << 15 | high << 10 | base << 5 | low
    }

    pub fn text(self, [low, high, base]: [&str; 3]) -> String {
        let (name, class) = (if self.stores { "stp" } else { "ldp" }, ['w', 'x', 's', 'd', 'q'][self.width as usize]);
        format!("{name} {class}{low}, {class}{high}, [x{base}, #{}]", i64::from(self.steps) * self.width.bytes())
    }
}

/// An instruction that reads two registers and writes a third.
#[derive(Clone, Copy, Debug)]
pub enum Ternary {
    /// `csinc`: the second source plus one if the flags meet the condition, and otherwise the first.
    Increment { is_wide: bool, condition: IntCC },
    /// `fmul` of a whole vector by one lane of another.
    MultiplyByElement { is_double: bool, lane: u8 },
}

/// A condition's code, and its name.
fn condition_code(condition: IntCC) -> (u32, &'static str) {
    use IntCC::*;
    match condition {
        Equal => (0, "eq"),
        NotEqual => (1, "ne"),
        UnsignedGreaterThanOrEqual => (2, "hs"),
        UnsignedLessThan => (3, "lo"),
        UnsignedGreaterThan => (8, "hi"),
        UnsignedLessThanOrEqual => (9, "ls"),
        SignedGreaterThanOrEqual => (10, "ge"),
        SignedLessThan => (11, "lt"),
        SignedGreaterThan => (12, "gt"),
        SignedLessThanOrEqual => (13, "le"),
    }
}

/// The flags N, Z, C and V of a comparison that does not meet `condition`.
pub fn flags_failing(condition: IntCC) -> [bool; 4] {
    use IntCC::*;
    match condition {
        NotEqual | UnsignedLessThan | UnsignedGreaterThan | SignedLessThan | SignedGreaterThan => {
            [false, true, true, false]
        }
        Equal | UnsignedLessThanOrEqual | SignedLessThanOrEqual => [false, false, true, false],
        UnsignedGreaterThanOrEqual | SignedGreaterThanOrEqual => [true, false, false, false],
    }
}

impl Ternary {
    pub fn word(self, [result, first, second]: [u32; 3]) -> u32 {
        let operation = match self {
            Self::Increment { is_wide, condition } => {
                0x1a80_0400 | u32::from(is_wide) << 31 | condition_code(condition.complement()).0 << 12
            }
            Self::MultiplyByElement { is_double: true, lane } => 0x4fc0_9000 | u32::from(lane) << 11,
            Self::MultiplyByElement { lane, .. } => 0x4f80_9000 | u32::from(lane / 2) << 11 | u32::from(lane % 2) << 21,
        };
        operation | second << 16 | first << 5 | result
    }

    pub fn text(self, [result, first, second]: [&str; 3]) -> String {
        match self {
            Self::Increment { is_wide, condition } => {
                let (size, unless) = (if is_wide { 'x' } else { 'w' }, condition_code(condition.complement()).1);
                format!("csinc {size}{result}, {size}{first}, {size}{second}, {unless}")
            }
            Self::MultiplyByElement { is_double, lane } => {
                let (lanes, size) = if is_double { ("2d", 'd') } else { ("4s", 's') };
                format!("fmul v{result}.{lanes}, v{first}.{lanes}, v{second}.{size}[{lane}]")
            }
        }
    }
}
