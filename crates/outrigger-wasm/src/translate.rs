//! Function bodies as CLIF.

use anyhow::{Context as _, Result, anyhow};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, UserExternalName};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use outrigger::{ModuleInfo, Notes, Outrigger};
use outrigger_wasmtime::describe::{self, Compilation};
use wasmtime_environ::wasmparser::FuncToValidate;
use wasmtime_environ::{Collector, Compiler, FuncKey, FunctionBodyData, Tunables};

use crate::binary::{Binary, FunctionName, Module};
use crate::capture;

/// Wasmtime's defaults, where they are not Cranelift's and its CLIF depends on them.
const SETTINGS: [(&str, &str); 3] =
    [("opt_level", "speed"), ("preserve_frame_pointers", "true"), ("enable_multi_ret_implicit_sret", "true")];

/// The settings with which a translated function compiles.
pub fn flags(verifies: bool, metering: Metering) -> Result<Flags> {
    let mut flags = settings::builder();
    SETTINGS.into_iter().try_for_each(|(name, value)| flags.set(name, value))?;
    flags.set("enable_verifier", &verifies.to_string())?;
    // As Wasmtime does. The earliest releases have no such setting.
    _ = flags.set("enable_licm", &(!metering.fuel).to_string());
    Ok(Flags::new(flags))
}

/// Wasmtime's settings of the same names.
#[derive(Clone, Copy, Default)]
pub struct Metering {
    pub fuel: bool,
    pub epochs: bool,
}

pub struct Translator<'data> {
    pub functions: Vec<FunctionName>,
    modules: Vec<Module<'data>>,
    compiler: Box<dyn Compiler>,
    known: Vec<ModuleInfo>,
}

impl<'data> Translator<'data> {
    pub fn new(binary: &'data Binary, isa: &dyn TargetIsa, metering: Metering) -> Result<Self> {
        let build = || -> wasmtime_environ::error::Result<_> {
            let mut tunables = Tunables::default_for_target(isa.triple())?;
            tunables.collector = Some(Collector::DeferredReferenceCounting);
            (tunables.consume_fuel, tunables.epoch_interruption) = (metering.fuel, metering.epochs);
            let mut builder = wasmtime_cranelift::builder(Some(isa.triple().clone()))?;
            SETTINGS.into_iter().try_for_each(|(name, value)| builder.set(name, value))?;
            isa.isa_flags().iter().try_for_each(|flag| builder.set(flag.name, &flag.value_string()))?;
            builder.set_tunables(tunables.clone())?;
            Ok((builder.build()?, tunables))
        };
        let (compiler, tunables) =
            build().map_err(|error| anyhow!("Wasmtime cannot compile for {}: {error:#}", isa.triple()))?;
        let modules = binary.modules(&tunables)?;
        let functions: Vec<FunctionName> = modules.iter().flat_map(Module::function_names).collect();
        let known = modules
            .iter()
            .map(|module| describe::module(&module.translation, &tunables, Compilation::ByFunction))
            .collect();
        Ok(Self { functions, modules, compiler, known })
    }

    fn input(&self, index: usize) -> (&Module<'data>, &FunctionBodyData<'data>) {
        let (module, defined) = self.functions[index].key.unwrap_defined_wasm_function();
        let module = &self.modules[module.as_u32() as usize];
        (module, &module.translation.function_body_inputs[defined])
    }

    /// `index` is a position in `functions`.
    pub fn translate(&self, index: usize) -> Result<Function> {
        let (Module { translation, types }, FunctionBodyData { body, validator }) = self.input(index);
        let validator = FuncToValidate { resources: validator.resources.clone(), ..*validator };
        let (input, key) = (FunctionBodyData { body: body.clone(), validator }, self.functions[index].key);
        let text = capture::clif(|| self.compiler.compile_function(translation, key, input, types, "").map(drop))?;
        let text = text.context("Wasmtime logged no CLIF")?;
        cranelift_reader::parse_functions(&text)?.pop().context("Wasmtime wrote no function")
    }

    /// Does to a translated function what the flag does before the passes. Every call must give the same `outrigger`.
    pub fn prepare_notes(&self, index: usize, outrigger: &Outrigger, ctx: &mut Context) -> Result<Notes> {
        Ok(outrigger.prepare_notes(ctx, self.known(index), None, |name| self.callee(name))?)
    }

    /// The same through the public call, as another embedder of WebAssembly would.
    pub fn prepare(&self, index: usize, outrigger: &Outrigger, ctx: &mut Context) -> Result<()> {
        Ok(outrigger.prepare(ctx, self.known(index), |name| self.callee(name))?)
    }

    fn callee(&self, name: &UserExternalName) -> Option<Function> {
        let key = FuncKey::from_raw_parts(name.namespace, name.index);
        self.translate(self.functions.binary_search_by_key(&key, |function| function.key).ok()?).ok()
    }

    /// How often the profile's runs called a function, and its share of the instructions that they executed.
    pub fn heat(&self, index: usize) -> Option<(u64, f64)> {
        self.known(index).heat(&describe::name(self.functions[index].key))
    }

    fn known(&self, index: usize) -> &ModuleInfo {
        &self.known[self.functions[index].key.unwrap_defined_wasm_function().0.as_u32() as usize]
    }
}
