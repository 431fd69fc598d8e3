//! The edits that give `cranelift-codegen` the backend tier.

use std::hash::{DefaultHasher, Hasher};

use crate::Error;
use crate::tree::{Edit, Tree};

const LOWER: &str = "src/machinst/lower.rs";
const VCODE: &str = "src/machinst/vcode.rs";
const COMPILE: &str = "src/machinst/compile.rs";
const ARM_INST: &str = "src/isa/aarch64/inst/mod.rs";
const ARM_ISLE: &str = "src/isa/aarch64/inst.isle";
const ARM_LOWER: &str = "src/isa/aarch64/lower.rs";
const X64_LOWER: &str = "src/isa/x64/lower.rs";
const MACHINST: &str = "src/machinst/mod.rs";
const TARGETS_HOOKS: &str =
    "$0    const OUTRIGGER: crate::machinst::outrigger_hooks::Hooks<Self> = super::outrigger_hooks::HOOKS;\n\n";
const INSTRUCTION_TYPE: &str = "    type MInst = Inst;\n";
const OUR_PASSES: &str =
    "$0\n    fn after_lowering(&self, ctx: &mut Lower<Inst>) {\n        super::outrigger::after_lowering(ctx)\n    }\n";
const STOCK_RULES: &str = "isle::lower(ctx, self, ir_inst)";
const STOCK_BRANCHES: &str = "isle::lower_branch(ctx, self, ir_inst, targets)";
const OURS_FIRST: &str = "super::outrigger::lower(ctx, self, ir_inst).or_else(|| $0)";

/// Every place where Cranelift calls the tier, by the hook that it belongs to.
const HOOKS: [&[Edit]; 5] = [SELECTION, BLOCK_ORDER, ALLOCATION, FRAMES, EMISSION];

const SELECTION: &[Edit] = &[
    Edit { file: "src/lib.rs", find: "\nmod opts;\n", replace: "$0mod outrigger;\n" },
    // State for the function being lowered, and a place for passes over VCode.
    Edit {
        file: LOWER,
        find: "\nuse super::{VCodeBuildDirection, VRegAllocator};\n",
        replace: "$0\n#[allow(dead_code, missing_docs, reason = \"each target uses a part\")]\npub mod outrigger_lowering;\n",
    },
    Edit {
        file: LOWER,
        find: "    inst_sunk: FxHashSet<Inst>,\n",
        replace: "$0\n    pub(crate) outrigger: Option<outrigger_lowering::State<'func>>,\n",
    },
    Edit {
        file: LOWER,
        find: "inst_sunk: FxHashSet::default(),\n",
        replace: "$0            outrigger: outrigger_lowering::State::new(f),\n",
    },
    Edit {
        file: LOWER,
        find: "    type MInst: VCodeInst;\n",
        replace: "$0\n    /// Runs before the VCode is sealed.\n    fn after_lowering(&self, _: &mut Lower<Self::MInst>) {}\n",
    },
    Edit {
        file: LOWER,
        find: "let vcode = self.vcode.build(self.vregs);",
        replace: "backend.after_lowering(&mut self);\n        $0",
    },
    Edit {
        file: LOWER,
        find: "        uses\n    }\n\n    /// Likewise, but for a `return_call`.",
        replace: "        let uses = self.outrigger_needed_arguments(uses);\n$0",
    },
    Edit { file: VCODE, find: "    insts: Vec<I>,\n", replace: "    pub(crate) insts: Vec<I>,\n" },
    // aarch64: our lowering, our passes, and the one instruction that carries ours.
    Edit {
        file: "src/isa/aarch64/mod.rs",
        find: "\nmod lower;\n",
        replace: "$0#[allow(missing_docs, reason = \"it is not exported\")]\npub(crate) mod outrigger;\nmod outrigger_hooks;\nmod outrigger_scalars;\nmod outrigger_tables;\n",
    },
    Edit { file: ARM_LOWER, find: STOCK_RULES, replace: OURS_FIRST },
    Edit {
        file: ARM_LOWER,
        find: STOCK_BRANCHES,
        replace: "super::outrigger_scalars::lower_branch(ctx, self, ir_inst, targets).or_else(|| $0)",
    },
    Edit { file: ARM_LOWER, find: INSTRUCTION_TYPE, replace: OUR_PASSES },
    Edit { file: ARM_ISLE, find: "       (Nop0)\n", replace: "$0\n       (Outrigger (extra Extra))\n" },
    Edit { file: ARM_ISLE, find: "(type UImm5 (primitive UImm5))\n", replace: "$0(type Extra (primitive Extra))\n" },
    Edit {
        file: "src/isa/aarch64/lower/isle.rs",
        find: "use crate::isa::aarch64::AArch64Backend;\n",
        replace: "$0use crate::isa::aarch64::outrigger::Extra;\n",
    },
    Edit {
        file: ARM_INST,
        find: "Inst::Nop0 | Inst::Nop4 => {}\n",
        replace: "$0        Inst::Outrigger { extra } => extra.visit_operands(collector),\n",
    },
    Edit {
        file: ARM_INST,
        find: "&Inst::Nop4 => \"nop\".to_string(),\n",
        replace: "$0            Inst::Outrigger { extra } => extra.text(),\n",
    },
    Edit {
        file: "src/isa/aarch64/inst/emit.rs",
        find: "&Inst::Nop0 => {}\n",
        replace: "$0            Inst::Outrigger { extra } => extra.emit(sink),\n",
    },
    // x64: our lowering and our pass.
    Edit {
        file: "src/isa/x64/mod.rs",
        find: "\nmod lower;\n",
        replace: "$0mod outrigger;\nmod outrigger_hooks;\nmod outrigger_operands;\nmod outrigger_peepholes;\nmod outrigger_scalars;\n",
    },
    Edit {
        file: X64_LOWER,
        find: STOCK_BRANCHES,
        replace: "super::outrigger_scalars::lower_branch(ctx, self, ir_inst, targets).or_else(|| $0)",
    },
    Edit {
        file: "src/isa/x64/lower/isle.rs",
        find: "self.lower_ctx.sink_inst(load.inst);\n",
        replace: "$0        if let Some(address) = crate::isa::x64::outrigger_scalars::sunk_address(self.lower_ctx, self.backend, load.inst) { return address; }\n",
    },
    Edit { file: X64_LOWER, find: STOCK_RULES, replace: OURS_FIRST },
    Edit { file: X64_LOWER, find: INSTRUCTION_TYPE, replace: OUR_PASSES },
];

