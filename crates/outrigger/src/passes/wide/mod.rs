//! Arithmetic on 128 bits and more, as compilers spell it for a machine with no wide multiplication and no carry flag.
//!
//! Each step makes the next one's input: `products` finds the halves of products, `join` makes them one
//! multiplication, `forward` brings them past the memory that a routine returned them in, and `carries` sums them.

mod carries;
mod evaluate;
mod factors;
mod flags;
mod forward;
mod join;
mod overwritten;
mod polynomial;
mod products;
mod shifts;

use cranelift_codegen::ir::{DataFlowGraph, Opcode, Value};
use outrigger_ir::refusals;

use crate::analysis::index::{Kinds, WIDE_PRODUCTS};
use crate::analysis::pattern;
use crate::analysis::sequence::Sequence;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    WIDE_PRODUCT: Values = "wide-product", "a sum of 32-bit partial products is a half of one 128-bit product";
    JOIN_HALVES: Values = "join-halves", "one multiplication gives both halves of a product";
    FORWARD_STORE: Values = "forward-store", "took a half of a product from its register, in place of loading it back";
    DROP_STORE: Values = "drop-store", "a later store overwrites this one before anything can tell";
    WIDE_SUM: Values = "wide-sum", "an addition or subtraction, and the comparison that finds its carry, are one on 128 bits";
    CARRY_LIMB: Values = "carry-limb", "two additions or subtractions and their carries are one that takes a carry";
    WIDE_SHIFT: Values = "wide-shift", "shifted 128 bits by a constant with a double-word shift";
}

refusals! {
    MAY_WRAP = "may-wrap", "the two addresses are the same only if a 32-bit sum does not wrap; see `memory32`";
}

pub(crate) const SHIFTS: Pass = Pass {
    name: "wide-shifts",
    word: "wide",
    scope: Scope::HotBlocks,
    needs: Kinds::double_words(&[Opcode::Ishl, Opcode::Ushr, Opcode::Sshr]),
    run: shifts::run,
    rewrites: REWRITES,
};

pub(crate) const PRODUCTS: Pass = Pass {
    name: "wide-products",
    word: "wide",
    scope: Scope::HotBlocks,
    needs: Kinds::words(&[Opcode::Imul, Opcode::Umulhi]),
    run: products::run,
    rewrites: REWRITES,
};

pub(crate) const HALVES: Pass = Pass {
    name: "product-halves",
    word: "wide",
    scope: Scope::HotBlocks,
    needs: WIDE_PRODUCTS,
    run: use_halves,
    rewrites: REWRITES,
};

pub(crate) const CARRIES: Pass = Pass {
    name: "carries",
    word: "wide",
    scope: Scope::HotBlocks,
    needs: Kinds::words(&[Opcode::Icmp]),
    run: carries::run,
    rewrites: REWRITES,
};

fn use_halves(cx: &mut Editor) {
    let mut sequence = Sequence::default();
    for block in cx.func().layout.blocks().filter(|&block| cx.offers(block, &WIDE_PRODUCTS)).collect::<Vec<_>>() {
        join::run(cx, block);
        forward::run(cx, block);
        sequence.build(cx.func(), block);
        overwritten::run(cx, &mut sequence);
    }
}

/// A 64-bit value, where equal constants are equal however often they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Word {
    Value(Value),
    Constant(u64),
}

impl Word {
    fn of(dfg: &DataFlowGraph, value: Value) -> Self {
        pattern::unsigned(dfg, value).map_or(Self::Value(dfg.resolve_aliases(value)), Self::Constant)
    }
}
