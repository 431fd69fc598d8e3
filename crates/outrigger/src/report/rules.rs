//! Every rewrite, and every reason to refuse one. The file tests check that each name here has an example.

macro_rules! rules {
    ($kind:ident { $($variant:ident => $name:literal, $text:literal;)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $kind {
            $(#[doc = $text] $variant,)*
        }

        impl $kind {
            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) fn text(self) -> &'static str {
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
    OrderIsBest => "order-is-best", "the block spills, but no order that was tried does better";
});
