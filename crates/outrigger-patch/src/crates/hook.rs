//! The edits that give `wasmtime-internal-cranelift` the `outrigger` setting. They call `outrigger-wasmtime`.

use toml_edit::{InlineTable, value};

use crate::Error;
use crate::series::Series;
use crate::tree::{Edit, Tree};

const BUILDER: &str = "src/builder.rs";
const COMPILER: &str = "src/compiler.rs";

const EDITS: &[Edit] = &[
    // Accept the setting.
    Edit { file: BUILDER, find: "\nstruct Builder {\n", replace: "$0    outrigger: outrigger_wasmtime::Setting,\n" },
    Edit { file: BUILDER, find: " = Builder {\n", replace: "$0        outrigger: Default::default(),\n" },
    Edit {
        file: BUILDER,
        find: "\"wasmtime_debug_checks\" =>",
        replace: "\"outrigger\" => self.outrigger = outrigger_wasmtime::Setting::parse(value)?,\n            $0",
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
        replace: "$0            outrigger_wasmtime::Hook::new(&isa, &self.outrigger)?,\n",
    },
    Edit { file: COMPILER, find: "\npub struct Compiler {\n", replace: "$0    outrigger: outrigger_wasmtime::Hook,\n" },
    Edit {
        file: COMPILER,
        find: "impl Compiler {\n    pub fn new(\n",
        replace: "$0        outrigger: outrigger_wasmtime::Hook,\n",
    },
    Edit { file: COMPILER, find: "contexts: Default::default(),\n", replace: "$0            outrigger,\n" },
    // Compile a function as soon as it is translated.
    Edit {
        file: COMPILER,
        find: "\nstruct CompilerContext {\n",
        replace: "$0    outrigger: outrigger_wasmtime::Progress,\n",
    },
    Edit {
        file: COMPILER,
        find: "func_translator: FuncTranslator::new(),\n",
        replace: "$0            outrigger: Default::default(),\n",
    },
    Edit {
        file: COMPILER,
        find: "let FunctionBodyData { validator, body } = input;\n",
        replace:
            "let caller = outrigger_wasmtime::Caller::new(&self.outrigger, translation, &self.tunables, key, &input);
        $0",
    },
    Edit {
        file: COMPILER,
        find: "log::debug!(\"`{symbol}` translated to CLIF in {:?}\", timing.total());\n",
        replace: "$0        if let Some(caller) = caller {
            let translate = |key, input: FunctionBodyData<'_>| {
                let mut body = self.compile_function(translation, key, input, types, symbol).ok()?;
                let mut cx = outrigger_wasmtime::take_context(&self.contexts, &mut body);
                let func = cx.codegen_context.func.clone();
                cx.debug_slot_descriptor = None;
                self.contexts.lock().unwrap().push(cx);
                Some(outrigger_wasmtime::Translated { func, needs_gc_heap: body.needs_gc_heap })
            };
            let (context, cache) = (&mut compiler.cx.codegen_context, &mut compiler.cx.incremental_cache_ctx);
            compiler.cx.outrigger =
                caller.compile(context, translate, |context, isa| compile_maybe_cached(context, isa, cache.as_mut()))?;
        }\n",
    },
    // Take that code, and keep it apart in the cache.
    Edit {
        file: COMPILER,
        find: "compile_maybe_cached(context, isa, self.cx.incremental_cache_ctx.as_mut())",
        replace: "self.compiler.outrigger.finish(mem::take(&mut self.cx.outrigger), context, isa, |context, isa| $0)",
    },
    Edit {
        file: COMPILER,
        find: "crate::clif_flags_to_wasmtime(self.isa.isa_flags())",
        replace: "self.outrigger.mark($0)",
    },
    // For the crate `wasmtime`.
    Edit { file: "src/lib.rs", find: "\nmod builder;\n", replace: "$0pub use outrigger_wasmtime::check_if_asked;\n" },
];

/// A function is translated with the component round it.
const SINCE_52: Edit =
    Edit { file: COMPILER, find: "input, types, symbol).ok()?;", replace: "input, types, component, symbol).ok()?;" };

pub(super) fn apply(tree: &mut Tree, series: &Series) -> Result<(), Error> {
    EDITS.iter().try_for_each(|edit| tree.edit(edit))?;
    if series.wasmtime >= 52 {
        tree.edit(&SINCE_52)?;
    }
    tree.edit_manifest(|manifest| {
        let glue = [("package", "outrigger-wasmtime-in-wasmtime"), ("path", "../outrigger-wasmtime")];
        manifest["dependencies"]["outrigger-wasmtime"] = value(InlineTable::from_iter(glue));
    })
}
