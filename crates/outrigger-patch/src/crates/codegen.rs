//! The edits that open `cranelift-codegen` to the backend tier. None changes what it does by itself.

use toml_edit::value;

use crate::Error;
use crate::series::Series;
use crate::tree::{Edit, Tree};

pub(super) const OVERLAY: &str = include_str!("../../overlay/codegen/doors.rs");

const CONTEXT: &str = "src/context.rs";
const ABI: &str = "src/machinst/abi.rs";
const LOWER: &str = "src/machinst/lower.rs";
const ARM_INST: &str = "src/isa/aarch64/inst/mod.rs";
const ARM_ISLE: &str = "src/isa/aarch64/inst.isle";

/// All that these declare becomes public.
const OPENED: [&str; 17] = [
    "src/lib.rs",
    CONTEXT,
    "src/dominator_tree.rs",
    "src/machinst/mod.rs",
    ABI,
    "src/machinst/buffer.rs",
    "src/machinst/isle.rs",
    LOWER,
    "src/machinst/vcode.rs",
    "src/isa/x64/mod.rs",
    "src/isa/x64/abi.rs",
    "src/isa/x64/inst/mod.rs",
    "src/isa/x64/lower.rs",
    "src/isa/x64/lower/isle.rs",
    "src/isa/aarch64/mod.rs",
    "src/isa/aarch64/abi.rs",
    "src/isa/aarch64/lower.rs",
];

const DOORS: &[Edit] = &[
    Edit { file: "src/lib.rs", find: "#![deny(missing_docs)]", replace: "#![allow(warnings)]" },
    Edit { file: "src/lib.rs", find: "\npub mod dbg;\n", replace: "$0pub mod doors;\n" },
    // Our build script learns that the doors are there, and for which targets.
    Edit {
        file: "build.rs",
        find: "    let cur_dir = env::current_dir()",
        replace: "    println!(\"cargo:targets={}\", Vec::from_iter(isas.iter().map(|isa| isa.to_string())).join(\",\"));\n$0",
    },
    // A context's function can be compiled by another crate.
    Edit {
        file: CONTEXT,
        find: "pub struct Context {\n",
        replace: "$0    pub backend: Option<alloc::sync::Arc<dyn crate::doors::ExternalBackend>>,\n",
    },
    Edit { file: CONTEXT, find: "            compiled_code: None,\n", replace: "$0            backend: None,\n" },
    Edit { file: CONTEXT, find: "        self.func.clear();\n", replace: "$0        self.backend = None;\n" },
    Edit {
        file: CONTEXT,
        find: "            let _tt = timing::compile();\n",
        replace:
            "$0            if let Some(result) = self.backend.clone().and_then(|it| it.compile(self, isa, ctrl_plane)) {
                return result;
            }\n",
    },
    Edit {
        file: "src/incremental_cache.rs",
        find: "let cache_key_hash = compute_cache_key(isa, &self.func);\n",
        replace: "let mut cache_key_hash = compute_cache_key(isa, &self.func);
            if let Some(backend) = &self.backend {
                let key = [&cache_key_hash.0[..], &backend.cache_key()].concat();
                cache_key_hash.0 = <sha2::Sha256 as sha2::Digest>::digest(key).into();
            }\n",
    },
    // That crate can work on VCode before it is sealed.
    Edit {
        file: LOWER,
        find: "    type MInst: VCodeInst;\n",
        replace: "$0\n    fn after_lowering(&self, _: &mut Lower<Self::MInst>) {}\n",
    },
    Edit {
        file: LOWER,
        find: "let vcode = self.vcode.build(self.vregs);",
        replace: "backend.after_lowering(&mut self);\n        $0",
    },
    // It can change the prologue, whoever emits that.
    Edit {
        file: ABI,
        find: "    pub _mach: PhantomData<M>,\n",
        replace: "$0    pub prologue: crate::doors::Prologue<M::I>,\n",
    },
    Edit {
        file: ABI,
        find: "            _mach: PhantomData,\n",
        replace: "$0            prologue: crate::doors::Prologue::UNCHANGED,\n",
    },
    Edit {
        file: ABI,
        find: "pub fn gen_prologue(&self) -> SmallInstVec<M::I> {\n",
        replace: "$0        self.prologue.apply(self.usual_prologue())\n    }\n\n    fn usual_prologue(&self) -> SmallInstVec<M::I> {\n",
    },
    Edit {
        file: ABI,
        find: "        if stack_size == 0 {\n",
        replace: "        let stack_size = stack_size + self.prologue.stack_reserve;\n$0",
    },
    // On x64, a load that becomes an operand can have as much folded into its address as any other.
    Edit { file: LOWER, find: "inst_sunk: FxHashSet<Inst>,\n", replace: "$0    pub folds_sunk_addresses: bool,\n" },
    Edit {
        file: LOWER,
        find: "inst_sunk: FxHashSet::default(),\n",
        replace: "$0            folds_sunk_addresses: false,\n",
    },
    Edit {
        file: "src/isa/x64/lower/isle.rs",
        find: "self.lower_ctx.sink_inst(load.inst);\n",
        replace: "$0        if self.lower_ctx.folds_sunk_addresses
            && let InstructionData::Load { arg, flags, offset, .. } = *self.lower_ctx.data(load.inst)
        {
            return generated_code::constructor_to_amode(self, self.lower_ctx.dfg().mem_flags[flags], arg, offset);
        }\n",
    },
    // On aarch64, an instruction can be defined by another crate.
    Edit { file: ARM_ISLE, find: "       (Nop0)\n", replace: "$0\n       (External (inst ExternalInst))\n" },
    Edit {
        file: ARM_ISLE,
        find: "(type UImm5 (primitive UImm5))\n",
        replace: "$0(type ExternalInst (primitive ExternalInst))\n",
    },
    Edit {
        file: "src/isa/aarch64/lower/isle.rs",
        find: "use crate::isa::aarch64::AArch64Backend;\n",
        replace: "$0type ExternalInst = Box<dyn crate::doors::ExternalInst<MInst>>;\n",
    },
    Edit {
        file: ARM_INST,
        find: "Inst::Nop0 | Inst::Nop4 => {}\n",
        replace: "$0        Inst::External { inst } => inst.visit_operands(&mut |r, c, k, p| collector.add_operand(r, c, k, p)),\n",
    },
    Edit {
        file: ARM_INST,
        find: "&Inst::Nop4 => \"nop\".to_string(),\n",
        replace: "$0            Inst::External { inst } => inst.text(),\n",
    },
    Edit {
        file: "src/isa/aarch64/inst/emit.rs",
        find: "&Inst::Nop0 => {}\n",
        replace: "$0            Inst::External { inst } => inst.emit(sink),\n",
    },
];

pub(super) fn apply(tree: &mut Tree, series: &Series) -> Result<(), Error> {
    OPENED.iter().try_for_each(|file| tree.make_public(file))?;
    DOORS.iter().try_for_each(|edit| tree.edit(edit))?;
    tree.make_public("src/isa/x64/inst/args.rs")?;
    tree.make_public("src/isa/x64/inst/regs.rs")?;
    if series.cranelift >= 138 {
        let (find, replace) = ("CompiledCodeStencil(pub(crate) CompiledCode)", "CompiledCodeStencil(pub CompiledCode)");
        tree.edit(&Edit { file: "src/machinst/mod.rs", find, replace })?;
    }
    if series.cranelift >= 139 {
        tree.make_public("src/machinst/buffers.rs")?;
    }
    tree.add("src/doors.rs", OVERLAY);
    tree.edit_manifest(|manifest| manifest["package"]["links"] = value("outrigger_doors"))
}
