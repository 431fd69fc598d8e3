//! What each backend emits for an instruction that moves bytes. A test checks the masks against the emitted code.

use cranelift_codegen::ir::{DataFlowGraph, Inst, InstructionData, Opcode, Type, Value};
use outrigger_ir::pattern::{self, shuffle_mask, vector_constant};

use super::memory::stored_constant;
use crate::model::target::Target;

/// In eighths of an instruction, so that a memory operand or a register can cost less than a whole one.
pub(crate) type Cost = i32;

pub(crate) const INSTRUCTION: Cost = 8;
const MEMORY_OPERAND: Cost = 2;
/// On x64, where it takes no vector unit.
const CONSTANT_LOAD: Cost = 5;
const HELD_REGISTER: Cost = 1;
/// A move between the register classes is slower than a shuffle.
const TRANSFER: Cost = INSTRUCTION + 4;
const LIBRARY_CALL: Cost = 25 * INSTRUCTION;

/// A `shuffle`'s indices: 0 to 15 read its first operand, 16 to 31 its second.
pub(crate) type Mask = [u8; 16];

/// The mask whose `size`-byte lanes are those that `lane` picks.
pub(crate) fn lanes(size: usize, lane: impl Fn(usize) -> usize) -> Mask {
    std::array::from_fn(|byte| (lane(byte >> size.trailing_zeros()) * size + (byte & (size - 1))) as u8)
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
    /// Whether a constant would be made once for many uses: outside their loop, or before the first of several.
    pub shares_constants: bool,
}

impl<'a> ShuffleCosts<'a> {
    pub(crate) fn new(target: &'a Target) -> Self {
        Self { target, listed: listed_masks(target), shares_constants: false }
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
            // The mask, two moves to the pair of registers that `tbl` is pinned to, and the `tbl`.
            target if !target.is_x64() => self.making(mask) + 3 * INSTRUCTION,
            target if !target.ssse3 => 2 * LIBRARY_CALL,
            _ if *mask == [0; 16] => 2 * INSTRUCTION,
            _ if same_operands => INSTRUCTION + MEMORY_OPERAND,
            target if target.vbmi => INSTRUCTION + TRANSFER,
            _ => 3 * INSTRUCTION + 2 * MEMORY_OPERAND,
        }
    }

    /// Putting a vector constant in a register. x64 too needs an instruction for that.
    pub(crate) fn constant(&self, bytes: &[u8; 16]) -> Cost {
        match self.shares_constants {
            true => HELD_REGISTER,
            false if self.target.is_x64() => CONSTANT_LOAD,
            false => self.making(bytes),
        }
    }

    /// aarch64 loads most constants, but builds a short or repeating one in a general register.
    fn making(&self, bytes: &[u8; 16]) -> Cost {
        let bits = u128::from_le_bytes(*bytes);
        let size = [1, 2, 4, 8].into_iter().find(|&size| bytes[size..] == bytes[..16 - size]);
        let is_immediate = |size: usize| {
            let unusual = |background| bytes[..size].iter().filter(|&&byte| byte != background).count();
            (size < 8 && unusual(0).min(unusual(0xff)) <= 1) || unusual(0) + unusual(0xff) == size
        };
        let steps = match size {
            _ if bits == 0 => 0.0,
            _ if bits >> 32 == 0 || (bits >> 64 == 0 && bits as u32 == 0) => {
                stored_constant(self.target, bits as u64, 8)
            }
            Some(size) if !is_immediate(size) => stored_constant(self.target, bits as u64, size as u32),
            _ => 0.0,
        };
        (steps as Cost + 1) * INSTRUCTION
    }

    /// `swizzle` on aarch64 or `x86_pshufb`, with its constant. It loses a tie with two cheap shuffles.
    pub(crate) fn table(&self, mask: &Mask) -> Cost {
        if self.target.is_x64() && !self.target.ssse3 { LIBRARY_CALL } else { INSTRUCTION + self.constant(mask) + 1 }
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
            // Any vector unit can do it.
            Bor if x64 => INSTRUCTION - 2,
            // These overwrite an operand, which often has to be copied first.
            Bitselect | Insertlane if !x64 => 2 * INSTRUCTION + HELD_REGISTER,
            Swizzle if x64 && !self.target.ssse3 => LIBRARY_CALL,
            Swizzle if x64 => 2 * INSTRUCTION + MEMORY_OPERAND,
            Swizzle | X86Pshufb => INSTRUCTION + 1,
            _ => INSTRUCTION,
        }
    }

    /// How long an operation holds the one port that many x64 cores have for shuffles, in half cycles.
    /// `mask` is a `shuffle`'s, with whether its operands are the same.
    pub(crate) fn port_time(&self, opcode: Opcode, mask: Option<(&Mask, bool)>) -> i32 {
        use Opcode::*;
        match (opcode, mask) {
            _ if !self.target.is_x64() => 0,
            (_, Some((mask, same_operands))) if !same_operands && !self.is_one_instruction(mask) => 4,
            (Insertlane | Splat, _) => 4,
            (Shuffle | Swizzle | X86Pshufb | Extractlane | ScalarToVector | UwidenLow | UwidenHigh, _) => 2,
            _ => 0,
        }
    }

    /// An instruction as it stands, with any constant operand. A temporary is made for it alone.
    pub(crate) fn instruction(&self, dfg: &DataFlowGraph, inst: Inst, is_temporary: impl Fn(Value) -> bool) -> Cost {
        let args = dfg.inst_args(inst);
        let (opcode, ty) = (dfg.insts[inst].opcode(), dfg.value_type(dfg.first_result(inst)));
        let constants = args.iter().find_map(|&arg| vector_constant(dfg, arg)).map_or(0, |bytes| self.constant(&bytes));
        let is_first_float = ty.is_float() && matches!(dfg.insts[inst], InstructionData::BinaryImm8 { imm: 0, .. });
        let reads_memory = || args.last().is_some_and(|&arg| pattern::opcode(dfg, arg) == Some(Opcode::Load));
        match shuffle_mask(dfg, inst) {
            // A temporary can be made in the register that `tbl` wants it in. A repeated mask's load weighs more.
            Some(mask) if !self.target.is_x64() && !self.shares_constants && !self.is_one_instruction(&mask) => {
                let temporaries = args.iter().filter(|&&arg| is_temporary(dfg.resolve_aliases(arg))).count() as Cost;
                self.shuffle(&mask, false) - temporaries * INSTRUCTION + constants
            }
            Some(mask) => self.shuffle(&mask, dfg.resolve_aliases(args[0]) == dfg.resolve_aliases(args[1])) + constants,
            None if opcode == Opcode::Bitcast || is_first_float => 0,
            // These fold their load, and would not do so elsewhere.
            None if matches!(opcode, Opcode::Splat | Opcode::ScalarToVector) && reads_memory() => 0,
            None => self.operation(opcode, ty) + constants,
        }
    }
}

