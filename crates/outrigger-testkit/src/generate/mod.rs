//! Generates valid functions that are rich in the patterns the passes look for, and in near misses of them.

mod chains;
mod control;
mod loops;
mod memory;
mod pairs;
mod shuffles;
mod steps;
mod vectors;
mod wide;
mod writer;

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use arbitrary::Unstructured;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Function, Type, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use outrigger::Spec;
use outrigger_exec::{MEMORY_SIZE, Machine};

use self::writer::{Choices, Writer};
use crate::machine_code::{AVX2, EVEX_VNNI, VNNI, isa_with};

pub use self::shuffles::special_masks;

/// Where a function stores the values that it wants compared.
const RESULTS: Range<usize> = 8 << 10..16 << 10;

/// Generated functions never touch this, so `trace` can keep its log here.
pub(crate) const LOG: Range<usize> = 16 << 10..56 << 10;

/// How far from its pointer an access may be. Pointers are near either end of memory.
const REACH: usize = 1 << 10;

pub struct Case {
    pub isa: OwnedTargetIsa,
    pub spec: Spec,
    /// The one to call, then those that it calls.
    pub functions: Vec<Function>,
    pub inputs: Vec<Input>,
}

#[derive(Clone)]
pub struct Input {
    pub arguments: Vec<DataValue>,
    pub memory: Vec<u8>,
}

impl Input {
    /// With memory full of noise, among which every edge value of every width turns up.
    pub fn new(arguments: Vec<DataValue>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut memory = vec![0; MEMORY_SIZE];
        for range in [0..4 * REACH, MEMORY_SIZE - 4 * REACH..MEMORY_SIZE] {
            for word in memory[range].chunks_mut(4) {
                let edges = [0, 1, u32::MAX, 1 << 31, (1 << 31) - 1, 0x8000_8000, 0x7f80_ff01];
                word.copy_from_slice(
                    &edges.get(random.usize(..32)).copied().unwrap_or_else(|| random.u32(..)).to_le_bytes(),
                );
            }
        }
        Self { arguments, memory }
    }
}

/// Rich in edge values. Floats are small whole numbers, so that reassociating them is exact.
pub fn edgy_value(random: &mut fastrand::Rng, ty: Type) -> DataValue {
    let lanes = (0..ty.lane_count()).flat_map(|_| {
        let small = random.i8(1..9);
        let bits = match ty.lane_type() {
            types::F32 => f32::from(small).to_bits().into(),
            types::F64 => f64::from(small).to_bits().into(),
            _ => [
                0,
                0,
                1,
                2,
                u128::MAX,
                u128::MAX,
                1 << (ty.lane_bits() - 1),
                (1 << (ty.lane_bits() - 1)) - 1,
                (1 << 32) - 1,
                1 << 32,
                (1 << 32) + 1,
            ]
            .get(random.usize(..20))
            .copied()
            .unwrap_or_else(|| random.u128(..)),
        };
        bits.to_le_bytes().into_iter().take(ty.lane_bits() as usize / 8)
    });
    DataValue::read_from_slice_le(&lanes.collect::<Vec<u8>>(), ty)
}

impl Case {
    /// Any bytes give a case. `memory` is the address of the memory that it will run on.
    pub fn generate(bytes: &mut Unstructured, machine: &Machine, memory: u64) -> Result<Self> {
        let mut choices = Choices(bytes);
        let isa = isa(&mut choices, machine)?;
        let spec = spec(&mut choices, machine);
        let lowest = if spec.contains("linear-memory") { 0 } else { -24 };
        let seed = choices.bits();
        let inputs = (0..6).map(|index| input(memory, seed.wrapping_add(index), index >= 2, lowest)).collect();
        let functions = Writer::functions(choices, &*isa);
        Ok(Self { isa, spec: spec.parse()?, functions, inputs })
    }
}

/// A CLIF file that `outrigger opt` reads.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let flags = self.isa.flags();
        writeln!(f, "; --passes {}", self.spec)?;
        writeln!(
            f,
            "set opt_level={} enable_nan_canonicalization={}",
            flags.opt_level(),
            flags.enable_nan_canonicalization()
        )?;
        write!(f, "target {}", self.isa.triple().architecture)?;
        self.isa
            .isa_flags()
            .iter()
            .filter(|flag| flag.as_bool() == Some(true))
            .try_for_each(|flag| write!(f, " {}", flag.name))?;
        self.functions.iter().try_for_each(|func| write!(f, "\n{}", func.display()))
    }
}

fn isa(choices: &mut Choices, machine: &Machine) -> Result<OwnedTargetIsa> {
    let shared = [
        choices.pick(&["opt_level=speed", "opt_level=none", "opt_level=speed"]),
        if choices.one_in(8) { "enable_nan_canonicalization=true" } else { "enable_nan_canonicalization=false" },
    ];
    let features: &[&str] = match machine.is_x64() {
        true => choices.pick(&[
            AVX2,
            AVX2,
            &["x86-64-v2"],
            &[],
            &["x86-64-v4", "has_avx"],
            &["icelake-client"],
            VNNI,
            EVEX_VNNI,
        ]),
        false => choices.pick(&[&[][..], &["has_dotprod", "has_lse"]]),
    };
    let isa = isa_with(machine, &shared, features);
    if machine.missing_feature(&*isa)?.is_some() { machine.isa(isa.flags().clone()) } else { Ok(isa) }
}

fn spec(choices: &mut Choices, machine: &Machine) -> String {
    let cpus: &[&str] = match machine.is_x64() {
        true => &["generic", "skylake", "golden-cove", "zen3", "zen5"],
        false => &["generic", "neoverse-n1", "neoverse-n2", "neoverse-v2", "apple-m1"],
    };
    let mut words = vec!["on".into(), "verify".into(), format!("cpu={}", choices.pick(cpus))];
    let options = [
        (2, "stress".into()),
        (2, "fast-math".into()),
        (2, "contract".into()),
        (6, "relaxed-traps".into()),
        (2, "linear-memory+memory32".into()),
        (4, format!("max-width={}", choices.below(18))),
        (8, format!("min-depth={}", choices.below(10))),
        (
            4,
            format!(
                "no-{}",
                choices.pick(&[
                    "chains",
                    "order",
                    "halves",
                    "shuffles",
                    "pairs",
                    "memory",
                    "counters",
                    "reductions",
                    "backend",
                    "wide",
                    "idioms",
                    "loops",
                    "slots"
                ])
            ),
        ),
    ];
    words.extend(options.into_iter().filter(|(odds, _)| choices.one_in(*odds)).map(|(_, word)| word));
    words.join("+")
}

/// The arguments are the memory's address, two offsets into it, a 32-bit index, and two words of noise.
fn input(memory: u64, seed: u64, near_the_edge: bool, lowest_offset: i64) -> Input {
    let mut random = fastrand::Rng::with_seed(seed);
    let (size, reach) = (MEMORY_SIZE as i64, REACH as i64);
    let mut offset = || match random.u8(..if near_the_edge { 5 } else { 1 }) {
        0 | 1 => reach + random.i64(0..24),
        2 => random.i64(lowest_offset..24),
        _ => size - random.i64(0..64),
    };
    let (p, q, index) = (offset(), offset(), offset());
    let noise =
        [(); 2].map(|()| [0, 1, -1, i64::MIN].get(random.usize(..10)).copied().unwrap_or_else(|| random.i64(..)));
    let words = [memory as i64, p, q].map(DataValue::I64).into_iter().chain([DataValue::I32(index as i32)]);
    Input::new(words.chain(noise.map(DataValue::I64)).collect(), seed)
}
