//! A `Module` that sends every function through Outrigger.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self, Function, Signature, UserExternalName};
use cranelift_codegen::isa::{TargetFrontendConfig, TargetIsa};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations, ModuleError, ModuleReloc,
    ModuleResult,
};
use outrigger_backend::calls::{ClobberHints, Clobbers};

use super::{Outrigger, Request};
use crate::model::call_graph::{CallGraph, Node};
use crate::model::module::{Facts, name_of};
use crate::passes::calls::Callee;
use crate::{Error, Report, Spec};

/// A function with more instructions is not kept for inlining.
const MAX_KEPT_INSTS: usize = 256;

/// The namespace in which a `Module` names its functions.
const FUNCTIONS: u32 = 0;

/// A [`Module`] that optimises every function that is defined in it, and inlines the small ones that were defined
/// earlier. With the backend tier, a caller also keeps values in the registers that such a local function leaves alone.
/// [`Outrigger::wrap`] makes one.
///
/// It dereferences to the module inside, but not mutably, so no function can go round it by accident.
///
/// ```
#[doc = include_str!("../../example.txt")]
/// let module = JITModule::new(JITBuilder::new(default_libcall_names())?);
/// let mut module = Outrigger::for_host("on".parse()?)?.wrap(module)?;
/// let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
/// module.define_function(id, &mut ctx)?;
/// module.finalize_definitions()?;
/// assert!(!module.get_finalized_function(id).is_null());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct OptimizingModule<M> {
    module: M,
    outrigger: Outrigger,
    /// For the functions that have a SPEC of their own.
    exceptions: HashMap<FuncId, Outrigger>,
    kept: HashMap<FuncId, Kept>,
    /// Of the functions that are called with no stub of a linker's in between.
    clobbers: HashMap<FuncId, Clobbers>,
}

/// A function that has been defined, as it was built.
struct Kept {
    body: Function,
    /// What it was defined with.
    outrigger: Outrigger,
    callee: OnceLock<Option<Arc<Callee>>>,
}

impl Outrigger {
    /// Makes `module` optimise its functions. It must be built on [`isa`](Self::isa). `JITBuilder::new` has the same
    /// settings as that of [`for_host`](Self::for_host).
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// let module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wrap<M: Module>(&self, module: M) -> Result<OptimizingModule<M>, Error> {
        self.optimizer_missing_from(module.isa())?;
        let (exceptions, kept, clobbers) = Default::default();
        Ok(OptimizingModule { module, outrigger: self.clone(), exceptions, kept, clobbers })
    }
}

impl<M: Module> OptimizingModule<M> {
    /// Gives a function a SPEC of its own, before it is defined. It is then inlined only where that changes nothing: a
    /// caller's `fast-math` never reaches a strict callee. One with `off` is never inlined.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// # let mut module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;
    /// let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
    /// module.set_spec(id, "on+fast-math".parse()?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_spec(&mut self, id: FuncId, spec: Spec) -> Result<(), Error> {
        let outrigger = Outrigger::new(self.outrigger.isa.clone(), spec)?;
        outrigger.optimizer_missing_from(self.module.isa())?;
        self.exceptions.insert(id, outrigger);
        Ok(())
    }

    /// As `define_function`, and says what the passes did.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// # let mut module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;
    /// let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
    /// print!("{}", module.define_function_with_report(id, &mut ctx)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn define_function_with_report(&mut self, id: FuncId, ctx: &mut Context) -> Result<Report, Error> {
        let mut report = Report::default();
        self.define(id, ctx, Some(&mut report), &mut ControlPlane::default())?;
        Ok(report)
    }

    /// Defines functions together, callees first, whatever their order here. After an error, some may have been defined.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// # let mut module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;
    /// let id = module.declare_function("f", Linkage::Export, &ctx.func.signature)?;
    /// module.define_functions(&mut [(id, ctx)])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn define_functions(&mut self, functions: &mut [(FuncId, Context)]) -> Result<(), Error> {
        let positions: HashMap<FuncId, u32> = functions.iter().map(|function| function.0).zip(0..).collect();
        let mut nodes = Vec::with_capacity(functions.len());
        for (_, Context { func, .. }) in &*functions {
            let mut node = Node::default();
            for callee in func.dfg.ext_funcs.keys() {
                node.add_call(id_of(func, callee).and_then(|id| positions.get(&id).copied()), false);
            }
            nodes.push(node);
        }
        for position in CallGraph::new(nodes, functions.len()).postorder {
            let (id, ctx) = &mut functions[position as usize];
            self.define(*id, ctx, None, &mut ControlPlane::default())?;
        }
        Ok(())
    }

    /// The module inside, for its own methods. A function that is defined there is not optimised.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// # let mut module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;
    /// module.inner_mut().finalize_definitions()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn inner_mut(&mut self) -> &mut M {
        &mut self.module
    }

    /// The module inside, for `ObjectModule::finish` or `JITModule::free_memory`.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// # let module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;
    /// let plain: JITModule = module.into_inner();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_inner(self) -> M {
        self.module
    }

    fn define(
        &mut self,
        id: FuncId,
        ctx: &mut Context,
        report: Option<&mut Report>,
        control_plane: &mut ControlPlane,
    ) -> Result<(), Error> {
        let (outrigger, facts) = (self.exceptions.get(&id).unwrap_or(&self.outrigger), Facts::default());
        // The linker may replace a function whose linkage is not final.
        let may_be_inlined = outrigger.active.is_some()
            && self.module.declarations().get_function_decl(id).linkage.is_final()
            && ctx.func.dfg.num_insts() <= MAX_KEPT_INSTS;
        let body = may_be_inlined.then(|| ctx.func.clone());
        let notes = outrigger.prepare_with(ctx, &facts, None, &|name: &UserExternalName, fits| {
            let kept = self.kept.get(&FuncId::from_u32(name.index)).filter(|_| name.namespace == FUNCTIONS)?;
            let callee = kept.callee.get_or_init(|| kept.outrigger.callee(kept.body.clone(), &facts)).clone()?;
            let is_usable =
                fits(&callee) && callee.means_the_same(&kept.outrigger.spec.options, &outrigger.spec.options);
            is_usable.then_some(callee)
        })?;
        let mut clobbers = ClobberHints::default();
        if outrigger.spec.runs("conventions") {
            for (callee, _) in ctx.func.dfg.ext_funcs.iter().filter(|(_, data)| data.colocated && !data.patchable) {
                clobbers.of_callees[callee] = id_of(&ctx.func, callee).and_then(|id| self.clobbers.get(&id).copied());
            }
            let linkage = self.module.declarations().get_function_decl(id).linkage;
            clobbers.own = matches!(linkage, Linkage::Local | Linkage::Hidden).then(Arc::default);
        }
        let request = Request { notes: Some(&notes), report, clobbers: Some(&mut clobbers), ..Request::default() };
        outrigger.define(&mut self.module, id, ctx, request, control_plane)?;
        if let Some(&own) = clobbers.own.as_ref().and_then(|told| told.get()) {
            self.clobbers.insert(id, own);
        }
        if let Some(body) = body {
            self.kept.insert(id, Kept { body, outrigger: outrigger.clone(), callee: OnceLock::new() });
        }
        self.exceptions.remove(&id);
        Ok(())
    }
}