const BLOCK_ORDER: &[Edit] = &[Edit {
    file: "src/machinst/blockorder.rs",
    find: "for &block in domtree.cfg_rpo() {",
    replace: "for block in super::outrigger_allocation::block_order(f, domtree) {",
}];

const ALLOCATION: &[Edit] = &[
    Edit { file: "src/lib.rs", find: "\nmod opts;\n", replace: "$0mod outrigger_regalloc;\n" },
    Edit {
        file: VCODE,
        find: "\npub type InsnIndex = regalloc2::Inst;\n",
        replace: "$0\n#[allow(missing_docs, reason = \"it is not exported\")]\npub mod outrigger_allocation;\nmod outrigger_emission;\nmod outrigger_extensions;\n#[allow(missing_docs, reason = \"it is not exported\")]\npub mod outrigger_summaries;\n",
    },
    Edit {
        file: VCODE,
        find: "    block_order: BlockLoweringOrder,\n\n",
        replace: "$0    pub(crate) outrigger: outrigger_allocation::State<I>,\n\n",
    },
    Edit {
        file: VCODE,
        find: "            debug_value_labels: vec![],\n",
        replace: "$0            outrigger: Default::default(),\n",
    },
    Edit { file: COMPILE, find: "let vcode = {", replace: "let mut vcode = {" },
    Edit {
        file: COMPILE,
        find: "regalloc2::run_with_ctx(&vcode, vcode.abi.machine_env(), &options, regalloc_ctx)",
        replace: "vcode.outrigger_allocate(f, &options, b.flags(), regalloc_ctx)",
    },
    Edit {
        file: COMPILE,
        find: "if b.flags().regalloc_checker() {",
        replace: "if b.flags().regalloc_checker() && !vcode.outrigger.is_allocated {",
    },
    // What each target says of its instructions.
    Edit {
        file: MACHINST,
        find: "\npub mod isle;\n",
        replace: "$0#[allow(dead_code, missing_docs, reason = \"it is not exported\")]\npub mod outrigger_hooks;\n",
    },
    Edit {
        file: MACHINST,
        find: "pub trait MachInst: Clone + Debug {\n",
        replace: "$0    #[doc(hidden)]\n    const OUTRIGGER: outrigger_hooks::Hooks<Self> = outrigger_hooks::Hooks::NONE;\n\n",
    },
    Edit { file: ARM_INST, find: "impl MachInst for Inst {\n", replace: TARGETS_HOOKS },
    Edit { file: "src/isa/x64/inst/mod.rs", find: "impl MachInst for Inst {\n", replace: TARGETS_HOOKS },
];

