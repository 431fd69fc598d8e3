//! Every rewrite, and every reason to refuse one. The file tests check that each name here has an example.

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

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|rule| rule.name() == name)
            }

            pub fn text(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

rules!(Rewrite {
    SplitChain => "split-chain", "split a chain into parallel accumulators";
    ReorderChain => "reorder-chain", "took a chain's terms in a better order";
    ReorderBlock => "reorder-block", "reordered a block to keep fewer values live";
    HoistToOperands => "hoist-to-operands", "moved an instruction up to the block in which its operands can die";
    OverwriteDying => "overwrite-dying", "exchanged two operands, so that the one that is overwritten needs no copy";
    ReuseWide => "reuse-wide", "took the low half of a 64-bit result in place of computing it again";
    UseNextCount => "use-next-count", "read a loop counter's next value, so that the counter need not outlive it";
    FoldLoad => "fold-load", "let a load fold into the instruction that uses it";
    FoldShuffles => "fold-shuffles", "got a vector's bytes from further back, or with cheaper instructions";
    RemoveShuffle => "remove-shuffle", "the bytes that are read were already in place";
    ExtractFromSource => "extract-from-source", "took a lane from where it was shuffled or inserted from";
    ShuffleThroughOperation => "shuffle-through-operation", "moved a shuffle to an operation's operands, where it folds";
    HighProducts => "high-products", "took the high halves of products without widening and gathering them";
    SinkShuffle => "sink-shuffle", "shuffled an operation's result in place of both its operands";
    ShareMask => "share-mask", "made a mask once, outside any loop";
    FoldPair => "fold-pair", "gave a commutative operation the pair that its operands were exchanged from";
    PairOfParams => "pair-of-params", "two block parameters hold the same pair on every edge";
    PairInChain => "pair-in-chain", "two terms of a chain are a pair in some order";
    MergeLoads => "merge-loads", "loaded a value whole in place of piece by piece";
    MergeLaneLoads => "merge-lane-loads", "loaded a vector whole in place of lane by lane";
    ByteSwap => "byte-swap", "shifts, masks and rotates that reverse a value's bytes are one instruction";
    MergeConstants => "merge-constants", "stored neighbouring constants together";
    MergePieces => "merge-pieces", "stored a value whole in place of piece by piece";
    MergeCopy => "merge-copy", "copied neighbouring bytes with one load and one store";
    PairLoads => "pair-loads", "made two loads one `ldp`";
    PairStores => "pair-stores", "made two stores one `stp`";
    ShareAnchor => "share-anchor", "gave accesses with large offsets one address to share";
    Absolute => "absolute", "a value joined twice with its sign is its absolute value";
    FromSigned => "from-signed", "converted from unsigned as from signed, since the top bit is zero";
    FloatExtreme => "float-extreme", "turned a comparison round, so that it and its `select` are one instruction";
    Contract => "contract", "fused a float multiplication and an addition";
    PromoteSlot => "promote-slot", "kept a stack slot's contents in registers";
    CarryExtended => "carry-extended", "carried an index round a loop already extended";
    DelayStep => "delay-step", "stepped a counter after the last use of its old value";
    SplitAccumulator => "split-accumulator", "a loop takes turns among several accumulators, which are joined after it";
    SinkReduction => "sink-reduction", "a loop accumulates a vector, whose lanes are joined after it";
    WideProduct => "wide-product", "a sum of 32-bit partial products is a half of one 128-bit product";
    JoinHalves => "join-halves", "one multiplication gives both halves of a product";
    ForwardStore => "forward-store", "took a half of a product from its register, in place of loading it back";
    DropStore => "drop-store", "a later store overwrites this one before anything can tell";
    WideSum => "wide-sum", "an addition or subtraction, and the comparison that finds its carry, are one on 128 bits";
    CarryLimb => "carry-limb", "two additions or subtractions and their carries are one that takes a carry";
    WideShift => "wide-shift", "shifted 128 bits by a constant with a double-word shift";
    RegroupSum => "regroup-sum", "summed a vector's lanes in the groups that the target has instructions for";
    JoinSteps => "join-steps", "under a full sum, took neighbouring steps of four bytes as one vector";
    LoadVector => "load-vector", "loaded a vector's first lane straight into a vector register";
    Accumulate => "accumulate", "one instruction computes a term and adds it";
    AbsoluteDifference => "absolute-difference", "one instruction takes an absolute difference";
    Widen => "widen", "one instruction widens its operands and adds or subtracts them";
    SumLanes => "sum-lanes", "one instruction sums a vector's lanes, or groups of them";
    Rotate => "rotate", "two shifts that are joined need one instruction, or two";
    TernaryLogic => "ternary-logic", "one instruction does several bitwise operations";
});

rules!(Refusal {
    NoGain => "no-gain", "it would be no faster";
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
    OrderIsBest => "order-is-best", "the block spills, but no order that was tried does better";
    TooLarge => "too-large", "the function has over 2^20 instructions, and was compiled without the passes";
    BrokenPass => "broken-pass", "a pass failed, so the function was compiled without the passes; please report this bug";
    Withheld => "withheld", "`stop-after` or `chaos` ruled it out";
});
