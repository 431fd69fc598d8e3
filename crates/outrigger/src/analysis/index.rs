//! What kinds of instruction each block has, and how often each value is used: one walk that serves every pass.

use std::rc::Rc;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, DataFlowGraph, Inst, Opcode};

use super::uses::Uses;

/// A set of opcodes for each size of controlling value: up to 32 bits, 64 bits, 128 bits, and vectors.
#[derive(Clone, Copy, Default)]
pub(crate) struct Kinds([[u64; 4]; 4]);

/// Multiplications that give the high half of a 64 by 64-bit product.
pub(crate) const WIDE_PRODUCTS: Kinds =
    Kinds::words(&[Opcode::Umulhi, Opcode::Smulhi]).or(Kinds::double_words(&[Opcode::Imul]));

const NARROW: usize = 0;
const WORD: usize = 1;
const DOUBLE_WORD: usize = 2;
const VECTOR: usize = 3;

impl Kinds {
    pub(crate) const ALL: Self = Self([[!0; 4]; 4]);
    pub(crate) const VECTORS: Self = Self([[0; 4], [0; 4], [0; 4], [!0; 4]]);

    const fn sized(size: usize, opcodes: &[Opcode]) -> Self {
        let (mut sets, mut index) = ([[0; 4]; 4], 0);
        while index < opcodes.len() {
            sets[size][opcodes[index] as usize / 64] |= 1 << (opcodes[index] as usize % 64);
            index += 1;
        }
        Self(sets)
    }

    pub(crate) const fn narrow(opcodes: &[Opcode]) -> Self {
        Self::sized(NARROW, opcodes)
    }

    pub(crate) const fn words(opcodes: &[Opcode]) -> Self {
        Self::sized(WORD, opcodes)
    }

    pub(crate) const fn double_words(opcodes: &[Opcode]) -> Self {
        Self::sized(DOUBLE_WORD, opcodes)
    }

    pub(crate) const fn vectors(opcodes: &[Opcode]) -> Self {
        Self::sized(VECTOR, opcodes)
    }

    /// Of any size.
    pub(crate) const fn any(opcodes: &[Opcode]) -> Self {
        Self([Self::narrow(opcodes).0[NARROW]; 4])
    }

    pub(crate) const fn or(mut self, other: Self) -> Self {
        let mut index = 0;
        while index < 16 {
            self.0[index / 4][index % 4] |= other.0[index / 4][index % 4];
            index += 1;
        }
        self
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.0.as_flattened().iter().zip(other.0.as_flattened()).fold(0, |shared, (a, b)| shared | a & b) != 0
    }

    /// A comparison and an extraction have the size of their operand, and anything else that of its first result.
    #[inline]
    fn position(dfg: &DataFlowGraph, inst: Inst) -> (usize, usize) {
        let opcode = dfg.insts[inst].opcode();
        let sized = if matches!(opcode, Opcode::Icmp | Opcode::Extractlane) {
            dfg.inst_args(inst)
        } else {
            dfg.inst_results(inst)
        };
        let size = sized.first().map_or(NARROW, |&value| match dfg.value_type(value) {
            ty if ty.is_vector() => VECTOR,
            ty => ty.lane_bits() as usize / 64,
        });
        (size, opcode as usize)
    }

    #[inline]
    pub(crate) fn add(&mut self, dfg: &DataFlowGraph, inst: Inst) {
        let (size, opcode) = Self::position(dfg, inst);
        self.0[size][opcode / 64] |= 1 << (opcode % 64);
    }

    pub(crate) fn has(&self, dfg: &DataFlowGraph, inst: Inst) -> bool {
        let (size, opcode) = Self::position(dfg, inst);
        self.0[size][opcode / 64] >> (opcode % 64) & 1 == 1
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Contents {
    pub kinds: Kinds,
    pub length: u32,
    pub stores: u32,
}

/// `edit::tidy` fills it in, as it removes dead code.
#[derive(Default)]
pub(crate) struct Index {
    pub uses: Rc<Uses>,
    pub blocks: SecondaryMap<Block, Contents>,
    pub kinds: Kinds,
}
