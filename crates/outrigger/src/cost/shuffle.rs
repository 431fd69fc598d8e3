//! What each backend emits for an instruction that moves bytes. A test checks the masks against the emitted code.

use cranelift_codegen::ir::{DataFlowGraph, Inst, Opcode, Type};

use crate::analysis::bytes::{self, shuffle_mask, vector_constant};
use crate::analysis::pattern;
use crate::target::Target;

/// In eighths of an instruction, so that a memory operand or a register can cost less than a whole one.
pub(crate) type Cost = i32;

pub(crate) const INSTRUCTION: Cost = 8;
const MEMORY_OPERAND: Cost = 2;
const HELD_REGISTER: Cost = 1;
/// A move between the register classes is slower than a shuffle.
const TRANSFER: Cost = INSTRUCTION + 4;
const LIBRARY_CALL: Cost = 25 * INSTRUCTION;

/// A `shuffle`'s indices: 0 to 15 read its first operand, 16 to 31 its second.
pub(crate) type Mask = [u8; 16];

/// The mask whose `size`-byte lanes are those that `lane` picks.
pub(crate) fn lanes(size: usize, lane: impl Fn(usize) -> usize) -> Mask {
    std::array::from_fn(|byte| (lane(byte / size) * size + byte % size) as u8)
}

/// The masks that are one instruction and that can be listed. x64's others have too many immediates for that.
pub(crate) fn listed_masks(target: &Target) -> Vec<Mask> {
    let mut masks = Vec::new();
    for size in [8, 4, 2, 1] {
        let count = 16 / size;
        for half in 0..2 {
            masks.push(lanes(size, |lane| half * count / 2 + lane / 2 + lane % 2 * count)); // zip, punpck
            if !target.is_x64() && size < 8 {
                masks.push(lanes(size, |lane| 2 * lane + half)); // uzp
                masks.push(lanes(size, |lane| lane / 2 * 2 + half + lane % 2 * count)); // trn
            }
        }
        if !target.is_x64() {
            masks.extend((0..count).map(|only| lanes(size, |_| only))); // dup
            let groups = [2, 4, 8].into_iter().filter(|&group| group > size);
            masks.extend(groups.map(|group| lanes(size, |lane| lane ^ (group / size - 1)))); // rev
        }
    }
    if !target.is_x64() || target.ssse3 {
        masks.extend((0..16 + usize::from(target.is_x64())).map(|shift| lanes(1, |byte| byte + shift))); // ext, palignr
    }
    masks
}

/// The lanes that a mask picks, if it moves whole lanes of `16 / N` bytes.
fn picks<const N: usize>(mask: &Mask) -> Option<[usize; N]> {
    let size = 16 / N;
    let picks: [usize; N] = std::array::from_fn(|lane| usize::from(mask[lane * size]) / size);
    (lanes(size, |lane| picks[lane]) == *mask).then_some(picks)
}

pub(crate) struct ShuffleCosts<'a> {
    pub target: &'a Target,
    pub listed: Vec<Mask>,
    /// Whether a constant would be made once, outside the loop that uses it.
    pub hoists_constants: bool,
}

impl<'a> ShuffleCosts<'a> {
    pub(crate) fn new(target: &'a Target) -> Self {
        Self { target, listed: listed_masks(target), hoists_constants: false }
    }

    pub(crate) fn is_one_instruction(&self, mask: &Mask) -> bool {
        let pshufd_or_shufps = |[a, b, c, d]: [usize; 4]| a / 4 == b / 4 && c / 4 == d / 4;
        let pblendw = |words: [usize; 8]| self.target.sse41 && (0..8).all(|word| words[word] % 8 == word);
        let pshuflw_or_hw = |words: [usize; 8]| {
            let base = words[0] / 8 * 8;
            let is_fixed = |half: usize| (half..half + 4).all(|word| words[word] == base + word);
            (0..8).all(|word| words[word] / 4 == (base + word) / 4) && (is_fixed(0) || is_fixed(4))
        };
        self.listed.contains(mask)
            || (self.target.is_x64()
                && (picks(mask).is_some_and(pshufd_or_shufps)
                    || picks(mask).is_some_and(|words| pblendw(words) || pshuflw_or_hw(words))))
    }

