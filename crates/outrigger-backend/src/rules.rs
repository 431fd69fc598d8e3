//! The backend tier's rewrites. The file tests check that each name here has an example.

macro_rules! rules {
    ($kind:ident { $($variant:ident => $name:literal, $text:literal;)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind {
            $(#[doc = $text] $variant,)*
        }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn text(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

rules!(Rewrite {
    PairLoads => "pair-loads", "made two loads one `ldp`";
    PairStores => "pair-stores", "made two stores one `stp`";
    Accumulate => "accumulate", "one instruction computes a term and adds it";
    AbsoluteDifference => "absolute-difference", "one instruction takes an absolute difference";
    Widen => "widen", "one instruction widens its operands and adds or subtracts them";
    SumLanes => "sum-lanes", "one instruction sums a vector's lanes, or groups of them";
    Rotate => "rotate", "two shifts that are joined need one instruction, or two";
    HighHalves => "high-halves", "took the high halves of products without widening their factors";
    LowProducts => "low-products", "one instruction multiplies 64-bit lanes whose high halves are zero";
    ShiftLanes => "shift-lanes", "one instruction shifts each lane by its own amount";
    MaskRegister => "mask-register", "a comparison sets one of AVX-512's mask registers, under which the next operation runs";
    TernaryLogic => "ternary-logic", "one instruction does several bitwise operations";
});