fn id_of(func: &Function, callee: ir::FuncRef) -> Option<FuncId> {
    name_of(func, callee).filter(|name| name.namespace == FUNCTIONS).map(|name| FuncId::from_u32(name.index))
}

#[cfg(feature = "jit")]
impl OptimizingModule<cranelift_jit::JITModule> {
    /// `JITModule::finalize_definitions`. It needs the default feature `jit`.
    ///
    /// ```
    #[doc = include_str!("../../example.txt")]
    /// # let mut module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;
    /// module.finalize_definitions()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[expect(clippy::result_large_err, reason = "it has the signature of the method that it stands for")]
    pub fn finalize_definitions(&mut self) -> ModuleResult<()> {
        self.module.finalize_definitions()
    }
}

impl<M> Deref for OptimizingModule<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.module
    }
}

impl<M> fmt::Debug for OptimizingModule<M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("OptimizingModule").field("outrigger", &self.outrigger).finish_non_exhaustive()
    }
}

/// Methods that only call those of the module inside, which may have replaced their defaults.
macro_rules! forward {
    ($(fn $name:ident(&self $(, $argument:ident: $ty:ty)*) -> $result:ty;)*) => {
        $(fn $name(&self $(, $argument: $ty)*) -> $result { self.module.$name($($argument),*) })*
    };
    ($(fn $name:ident(&mut self $(, $argument:ident: $ty:ty)*) -> $result:ty;)*) => {
        $(fn $name(&mut self $(, $argument: $ty)*) -> $result { self.module.$name($($argument),*) })*
    };
}

impl<M: Module> Module for OptimizingModule<M> {
    forward! {
        fn isa(&self) -> &dyn TargetIsa;
        fn declarations(&self) -> &ModuleDeclarations;
        fn get_name(&self, name: &str) -> Option<FuncOrDataId>;
        fn target_config(&self) -> TargetFrontendConfig;
        fn make_context(&self) -> Context;
        fn clear_context(&self, ctx: &mut Context) -> ();
        fn make_signature(&self) -> Signature;
        fn clear_signature(&self, signature: &mut Signature) -> ();
        fn declare_data_in_func(&self, id: DataId, func: &mut Function) -> ir::GlobalValue;
        fn declare_func_in_data(&self, id: FuncId, data: &mut DataDescription) -> ir::FuncRef;
        fn declare_data_in_data(&self, id: DataId, data: &mut DataDescription) -> ir::GlobalValue;
    }

    forward! {
        fn declare_function(&mut self, name: &str, linkage: Linkage, signature: &Signature) -> ModuleResult<FuncId>;
        fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId>;
        fn declare_data(&mut self, name: &str, linkage: Linkage, writable: bool, tls: bool) -> ModuleResult<DataId>;
        fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId>;
        fn declare_func_in_func(&mut self, id: FuncId, func: &mut Function) -> ir::FuncRef;
        fn define_function_bytes(&mut self, id: FuncId, align: u64, bytes: &[u8], relocs: &[ModuleReloc]) -> ModuleResult<()>;
        fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()>;
    }

    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        ctx: &mut Context,
        control_plane: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.define(id, ctx, None, control_plane).map_err(|error| match error {
            Error::Module(error) => *error,
            Error::Codegen(error) => ModuleError::Compilation(error),
            ours => ModuleError::Backend(ours.into()),
        })
    }
}
