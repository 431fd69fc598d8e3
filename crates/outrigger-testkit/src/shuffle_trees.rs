//! Random trees of shuffles, written as CLIF and as LLVM IR, and their prices under `llvm-mca`.

use std::fmt::Write;

use anyhow::Result;
use cranelift_codegen::ir::Function;
use outrigger_exec::Machine;

use crate::generate::special_masks;
use crate::llvm;
use crate::machine_code::{Listing, reference_isa};

const SOURCES: usize = 4;

/// Each node is two earlier values and a mask. Values are numbered from the sources on, and the last is the root.
pub struct Tree(Vec<([usize; 2], [u8; 16])>);

impl Tree {
    /// Two to eight shuffles over one to four sources. Half the masks are special to a backend.
    pub fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (special, sources) = (special_masks(), random.usize(1..=SOURCES));
        let (mut nodes, mut unused, count) = (Vec::new(), Vec::new(), random.usize(2..=8));
        while nodes.len() < count || unused.len() > 1 {
            let is_closing = nodes.len() >= count;
            let operands = [(); 2].map(|()| match unused.is_empty() || (!is_closing && random.bool()) {
                true => random.usize(..sources),
                false => unused.swap_remove(random.usize(..unused.len())),
            });
            let size = [8, 4, 4, 4, 2, 1][random.usize(..6)];
            let picks = [(); 16].map(|()| random.usize(..32 / size));
            let by_lanes = std::array::from_fn(|byte| (picks[byte / size] * size + byte % size) as u8);
            unused.push(SOURCES + nodes.len());
            nodes.push((operands, if random.bool() { special[random.usize(..special.len())] } else { by_lanes }));
        }
        Self(nodes)
    }

    pub fn clif(&self) -> Function {
        let mut text = String::from("function %tree(i8x16, i8x16, i8x16, i8x16) -> i8x16 {\n");
        text += "block0(v0: i8x16, v1: i8x16, v2: i8x16, v3: i8x16):\n";
        for (([a, b], mask), value) in self.0.iter().zip(SOURCES..) {
            writeln!(text, "v{value} = shuffle v{a}, v{b}, [{}]", mask.map(|index| index.to_string()).join(" "))
                .unwrap();
        }
        writeln!(text, "return v{}\n}}", SOURCES + self.0.len() - 1).unwrap();
        cranelift_reader::parse_functions(&text).expect("the text is valid").remove(0)
    }

    fn llvm(&self, name: usize) -> String {
        const TYPE: &str = "<16 x i8>";
        let mut text = format!("define {TYPE} @f{name}({TYPE} %v0, {TYPE} %v1, {TYPE} %v2, {TYPE} %v3) nounwind {{\n");
        for (([a, b], mask), value) in self.0.iter().zip(SOURCES..) {
            let indices = mask.map(|index| format!("i32 {index}")).join(", ");
            writeln!(text, "%v{value} = shufflevector {TYPE} %v{a}, {TYPE} %v{b}, <16 x i32> <{indices}>").unwrap();
        }
        text + &format!("ret {TYPE} %v{}\n}}\n", SOURCES + self.0.len() - 1)
    }
}

/// The CPU whose model prices each target's code.
pub fn priced_cpu(machine: &Machine) -> &'static str {
    if machine.is_x64() { "skylake" } else { "neoverse-v2" }
}

pub fn through_cranelift(trees: &[Tree], machine: &Machine, spec: &str) -> Result<Vec<Listing>> {
    let isa = reference_isa(machine);
    trees.iter().map(|tree| Listing::of(&tree.clif(), &isa, spec)).collect()
}

pub fn through_llvm(trees: &[Tree], machine: &Machine) -> Result<Vec<Listing>> {
    let module: String = trees.iter().enumerate().map(|(name, tree)| tree.llvm(name)).collect();
    let text = llvm::compile(machine, priced_cpu(machine), &module)?;
    let bodies = text.split("\nf").skip(1).map(|function| {
        let lines = function.lines().skip(1).map(str::trim).take_while(|line| !line.starts_with("ret"));
        Listing(lines.filter(|line| !line.starts_with('.')).map(String::from).collect())
    });
    Ok(bodies.collect())
}
