//! Where each byte of a value comes from, for every instruction that only moves bytes. Bytes are numbered from the
//! least significant, which is also their order in memory.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, InstructionData, Opcode, Type, Value};

use super::effects::narrow_width;
use super::pattern;
pub(crate) use super::pattern::{cast_operand, is_vector, shuffle_mask, uncast, vector_constant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Byte {
    /// Nothing reads it, so it may be anything. This stands in for LLVM's undefined lanes.
    Any,
    Const(u8),
    Of(Value, u8),
}

impl Byte {
    pub(crate) const ZERO: Self = Self::Const(0);

    pub(crate) fn source(self) -> Option<Value> {
        if let Self::Of(source, _) = self { Some(source) } else { None }
    }
}

/// Bytes past a scalar's size are `Any`.
pub(crate) type Bytes = [Byte; 16];

/// One bit for each byte.
pub(crate) type ByteSet = u16;

pub(crate) fn all_of(ty: Type) -> ByteSet {
    ((1u32 << ty.bytes().min(16)) - 1) as ByteSet
}

/// The bytes in `wanted` of `value` itself.
pub(crate) fn whole(value: Value, wanted: ByteSet) -> Bytes {
    std::array::from_fn(|index| if wanted >> index & 1 == 1 { Byte::Of(value, index as u8) } else { Byte::Any })
}

/// The distinct values that `bytes` are taken from, in order of first appearance.
pub(crate) fn sources(bytes: &Bytes) -> smallvec::SmallVec<[Value; 4]> {
    let (mut sources, mut last) = (smallvec::SmallVec::new(), None);
    for source in bytes.iter().filter_map(|byte| byte.source()) {
        // Neighbouring bytes mostly share their source.
        if last.replace(source) != Some(source) && !sources.contains(&source) {
            sources.push(source);
        }
    }
    sources
}

/// What tracing needs to know beyond one instruction. The default knows nothing, which is always safe.
#[derive(Default)]
pub(crate) struct ByteFacts(SecondaryMap<Value, Fact>);

#[derive(Clone, Copy, Default)]
struct Fact {
    zeros: ByteSet,
    /// The longest run of traceable instructions, casts apart, that ends in this value.
    depth: u32,
}

impl ByteFacts {
    /// Of the values of `blocks`, which come after their dominators.
    pub(crate) fn compute(func: &Function, blocks: impl Iterator<Item = Block>) -> Self {
        let mut facts = Self(SecondaryMap::with_capacity(func.dfg.num_values()));
        for inst in blocks.flat_map(|block| func.layout.block_insts(block)) {
            for &result in func.dfg.inst_results(inst).iter() {
                facts.learn(&func.dfg, result);
            }
        }
        facts
    }

    /// Its operands must have been learnt already.
    pub(crate) fn learn(&mut self, dfg: &DataFlowGraph, value: Value) {
        if let Some(bits) = pattern::unsigned(dfg, value) {
            let zeros = (0..8).filter(|byte| bits.to_le_bytes()[*byte] == 0).map(|byte| 1 << byte).sum::<ByteSet>();
            self.0[value].zeros = zeros & all_of(dfg.value_type(value));
            return;
        }
        let Some(origins) = self.origins(dfg, value) else { return };
        let (mut fact, step) = (Fact::default(), u32::from(cast_operand(dfg, value).is_none()));
        for (index, origin) in origins.into_iter().enumerate().take(dfg.value_type(value).bytes() as usize) {
            fact.zeros |= ByteSet::from(self.is_zero(origin)) << index;
            let depth = origin.source().filter(|&from| from != value).map_or(0, |from| self.depth(from) + step);
            fact.depth = fact.depth.max(depth);
        }
        self.0[value] = fact;
    }

    pub(crate) fn depth(&self, value: Value) -> u32 {
        self.0[value].depth
    }

    fn zeros(&self, dfg: &DataFlowGraph, value: Value) -> ByteSet {
        self.0[dfg.resolve_aliases(value)].zeros
    }

    fn is_zero(&self, byte: Byte) -> bool {
        match byte {
            Byte::Of(value, index) => self.0[value].zeros >> index & 1 == 1,
            other => other == Byte::ZERO,
        }
    }

    /// `value`'s bytes in terms of its instruction's operands. A byte that is computed rather than moved, such as a
    /// sign's extension, is given as `value`'s own.
    pub(crate) fn origins(&self, dfg: &DataFlowGraph, value: Value) -> Option<Bytes> {
        use Opcode::*;
        let inst = pattern::def(dfg, value)?;
        let (opcode, ty) = (dfg.insts[inst].opcode(), dfg.value_type(value));
        let is_traceable = |ty: Type| is_vector(ty) || ty.is_int() || ty.is_float();
        // These are most of a function, so they are turned away first. A sum carries if its operands share any byte.
        let is_opaque = matches!(opcode, Load | Icmp | Isub | Imul | Select | Call)
            || matches!(dfg.insts[inst], InstructionData::Binary { opcode: Iadd, args: [a, b] }
                if self.zeros(dfg, a) | self.zeros(dfg, b) != all_of(ty));
        if is_opaque
            || !is_traceable(ty)
            || !dfg.inst_args(inst).iter().take(3).all(|&arg| is_traceable(dfg.value_type(arg)))
        {
            return None;
        }
        let (size, lane) = (ty.bytes() as usize, ty.lane_type().bytes() as usize);
        let arg = |index: usize| dfg.resolve_aliases(dfg.inst_args(inst)[index]);
        let of = |operand: Value, index: usize| Byte::Of(operand, index as u8);
        let own = |index: usize| of(value, index);
        let each = |origin: &dyn Fn(usize) -> Byte| {
            Some(std::array::from_fn(|index| if index < size { origin(index) } else { Byte::Any }))
        };
        let lane_number = match dfg.insts[inst] {
            InstructionData::BinaryImm8 { imm, .. } | InstructionData::TernaryImm8 { imm, .. } => usize::from(imm),
            _ => 0,
        };
        match opcode {
            Iconst => {
                pattern::unsigned(dfg, value).and_then(|bits| each(&|index| Byte::Const(bits.to_le_bytes()[index])))
            }
            F32const | F64const => {
                let bits = match dfg.insts[inst] {
                    InstructionData::UnaryIeee32 { imm, .. } => u64::from(imm.bits()),
                    InstructionData::UnaryIeee64 { imm, .. } => imm.bits(),
                    _ => return None,
                };
                each(&|index| Byte::Const(bits.to_le_bytes()[index]))
            }
            Vconst => vector_constant(dfg, value).and_then(|bytes| each(&|index| Byte::Const(bytes[index]))),
            Bitcast => {
                let is_scalar = !ty.is_vector() && !dfg.value_type(arg(0)).is_vector();
                (is_scalar || cast_operand(dfg, value).is_some()).then(|| whole(arg(0), all_of(ty)))
            }
            Shuffle => {
                let mask = shuffle_mask(dfg, inst).filter(|mask| mask.iter().all(|&index| index < 32))?;
                each(&|index| of(arg(usize::from(mask[index] / 16)), usize::from(mask[index] % 16)))
            }
            Swizzle | X86Pshufb => {
                // `swizzle` gives zero from index 16 up, `pshufb` only from 128.
                let (mask, limit) = (vector_constant(dfg, arg(1))?, if opcode == Swizzle { 16 } else { 128 });
                each(&|index| if mask[index] < limit { of(arg(0), usize::from(mask[index] % 16)) } else { Byte::ZERO })
            }
            Splat => each(&|index| of(arg(0), index % lane)),
            Insertlane => {
                each(&|index| if index / lane == lane_number { of(arg(1), index % lane) } else { of(arg(0), index) })
            }
            Extractlane => each(&|index| of(arg(0), lane_number * size + index)),
            // With narrower lanes, x64 leaves whatever the scalar's register held above it.
            ScalarToVector if lane >= 4 => each(&|index| if index < lane { of(arg(0), index) } else { Byte::ZERO }),
            UwidenLow | UwidenHigh | SwidenLow | SwidenHigh => {
                let (half, start) = (lane / 2, if matches!(opcode, UwidenHigh | SwidenHigh) { 8 } else { 0 });
                let extension = |index| if matches!(opcode, UwidenLow | UwidenHigh) { Byte::ZERO } else { own(index) };
                each(&|index| {
                    if index % lane < half {
                        of(arg(0), start + index / lane * half + index % lane)
                    } else {
                        extension(index)
                    }
                })
            }
            Ireduce | Uextend | Sextend => {
                let kept = dfg.value_type(arg(0)).bytes() as usize;
                each(&|index| {
                    if index < kept {
                        of(arg(0), index)
                    } else if opcode == Uextend {
                        Byte::ZERO
                    } else {
                        own(index)
                    }
                })
            }
            Uload8 | Uload16 | Uload32 => {
                let loaded = narrow_width(opcode)? as usize;
                each(&|index| if index < loaded { own(index) } else { Byte::ZERO })
            }
            Iconcat => each(&|index| of(arg(index / (size / 2)), index % (size / 2))),
            Isplit => each(&|index| of(arg(0), dfg.value_def(value).num() * size + index)),
            Bswap => each(&|index| of(arg(0), size - 1 - index)),
            Ishl | Ushr | Sshr | Rotl | Rotr => {
                let by = pattern::shift(dfg, value, opcode).filter(|(_, bits)| bits % 8 == 0)?.1 as usize / 8;
                each(&|index| match (opcode, index % lane) {
                    (Ishl, within) if within < by => Byte::ZERO,
                    (Ushr, within) if within + by >= lane => Byte::ZERO,
                    (Sshr, within) if within + by >= lane => own(index),
                    (Ishl | Rotl, within) => of(arg(0), index - within + (within + lane - by) % lane),
                    (_, within) => of(arg(0), index - within + (within + by) % lane),
                })
            }
            Band => {
                let (operand, mask) =
                    [(0, 1), (1, 0)].into_iter().find_map(|(a, b)| Some((arg(a), constant(dfg, arg(b))?)))?;
                each(&|index| match mask[index] {
                    0 => Byte::ZERO,
                    0xff => of(operand, index),
                    _ => own(index),
                })
            }
            Bitselect => {
                let mask = constant(dfg, arg(0))?;
                each(&|index| match mask[index] {
                    0 => of(arg(2), index),
                    0xff => of(arg(1), index),
                    _ => own(index),
                })
            }
            Bor | Bxor | Iadd => {
                let (left, right) = (arg(0), arg(1));
                let (left_zeros, right_zeros) = (self.0[left].zeros, self.0[right].zeros);
                if left_zeros | right_zeros == 0 {
                    return None;
                }
                each(&|index| match (left_zeros >> index & 1, right_zeros >> index & 1) {
                    (1, 1) => Byte::ZERO,
                    (1, _) => of(right, index),
                    (_, 1) => of(left, index),
                    _ => own(index),
                })
            }
            _ => None,
        }
    }
}

fn constant(dfg: &DataFlowGraph, value: Value) -> Option<[u8; 16]> {
    pattern::unsigned(dfg, value).map(|bits| u128::from(bits).to_le_bytes()).or_else(|| vector_constant(dfg, value))
}
