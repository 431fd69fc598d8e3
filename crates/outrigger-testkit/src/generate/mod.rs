//! Generates valid functions that are rich in the patterns the passes look for, and in near misses of them.

pub mod abstract_code;
pub(crate) mod array_loop;
mod arrays;
mod byte_products;
mod calls;
mod chains;
mod choices;
mod control;
mod exits;
mod float_extremes;
mod graphs;
mod hazards;
mod loops;
mod memory;
mod pairs;
mod real;
mod repeats;
mod settings;
mod shuffles;
mod simd_loops;
pub(crate) mod state_machine;
mod states;
mod steps;
mod straight;
mod vectors;
mod wide;
mod writer;

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result};
use arbitrary::Unstructured;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Function, Type, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::Flags;
use outrigger::{BranchCounts, Spec};
use outrigger_exec::{ClifFile, MEMORY_SIZE, Machine};

pub(crate) use self::choices::Choices;
use self::writer::Writer;

pub use self::shuffles::special_masks;

/// Where a function stores the values that it wants compared.
const RESULTS: Range<usize> = 8 << 10..16 << 10;

/// Generated functions never touch this, so `trace` can keep its log here.
pub(crate) const LOG: Range<usize> = 16 << 10..56 << 10;

/// A word that stays zero, and so serves as a limit that the stack never meets.
const STACK_LIMIT: usize = LOG.end;

/// One function in this many has only branches and calls.
const BARE: u64 = 24;

/// How far from its pointer an access may be. Pointers are near either end of memory.
const REACH: usize = 1 << 10;

#[derive(Clone)]
pub struct Case {
    pub isa: OwnedTargetIsa,
    pub spec: Spec,
    /// The one to call, then those that it calls.
    pub functions: Vec<Function>,
    pub inputs: Vec<Input>,
    /// What a generated case's inputs were made from.
    pub seed: u64,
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

/// Which SPECs a generated case may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Options {
    /// `on`, as users have it, without the backend tier.
    Plain,
    /// Any passes, CPU, limits and verdicts on profit, without the backend tier.
    Random,
    /// The same, with the backend tier if it is there.
    Backend,
}

impl Case {
    /// Any bytes give a case. `memory` is the address of the memory that it will run on.
    pub fn generate(bytes: &[u8], options: Options, machine: &Machine, memory: u64) -> Result<Self> {
        let mut choices = Choices(&mut Unstructured::new(bytes));
        let isa = settings::isa(&mut choices, machine)?;
        let (spec, seed) = (spec(&mut choices, options, machine), choices.bits());
        let functions = Writer::functions(choices, &*isa, is_exact(&spec), (seed >> 16) % BARE == 1);
        Ok(Self::seeded(isa.clone(), spec.parse()?, functions, seed, memory))
    }

    /// Whether floats round as they do with Cranelift alone.
    pub(crate) fn is_exact(&self) -> bool {
        is_exact(&self.spec.to_string())
    }

    fn seeded(isa: OwnedTargetIsa, spec: Spec, mut functions: Vec<Function>, seed: u64, memory: u64) -> Self {
        if seed % 3 == 1 {
            for func in functions.iter_mut() {
                attach_false_counts(func, seed);
            }
        }
        let lowest = if spec.to_string().contains("linear-memory") { 0 } else { -24 };
        let inputs = (0..4).map(|index| input(memory, seed.wrapping_add(index), index >= 1, lowest)).collect();
        Self { isa, spec, functions, inputs, seed }
    }

    /// Reads what `Display` wrote.
    pub fn parse(name: &str, text: &str, machine: &Machine, memory: u64) -> Result<Self> {
        let comment = |key| {
            text.lines().find_map(|line| line.strip_prefix(key)).with_context(|| format!("{name} has no `{key}` line"))
        };
        let file = ClifFile::parse(name, text)?;
        let (isa, functions) = (file.isa(machine)?, file.functions.into_iter().map(|function| function.func));
        Ok(Self::seeded(
            isa,
            comment("; --passes")?.parse()?,
            functions.collect(),
            comment("; seed")?.trim().parse()?,
            memory,
        ))
    }
}

/// A CLIF file that `outrigger opt` reads.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "; --passes {}\n; seed {}", self.spec, self.seed)?;
        let defaults = Flags::new(cranelift_codegen::settings::builder());
        let flags = self.isa.flags().iter().zip(defaults.iter());
        let changed =
            flags.filter(|(own, usual)| own.name == "opt_level" || own.value_string() != usual.value_string());
        changed.into_iter().try_for_each(|(flag, _)| writeln!(f, "set {}={}", flag.name, flag.value_string()))?;
        write!(f, "target {}", self.isa.triple().architecture)?;
        let features = self.isa.isa_flags().into_iter().filter(|flag| flag.as_bool() == Some(true));
        features.into_iter().try_for_each(|flag| write!(f, " {}", flag.name))?;
        self.functions.iter().try_for_each(|func| write!(f, "\n{}", func.display()))
    }
}

/// A profile is untrusted, so any will do.
fn attach_false_counts(func: &mut Function, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut count = || [0, 1, 300, 400, 500, 1 << 20, u64::MAX][random.usize(..7)];
    let mut counts = BranchCounts::new(count());
    for block in func.layout.blocks() {
        let edges = Vec::from_iter(func.block_successors(block).map(|_| count()));
        counts.set(func.layout.last_inst(block).expect("a block ends in a terminator"), edges);
    }
    counts.attach(func);
}

fn is_exact(spec: &str) -> bool {
    !["fast-math", "contract"].iter().any(|word| spec.contains(word))
}

fn spec(choices: &mut Choices, options: Options, machine: &Machine) -> String {
    let cpus: &[&str] = match machine.is_x64() {
        true => &["generic", "skylake", "golden-cove", "zen3", "zen5"],
        false => &["generic", "neoverse-n1", "neoverse-n2", "neoverse-v2", "apple-m1"],
    };
    let mut words =
        vec![if choices.one_in(4) { "on" } else { "on+verify" }.into(), format!("cpu={}", choices.pick(cpus))];
    if options != Options::Backend {
        words.push("no-backend".into());
    }
    if choices.one_in(2) {
        words.push("linear-memory+memory32".into());
    }
    if options != Options::Plain {
        let relaxations = [(2, "fast-math"), (2, "contract"), (6, "relaxed-traps")];
        words.extend(relaxations.into_iter().filter(|(odds, _)| choices.one_in(*odds)).map(|(_, word)| word.into()));
        words.extend(choices.exact_options());
    }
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
