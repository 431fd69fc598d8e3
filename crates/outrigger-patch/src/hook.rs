//! The edits that give `wasmtime-internal-cranelift` the `outrigger` setting, and the library that it then needs.

use toml_edit::{InlineTable, value};

use crate::Error;
use crate::tree::{Edit, Tree};

pub(crate) const PACKAGE: &str = "wasmtime-internal-cranelift";

const BUILDER: &str = "src/builder.rs";
const COMPILER: &str = "src/compiler.rs";

const EDITS: &[Edit] = &[
    Edit { file: "src/lib.rs", find: "\nmod builder;\n", replace: "$0mod outrigger_hook;\n" },
    // Accept the setting.
    Edit { file: BUILDER, find: "\nstruct Builder {\n", replace: "$0    outrigger: crate::outrigger_hook::Setting,\n" },
    Edit { file: BUILDER, find: " = Builder {\n", replace: "$0        outrigger: Default::default(),\n" },
    Edit {
        file: BUILDER,
        find: "\"wasmtime_debug_checks\" =>",
        replace: "\"outrigger\" => self.outrigger = crate::outrigger_hook::Setting::parse(value)?,\n            $0",
    },
    Edit {
        file: BUILDER,
        find: "self.inner.enable(name)",
        replace: "if name == \"outrigger\" { self.set(name, \"on\") } else { $0 }",
    },
    // Hand it to the compiler.
    Edit {
        file: BUILDER,
        find: "Ok(Box::new(crate::compiler::Compiler::new(\n",
        replace: "$0            crate::outrigger_hook::Hook::new(&isa, &self.outrigger)?,\n",
    },
    Edit {
        file: COMPILER,
        find: "\npub struct Compiler {\n",
        replace: "$0    outrigger: crate::outrigger_hook::Hook,\n",
    },
    Edit {
        file: COMPILER,
        find: "impl Compiler {\n    pub fn new(\n",
        replace: "impl Compiler {\n    pub(crate) fn new(\n        outrigger: crate::outrigger_hook::Hook,\n",
    },
    Edit { file: COMPILER, find: "contexts: Default::default(),\n", replace: "$0            outrigger,\n" },
    // Run the passes, and keep their code apart in the cache.
    Edit {
        file: COMPILER,
        find: "compile_maybe_cached(context, isa, self.cx.incremental_cache_ctx.as_mut())",
        replace: "self.compiler.outrigger.prepare(context, isa).and_then(|isa| $0)",
    },
    Edit {
        file: COMPILER,
        find: "crate::clif_flags_to_wasmtime(self.isa.isa_flags())",
        replace: "self.outrigger.mark($0)",
    },
];

/// The patched crate expects the library in a sibling folder named `outrigger`.
pub(crate) fn apply(tree: &mut Tree) -> Result<(), Error> {
    EDITS.iter().try_for_each(|edit| tree.edit(edit))?;
    tree.add("src/outrigger_hook.rs", include_str!("../overlay/wasmtime-cranelift/outrigger_hook.rs"));
    tree.edit_manifest(|manifest| {
        manifest["dependencies"]["outrigger"] = value(InlineTable::from_iter([("path", "../outrigger")]));
    })
}

pub(crate) fn library() -> Tree {
    let mut tree = Tree::new("outrigger");
    tree.add("Cargo.toml", include_str!("../overlay/outrigger/manifest.toml"));
    outrigger::SOURCES.iter().for_each(|&(file, text)| tree.add(file, text));
    tree
}
