//! The edits that give `wasmtime-internal-cranelift` the `outrigger` setting. They call `outrigger-wasmtime`.

use toml_edit::{InlineTable, value};

use crate::Error;
use crate::series::Series;
use crate::tree::{Edit, Tree};

const BUILDER: &str = "src/builder.rs";
const FUNCTION: &str = "src/compiled_function.rs";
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
        replace: "$0            outrigger_wasmtime::Hook::new(&isa, &self.outrigger, self.cache_store.is_some())?,\n",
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
        replace: "let translate = |key, input: FunctionBodyData<'_>| {
            let mut body = self.compile_function(translation, key, input, types, symbol).ok()?;
            let mut cx = outrigger_wasmtime::take_context(&self.contexts, &mut body);
            let func = cx.codegen_context.func.clone();
            cx.debug_slot_descriptor = None;
            self.contexts.lock().unwrap().push(cx);
            Some(outrigger_wasmtime::Translated { func, needs_gc_heap: body.needs_gc_heap })
        };
        let mut lower = |context: &mut Context, isa: &dyn TargetIsa| {
            compile_maybe_cached(context, isa, compiler.cx.incremental_cache_ctx.as_mut())
        };
        let caller = outrigger_wasmtime::Caller::new(&self.outrigger, translation, &self.tunables, key, &input, &translate);
        if let Some((early, progress)) = caller.as_ref().and_then(|caller| caller.take_early(&mut lower)) {
            (context.func, compiler.cx.outrigger) = (early.func, progress);
            let code = box_dyn_any_compiler_context(Some(compiler.cx));
            return Ok(CompiledFunctionBody { code, needs_gc_heap: early.needs_gc_heap });
        }
        $0",
    },
    Edit {
        file: COMPILER,
        find: "log::debug!(\"`{symbol}` translated to CLIF in {:?}\", timing.total());\n",
        replace: "$0        if let Some(caller) = caller {
            compiler.cx.outrigger = caller.compile(&mut compiler.cx.codegen_context, &mut lower)?;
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
    // Keep what our linker needs of each function, and run that on the finished text.
    Edit {
        file: FUNCTION,
        find: "pub struct CompiledFunction {\n",
        replace: "$0    pub outrigger: outrigger_wasmtime::Linkage,\n",
    },
    Edit { file: FUNCTION, find: "let mut this = Self {\n", replace: "$0            outrigger: Default::default(),\n" },
    Edit { file: COMPILER, find: "let compilation_result =", replace: "let linkage = self.cx.outrigger.take_linkage();\n        $0" },
    Edit { file: COMPILER, find: "Ok(compiled_function)\n", replace: "compiled_function.outrigger = linkage;\n        $0" },
    Edit { file: "src/obj.rs", find: "    text: Box<dyn TextSectionBuilder>,\n\n", replace: "    pub(crate)$0" },
    Edit {
        file: COMPILER,
        find: "builder.finish(|text| {\n",
        replace: "let placed = funcs.iter().zip(&ret).map(|((_, key, func), (_, place))| (*key, *place, &func.outrigger));
        let linker = outrigger_wasmtime::Linker::new(&self.outrigger, placed, &mut *builder.text);
        let mut linked = Ok(());
        $0            linked = linker.link(text);\n",
    },
    Edit { file: COMPILER, find: "traps.append_to(obj);\n", replace: "$0        linked?;\n        linker.describe(obj);\n" },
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