    pub(crate) fn shuffle(&self, mask: &Mask, same_operands: bool) -> Cost {
        match self.target {
            _ if self.is_one_instruction(mask) => INSTRUCTION,
            // A load of the mask, two moves to the pair of registers that `tbl` is pinned to, and the `tbl`.
            target if !target.is_x64() => 4 * INSTRUCTION,
            target if !target.ssse3 => 2 * LIBRARY_CALL,
            _ if *mask == [0; 16] => 2 * INSTRUCTION,
            _ if same_operands => INSTRUCTION + MEMORY_OPERAND,
            target if target.vbmi => 2 * INSTRUCTION + TRANSFER - INSTRUCTION,
            _ => 3 * INSTRUCTION + 2 * MEMORY_OPERAND,
        }
    }

    /// Putting a vector constant in a register. x64 too needs an instruction for that.
    pub(crate) fn constant(&self) -> Cost {
        if self.hoists_constants { HELD_REGISTER } else { INSTRUCTION }
    }

    /// `swizzle` on aarch64 or `x86_pshufb`, with its constant.
    pub(crate) fn table(&self) -> Cost {
        if self.target.is_x64() && !self.target.ssse3 { LIBRARY_CALL } else { INSTRUCTION + self.constant() }
    }

    /// An operation with a result of type `ty`, not counting any constant operand.
    pub(crate) fn operation(&self, opcode: Opcode, ty: Type) -> Cost {
        use Opcode::*;
        let x64 = self.target.is_x64();
        let crosses = ty.lane_type().is_int();
        match opcode {
            Bitcast | Ireduce | Iconst | Vconst | Iconcat | Isplit => 0,
            Extractlane | Insertlane | ScalarToVector if crosses && x64 && !self.target.sse41 => TRANSFER + INSTRUCTION,
            Splat if crosses && x64 => TRANSFER + INSTRUCTION,
            // `pinsr` is two micro-operations, both on the shuffle port.
            Insertlane if crosses && x64 => 2 * INSTRUCTION,
            Extractlane | Insertlane | ScalarToVector | Splat if crosses => TRANSFER,
            ScalarToVector | UwidenHigh if x64 => 2 * INSTRUCTION,
            UwidenLow if x64 && !self.target.sse41 => 2 * INSTRUCTION,
            Bitselect if x64 => 3 * INSTRUCTION,
            // `bsl` overwrites its mask, which must first be copied if it is to be used again.
            Bitselect if self.hoists_constants => 2 * INSTRUCTION,
            Swizzle if x64 => self.table() - self.constant() + INSTRUCTION + MEMORY_OPERAND,
            _ => INSTRUCTION,
        }
    }

    /// An instruction as it stands, with any constant operand.
    pub(crate) fn instruction(&self, dfg: &DataFlowGraph, inst: Inst) -> Cost {
        let args = dfg.inst_args(inst);
        let (opcode, ty) = (dfg.insts[inst].opcode(), dfg.value_type(dfg.first_result(inst)));
        let is_constant = |&&arg: &&_| bytes::is_vector(dfg.value_type(arg)) && vector_constant(dfg, arg).is_some();
        let constants = args.iter().filter(is_constant).count().min(1) as Cost * self.constant();
        let is_first_float = ty.is_float()
            && matches!(dfg.insts[inst], cranelift_codegen::ir::InstructionData::BinaryImm8 { imm: 0, .. });
        let reads_memory = || args.last().is_some_and(|&arg| pattern::opcode(dfg, arg) == Some(Opcode::Load));
        match shuffle_mask(dfg, inst) {
            Some(mask) => self.shuffle(&mask, dfg.resolve_aliases(args[0]) == dfg.resolve_aliases(args[1])) + constants,
            None if opcode == Opcode::Bitcast || is_first_float => 0,
            // These fold their load, and would not do so elsewhere.
            None if matches!(opcode, Opcode::Splat | Opcode::ScalarToVector) && reads_memory() => 0,
            None => self.operation(opcode, ty) + constants,
        }
    }
}
