//! Races a built-in kernel through `JITModule`, the way an embedder would use the library.

use std::time::{Duration, Instant};

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use outrigger::{Outrigger, Spec};
use outrigger_exec::Machine;

use super::kernels::{DATA_BYTES, Kernel};
use super::race::{Contender, Run, race, time_both};
use super::table::Row;

const COMPILE_ROUNDS: usize = 31;

/// On a cache line's boundary, so that every contender's accesses split alike.
#[derive(Clone, PartialEq)]
#[repr(align(64))]
struct Data([u8; DATA_BYTES]);

pub(super) fn measure(kernel: &Kernel, spec: &Spec, duration: Duration) -> Result<Row> {
    let mut flags = settings::builder();
    for (name, value) in [("opt_level", "speed"), ("enable_verifier", "false"), ("log2_min_function_alignment", "6")] {
        flags.set(name, value)?;
    }
    let isa = Machine::host().isa(Flags::new(flags))?;
    let func = kernel.function(&*isa);
    let (off, on) = (Outrigger::new(isa.clone(), "off".parse()?)?, Outrigger::new(isa, spec.clone())?);
    let outrigger = |contender| if contender == Contender::On { &on } else { &off };

    let mut code_bytes = [0; 2];
    let compile_seconds = time_both(COMPILE_ROUNDS, |contender| {
        let mut ctx = Context::for_function(func.clone());
        code_bytes[usize::from(contender == Contender::On)] =
            outrigger(contender).compile(&mut ctx)?.code_buffer().len() as u64;
        Ok(())
    })?;

    let mut compiled = Vec::new();
    for outrigger in Contender::ALL.map(outrigger) {
        let mut module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
        let id = module.declare_anonymous_function(&func.signature)?;
        outrigger.define_function(&mut module, id, &mut Context::for_function(func.clone()))?;
        module.finalize_definitions()?;
        compiled.push((module, id));
    }
    // Odd bytes keep products from decaying to zero, which would hide a wrong result.
    let mut random = fastrand::Rng::with_seed(1);
    let input = Data(std::array::from_fn(|_| random.u8(..) | 1));
    let standing = race(duration, |contender| {
        let (module, id) = &compiled[contender as usize];
        let mut data = input.clone();
        let start = Instant::now();
        call(module.get_finalized_function(*id), &mut data, kernel.iterations());
        Ok(Run { seconds: start.elapsed().as_secs_f64(), output: data })
    })?;
    Ok(Row { name: kernel.name.into(), standing, compile_seconds, code_bytes })
}

#[expect(unsafe_code, reason = "calling compiled code is what a JIT is for")]
fn call(code: *const u8, data: &mut Data, iterations: u64) {
    // SAFETY: `Kernel::function` has this signature, and touches only the `DATA_BYTES` bytes that it is given.
    let kernel = unsafe { std::mem::transmute::<*const u8, extern "C" fn(*mut u8, u64)>(code) };
    kernel(data.0.as_mut_ptr(), iterations);
}