const FRAMES: &[Edit] = &[Edit {
    file: "src/machinst/abi.rs",
    find: "\nuse smallvec::smallvec;\n",
    replace: "$0\n#[allow(missing_docs, reason = \"it is not exported\")]\npub(crate) mod outrigger_frames;\n",
}];

const EMISSION: &[Edit] = &[
    Edit { file: "src/machinst/buffer.rs", find: "\nuse smallvec::SmallVec;\n", replace: "$0\nmod outrigger_buffer;\n" },
    Edit {
        file: VCODE,
        find: "        for &block in final_order.iter() {\n",
        replace: "        let sink = outrigger_emission::Sink::new(&mut buffer, &mut state, want_disasm.then_some(&mut disasm));
        if self.outrigger_emit(regalloc, &final_order, sink) { final_order.clear(); }\n$0",
    },
];

macro_rules! glue {
    ($($file:literal => $path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../overlay/codegen/", $file)))),*]
    };
}

/// Each file is a child of the module whose private parts it needs.
const GLUE: &[(&str, &str)] = glue! {
    "context.rs" => "src/outrigger/context.rs",
    "hooks.rs" => "src/machinst/outrigger_hooks.rs",
    "lowering.rs" => "src/machinst/lower/outrigger_lowering.rs",
    "extensions.rs" => "src/machinst/vcode/outrigger_extensions.rs",
    "summaries.rs" => "src/machinst/vcode/outrigger_summaries.rs",
    "allocation.rs" => "src/machinst/vcode/outrigger_allocation.rs",
    "frames.rs" => "src/machinst/abi/outrigger_frames.rs",
    "emission.rs" => "src/machinst/vcode/outrigger_emission.rs",
    "buffer.rs" => "src/machinst/buffer/outrigger_buffer.rs",
    "aarch64/select.rs" => "src/isa/aarch64/outrigger.rs",
    "aarch64/hooks.rs" => "src/isa/aarch64/outrigger_hooks.rs",
    "aarch64/scalars.rs" => "src/isa/aarch64/outrigger_scalars.rs",
    "aarch64/tables.rs" => "src/isa/aarch64/outrigger_tables.rs",
    "x64/select.rs" => "src/isa/x64/outrigger.rs",
    "x64/hooks.rs" => "src/isa/x64/outrigger_hooks.rs",
    "x64/operands.rs" => "src/isa/x64/outrigger_operands.rs",
    "x64/peepholes.rs" => "src/isa/x64/outrigger_peepholes.rs",
    "x64/scalars.rs" => "src/isa/x64/outrigger_scalars.rs",
};

const X64_TERMS: &str = include_str!("../../overlay/codegen/x64/terms.isle");

pub(super) fn apply(tree: &mut Tree) -> Result<(), Error> {
    let edits = || HOOKS.into_iter().flatten();
    edits().try_for_each(|edit| tree.edit(edit))?;
    tree.append("src/isa/x64/lower.isle", X64_TERMS)?;
    GLUE.iter().for_each(|&(file, text)| tree.add(file, text));
    add_as_module(tree, "outrigger", outrigger_backend::SOURCES, "mod context;\n");
    add_as_module(tree, "outrigger_regalloc", outrigger_regalloc::SOURCES, "");

    let mut hasher = DefaultHasher::new();
    let texts = outrigger_backend::SOURCES.iter().chain(outrigger_regalloc::SOURCES).chain(GLUE).map(|(_, text)| *text);
    texts.chain(edits().map(|edit| edit.replace)).chain([X64_TERMS]).for_each(|text| hasher.write(text.as_bytes()));
    tree.add("src/outrigger/hash", format!("{:016x}", hasher.finish()));
    Ok(())
}

/// Copies one of our crates in as the module `name`, which also declares `glue`.
fn add_as_module(tree: &mut Tree, name: &str, sources: &[(&str, &str)], glue: &str) {
    let mut root = format!("#![allow(dead_code, reason = \"the library and the tests use the rest\")]\n\n{glue}");
    for (file, text) in sources {
        if *file == "lib.rs" {
            root.extend(
                text.split_inclusive('\n').filter(|line| line.starts_with("pub mod ") || line.starts_with("mod ")),
            );
        } else {
            let text = text.replace("crate::", &format!("crate::{name}::")).replace("cranelift_codegen::", "crate::");
            tree.add(format!("src/{name}/{file}"), text);
        }
    }
    tree.add(format!("src/{name}/mod.rs"), root);
}
