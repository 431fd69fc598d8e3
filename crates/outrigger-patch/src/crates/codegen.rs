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
const INSTRUCTION_TYPE: &str = "    type MInst = Inst;\n";
const OUR_PASSES: &str =
    "$0\n    fn after_lowering(&self, ctx: &mut Lower<Inst>) {\n        super::outrigger::after_lowering(ctx)\n    }\n";
const STOCK_RULES: &str = "isle::lower(ctx, self, ir_inst)";
const OURS_FIRST: &str = "super::outrigger::lower(ctx, self, ir_inst).or_else(|| $0)";

/// Every place where Cranelift calls the tier, by the hook that it belongs to.
const HOOKS: [&[Edit]; 4] = [SELECTION, BLOCK_ORDER, ALLOCATION, EMISSION];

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
    Edit { file: VCODE, find: "    insts: Vec<I>,\n", replace: "    pub(crate) insts: Vec<I>,\n" },
    // aarch64: our lowering, our passes, and the one instruction that carries ours.
    Edit {
        file: "src/isa/aarch64/mod.rs",
        find: "\nmod lower;\n",
        replace: "$0#[allow(missing_docs, reason = \"it is not exported\")]\npub(crate) mod outrigger;\n",
    },
    Edit { file: ARM_LOWER, find: STOCK_RULES, replace: OURS_FIRST },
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
    Edit { file: "src/isa/x64/mod.rs", find: "\nmod lower;\n", replace: "$0mod outrigger;\n" },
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
        replace: "$0\n#[allow(missing_docs, reason = \"it is not exported\")]\npub mod outrigger_allocation;\nmod outrigger_emission;\n",
    },
    Edit {
        file: VCODE,
        find: "    block_order: BlockLoweringOrder,\n\n",
        replace: "$0    pub(crate) outrigger: outrigger_allocation::State<I>,\n\n",
    },
    Edit { file: VCODE, find: "            debug_value_labels: vec![],\n", replace: "$0            outrigger: Default::default(),\n" },
    Edit { file: COMPILE, find: "let vcode = {", replace: "let mut vcode = {" },
    Edit {
        file: COMPILE,
        find: "regalloc2::run_with_ctx(&vcode, vcode.abi.machine_env(), &options, regalloc_ctx)",
        replace: "vcode.outrigger_allocate(f, &options, b.flags().regalloc_checker(), regalloc_ctx)",
    },
    Edit {
        file: COMPILE,
        find: "if b.flags().regalloc_checker() {",
        replace: "if b.flags().regalloc_checker() && !vcode.outrigger.is_allocated {",
    },
    // What each target tells the allocator of its instructions.
    Edit {
        file: "src/machinst/mod.rs",
        find: "pub trait MachInst: Clone + Debug {\n",
        replace: "$0    /// Whether hot loops are worth padding.
    const OUTRIGGER_ALIGNS_LOOPS: bool = false;

    /// Whether this can run again anywhere, with any register for its result.
    fn outrigger_is_constant(&self) -> bool { false }

    /// Makes an operand that names a spill slot a memory operand. After `false` the instruction is not to be emitted, unless it is a call.
    fn outrigger_fold_spill_slot(&mut self, _: &dyn Fn(regalloc2::SpillSlot) -> i32) -> bool { false }\n\n",
    },
    Edit {
        file: ARM_INST,
        find: "impl MachInst for Inst {\n",
        replace: "$0    fn outrigger_is_constant(&self) -> bool { super::outrigger::is_constant(self) }\n\n",
    },
    Edit { file: "src/isa/x64/mod.rs", find: "\nmod lower;\n", replace: "$0mod outrigger_operands;\n" },
    Edit {
        file: "src/isa/x64/inst/mod.rs",
        find: "impl MachInst for Inst {\n",
        replace: "$0    const OUTRIGGER_ALIGNS_LOOPS: bool = true;

    fn outrigger_is_constant(&self) -> bool { super::outrigger_operands::is_constant(self) }

    fn outrigger_fold_spill_slot(&mut self, offset_of: &dyn Fn(regalloc2::SpillSlot) -> i32) -> bool {
        super::outrigger_operands::fold_spill_slot(self, offset_of)
    }\n\n",
    },
];

const EMISSION: &[Edit] = &[
    Edit {
        file: VCODE,
        find: "final_order.extend(cold_blocks.clone());\n",
        replace: "$0        let layout = self.outrigger_place(regalloc, flags, &mut final_order);\n",
    },
    Edit {
        file: VCODE,
        find: "buffer.bind_label(MachLabel::from_block(block), state.ctrl_plane_mut());",
        replace: "self.outrigger_start_block(&layout, block, &mut buffer, &mut state, want_disasm.then_some(&mut disasm));\n            $0",
    },
    Edit {
        file: VCODE,
        find: "InstOrEdit::Inst(iix) => {",
        replace: "InstOrEdit::Inst(iix) if self.outrigger_omits(&layout, regalloc, block, iix) => {}\n                    $0",
    },
    Edit {
        file: VCODE,
        find: "debug_assert!(allocs.next().is_none());\n",
        replace: "$0                            Self::outrigger_fold(&mut self.insts[iix.index()], regalloc.inst_allocs(iix), &self.abi);\n",
    },
    Edit {
        file: VCODE,
        find: "self.abi.gen_reload(to_rreg, from)",
        replace: "self.outrigger_rematerialize(regalloc, from, to.into()).unwrap_or_else(|| $0)",
    },
];

const GLUE: [(&str, &str); 7] = [
    ("src/machinst/vcode/outrigger_allocation.rs", include_str!("../../overlay/codegen/allocation.rs")),
    ("src/machinst/vcode/outrigger_emission.rs", include_str!("../../overlay/codegen/emission.rs")),
    ("src/isa/x64/outrigger_operands.rs", include_str!("../../overlay/codegen/x64_operands.rs")),
    ("src/outrigger/context.rs", include_str!("../../overlay/codegen/context.rs")),
    ("src/machinst/lower/outrigger_lowering.rs", include_str!("../../overlay/codegen/lowering.rs")),
    ("src/isa/aarch64/outrigger.rs", include_str!("../../overlay/codegen/aarch64.rs")),
    ("src/isa/x64/outrigger.rs", include_str!("../../overlay/codegen/x64.rs")),
];

const X64_TERMS: &str = include_str!("../../overlay/codegen/x64.isle");

pub(super) fn apply(tree: &mut Tree) -> Result<(), Error> {
    let edits = || HOOKS.into_iter().flatten();
    edits().try_for_each(|edit| tree.edit(edit))?;
    tree.append("src/isa/x64/lower.isle", X64_TERMS)?;
    GLUE.into_iter().for_each(|(file, text)| tree.add(file, text));
    add_as_module(tree, "outrigger", outrigger_backend::SOURCES, "mod context;\n");
    add_as_module(tree, "outrigger_regalloc", outrigger_regalloc::SOURCES, "");

    let mut hasher = DefaultHasher::new();
    let texts =
        outrigger_backend::SOURCES.iter().chain(outrigger_regalloc::SOURCES).chain(&GLUE).map(|(_, text)| *text);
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
