//! The edits that give `wasmtime-internal-cranelift` the `outrigger` setting, and the library that it then needs.

use toml_edit::{InlineTable, value};

use crate::Error;
use crate::tree::{Edit, Tree};

const BUILDER: &str = "src/builder.rs";
const COMPILER: &str = "src/compiler.rs";

const EDITS: &[Edit] = &[
    Edit {
        file: "src/lib.rs",
        find: "\nmod builder;\n",
        replace: "$0mod outrigger_describe;\nmod outrigger_hook;\nmod outrigger_modules;\n",
    },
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
    // Inline what a function calls, and apply its profile.
    Edit {
        file: COMPILER,
        find: "let FunctionBodyData { validator, body } = input;\n",
        replace: "$0        let caller = crate::outrigger_modules::Caller {
            translation,
            tunables: &self.tunables,
            validator: crate::outrigger_modules::copy(&validator),
        };\n",
    },
    Edit {
        file: COMPILER,
        find: "log::debug!(\"`{symbol}` translated to CLIF in {:?}\", timing.total());\n",
        replace: "$0        caller.prepare(&self.outrigger, &mut compiler.cx.codegen_context, |key, input| {
            let body = self.compile_function(translation, key, input, types, symbol).ok();
            let cx = body.filter(|body| !body.needs_gc_heap)?.code.downcast_mut::<Option<CompilerContext>>()?.take()?;
            Some(cx.codegen_context.func)
        })?;\n",
    },
    // Run the passes, and keep their code apart in the cache.
    Edit {
        file: COMPILER,
        find: "compile_maybe_cached(context, isa, self.cx.incremental_cache_ctx.as_mut())",
        replace: "self.compiler.outrigger.compile(context, isa, |context, isa| $0)",
    },
    Edit {
        file: COMPILER,
        find: "crate::clif_flags_to_wasmtime(self.isa.isa_flags())",
        replace: "self.outrigger.mark($0)",
    },
];

pub(super) fn apply(tree: &mut Tree) -> Result<(), Error> {
    EDITS.iter().try_for_each(|edit| tree.edit(edit))?;
    tree.add("src/outrigger_hook.rs", include_str!("../../overlay/wasmtime-cranelift/outrigger_hook.rs"));
    tree.add("src/outrigger_modules.rs", include_str!("../../overlay/wasmtime-cranelift/outrigger_modules.rs"));
    tree.add("src/outrigger_describe.rs", outrigger_wasm::DESCRIBE);
    tree.edit_manifest(|manifest| {
        let library = [("package", "outrigger-in-wasmtime"), ("path", "../outrigger")];
        manifest["dependencies"]["outrigger"] = value(InlineTable::from_iter(library));
    })
}

/// Our own crates, by the names of the sibling folders that the patched crate expects them in.
pub(super) fn libraries() -> [(&'static str, Tree); 2] {
    let (mut library, mut backend) = (Tree::new("outrigger"), Tree::new("outrigger-backend"));
    library.add("Cargo.toml", include_str!("../../overlay/library.toml"));
    outrigger::SOURCES.iter().for_each(|&(file, text)| library.add(file, text));
    backend.add("Cargo.toml", include_str!("../../overlay/backend.toml"));
    outrigger_backend::SOURCES.iter().for_each(|&(file, text)| backend.add(format!("src/{file}"), text));
    [("outrigger", library), ("outrigger-backend", backend)]
}