#[cfg(test)]
mod tests {
    use outrigger_exec::Machine;
    use outrigger_testkit::generate::special_masks;
    use outrigger_testkit::machine_code::{AVX2, Listing, isa_with};

    use super::*;

    #[test]
    fn the_table_gives_the_instructions_that_each_backend_emits() {
        let [x64, aarch64] = Machine::both();
        let mut random = fastrand::Rng::with_seed(1);
        let mut masks = special_masks();
        for size in [8, 4, 4, 4, 2, 2, 1].repeat(40) {
            // Near misses of the special masks, and masks of whole lanes.
            let (mut near, picks) = (masks[random.usize(..60)], [(); 16].map(|()| random.usize(..32 / size)));
            near[random.usize(..16)] ^= 16;
            masks.extend([near, lanes(size, |lane| picks[lane]), lanes(size, |lane| picks[lane] % (16 / size))]);
        }
        for (machine, features) in [(&x64, AVX2), (&x64, &["icelake-client", "has_avx"]), (&aarch64, &[])] {
            let isa = isa_with(machine, &[], features);
            let target = Target::new(&*isa, None, true).unwrap().unwrap();
            let costs = ShuffleCosts::new(&target);
            for mask in masks.iter().chain(&costs.listed) {
                for second in ["v0", "v1"] {
                    let indices = mask.map(|index| index.to_string()).join(" ");
                    let text = format!(
                        "function %f(i8x16, i8x16) -> i8x16 {{\nblock0(v0: i8x16, v1: i8x16):\n\
                         v2 = shuffle v0, {second}, [{indices}]\nreturn v2\n}}"
                    );
                    let func = cranelift_reader::parse_functions(&text).unwrap().remove(0);
                    let emitted = Listing::of(&func, &isa, "off").unwrap();
                    let expected = costs.shuffle(mask, second == "v0") / INSTRUCTION;
                    // `vpermi2b` overwrites its mask, which then has to move to the result's register.
                    let moves = if target.vbmi { emitted.count("movdqa") } else { 0 };
                    assert_eq!(emitted.0.len() - moves, expected as usize, "{features:?} {text}\n{emitted}");
                }
            }
        }
    }
}
