//! The backend tier's rewrites, and both tiers' reasons to refuse one. The file tests check that each name here has an example.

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
    TernaryLogic => "ternary-logic", "one instruction does several bitwise operations";
});

rules!(Refusal {
    NoGain => "no-gain", "it would be no faster";
    Cold => "cold", "the code is marked cold, can only end in a trap, or hardly ran in the profile";
    ShortChain => "short-chain", "the chain is shallower than `min-depth`";
    StrictFloat => "strict-float", "reassociating floats changes their rounding, and needs `fast-math`";
    Fused => "fused", "Cranelift lowers this tree to one instruction or address";
    WouldSpill => "would-spill", "the faster form needs more registers than are free";
    SplitLanes => "split-lanes", "the pair may be exchanged in pieces smaller than the operation's lanes";
    NanOrder => "nan-order", "a minimum and a maximum are not the pair when one is a NaN, and this user could tell";
    UnevenEdges => "uneven-edges", "some edge passes the parameters other values";
    SpectreGuard => "spectre-guard", "Spectre guards are never touched";
    MayAlias => "may-alias", "an access in between may touch the same bytes";
    TrapOrder => "trap-order", "passing what is in between could change the trap, or the memory after it";
    Barrier => "barrier", "a call, an atomic or a fence is in between";
    PartialStore => "partial-store", "one store could land before another traps; see `relaxed-traps`";
    UnlikeFlags => "unlike-flags", "the accesses differ in trap code, alias region or other flags";
    WouldStall => "would-stall", "the wide load would wait for a narrower store just before it";
    TooFar => "too-far", "the instructions are too far apart";
    OutOfRange => "out-of-range", "the merged access's offset or flags would not fit Cranelift's fields";
    Escapes => "escapes", "something else may reach the slot: a pointer, a stack map or a debugger";
    ReturnsTwice => "returns-twice", "the slot changes after a call that it lives across, which might be a `setjmp`";
    MayWrap => "may-wrap", "the two addresses are the same only if a 32-bit sum does not wrap; see `memory32`";
    Uncounted => "uncounted", "no test of a counter against a fixed bound decides the loop's end, or its data can end it sooner";
    CallInLoop => "call-in-loop", "the loop calls, or has an atomic or a fence; inline the call or mark its block cold";
    IrregularLoop => "irregular-loop", "the loop has a jump table, a second way in, or over 32 blocks";
    LargeLoop => "large-loop", "the loop is too large to copy, or its function has used its budget for growth";
    ShortLoop => "short-loop", "the loop is known to turn few times, or looks like a remainder; a profile would tell";
    Polls => "polls", "every turn loads from a fixed address, as an epoch check does; load a bound or a factor before the loop";
    Strided => "strided", "the loop does not do the same to each element of contiguous arrays, going upwards";
    Recurrence => "recurrence", "a value that the loop carries is no sum, product, minimum, maximum or bitwise join, or is used on the way";
    NoVectorForm => "no-vector-form", "an operation of the loop has no vector form here, or is a vector operation already";
    ConditionalAccess => "conditional-access", "the loop loads or stores under a condition; do it in every turn, and select the value";
    Checked => "checked", "the loop has a division or a check that its data decides";
    StoreMayTrap => "store-may-trap", "a store could land before an earlier element traps; mark the loop's accesses `notrap`";
    Overlaps => "overlaps", "a turn stores what a later one uses, or the loop has too many arrays to test for overlap";
    OrderIsBest => "order-is-best", "the block spills, but no order that was tried does better";
    Debugged => "debugged", "the function has value labels or debug tags, which only Cranelift's own back half keeps";
    StaleProfile => "stale-profile", "the module has a profile, but this function has changed since it was recorded";
    TooLarge => "too-large", "the function has over 2^20 instructions or 2^14 kinds of memory access, and was compiled without the passes";
    BrokenPass => "broken-pass", "a pass failed, so the function was compiled without the passes; please report this bug";
    Withheld => "withheld", "`stop-after` or `chaos` ruled it out";
});
