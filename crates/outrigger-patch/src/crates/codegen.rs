//! The edits that give `cranelift-codegen` the backend tier.

use std::hash::{DefaultHasher, Hasher};

use crate::Error;
use crate::tree::{Edit, Tree};

const LOWER: &str = "src/machinst/lower.rs";
const ARM_INST: &str = "src/isa/aarch64/inst/mod.rs";
const ARM_ISLE: &str = "src/isa/aarch64/inst.isle";
const ARM_LOWER: &str = "src/isa/aarch64/lower.rs";
const X64_LOWER: &str = "src/isa/x64/lower.rs";
const INSTRUCTION_TYPE: &str = "    type MInst = Inst;\n";
const OUR_PASSES: &str =
    "$0\n    fn after_lowering(&self, ctx: &mut Lower<Inst>) {\n        super::outrigger::after_lowering(ctx)\n    }\n";
const STOCK_RULES: &str = "isle::lower(ctx, self, ir_inst)";
const OURS_FIRST: &str = "super::outrigger::lower(ctx, self, ir_inst).or_else(|| $0)";

const EDITS: &[Edit] = &[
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
    Edit { file: "src/machinst/vcode.rs", find: "    insts: Vec<I>,\n", replace: "    pub(crate) insts: Vec<I>,\n" },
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

const GLUE: [(&str, &str); 4] = [
    ("src/outrigger/context.rs", include_str!("../../overlay/codegen/context.rs")),
    ("src/machinst/lower/outrigger_lowering.rs", include_str!("../../overlay/codegen/lowering.rs")),
    ("src/isa/aarch64/outrigger.rs", include_str!("../../overlay/codegen/aarch64.rs")),
    ("src/isa/x64/outrigger.rs", include_str!("../../overlay/codegen/x64.rs")),
];

const X64_TERMS: &str = include_str!("../../overlay/codegen/x64.isle");

pub(super) fn apply(tree: &mut Tree) -> Result<(), Error> {
    EDITS.iter().try_for_each(|edit| tree.edit(edit))?;
    tree.append("src/isa/x64/lower.isle", X64_TERMS)?;
    GLUE.into_iter().for_each(|(file, text)| tree.add(file, text));

    let mut root = String::from("#![allow(dead_code, reason = \"the library uses the rest\")]\n\nmod context;\n");
    for (file, text) in outrigger_backend::SOURCES {
        if *file == "lib.rs" {
            root.extend(text.split_inclusive('\n').filter(|line| line.starts_with("pub mod ")));
        } else {
            let text = text.replace("crate::", "crate::outrigger::").replace("cranelift_codegen::", "crate::");
            tree.add(format!("src/outrigger/{file}"), text);
        }
    }
    tree.add("src/outrigger/mod.rs", root);

    let mut hasher = DefaultHasher::new();
    let texts = outrigger_backend::SOURCES.iter().chain(&GLUE).map(|(_, text)| *text);
    texts
        .chain(EDITS.iter().map(|edit| edit.replace))
        .chain([X64_TERMS])
        .for_each(|text| hasher.write(text.as_bytes()));
    tree.add("src/outrigger/hash", format!("{:016x}", hasher.finish()));
    Ok(())
}
