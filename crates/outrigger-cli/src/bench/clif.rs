//! Races the functions of a CLIF file through `JITModule`, on the arguments of their run lines.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::ExternalName;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, default_libcall_names};
use outrigger::{Outrigger, Spec};
use outrigger_exec::{ClifFile, Machine, Runner, SLOT, trampoline};

use super::race::{Contender, Run, race, repeats_for, time_both};
use super::table::Row;
use crate::object_file;

const COMPILE_ROUNDS: usize = 15;

#[derive(Clone, Copy, PartialEq)]
#[repr(align(16))]
struct Slot([u8; SLOT]);

/// One row for each function that has run lines.
pub(super) fn measure(
    file: &ClifFile,
    spec: &Spec,
    duration: Duration,
    add: &mut impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    ensure!(
        file.functions.iter().any(|function| !function.run_lines.is_empty()),
        "{} has no `; run:` line, so there is nothing to run",
        file.name
    );
    // In a child process first, where a trap or an endless loop does no harm.
    for spec in [&"off".parse()?, spec] {
        let mut runner = Runner::start(Machine::host())?;
        let messages = runner.run(file, spec)?;
        let has_trapped =
            messages.iter().any(|message| message.starts_with(&file.name) && !message.contains(": skipped"));
        ensure!(
            runner.tally.failed + runner.tally.skipped == 0 && !has_trapped,
            "with `{spec}`: {}",
            messages.join("\n")
        );
    }
    let isa = without_verifier(&file.isa(&Machine::host())?)?;
    let (off, on) = (Outrigger::new(isa.clone(), "off".parse()?)?, Outrigger::new(isa.clone(), spec.clone())?);
    let outrigger = |contender| if contender == Contender::On { &on } else { &off };
    let mut modules =
        Contender::ALL.map(outrigger).into_iter().map(|outrigger| load(file, outrigger)).collect::<Result<Vec<_>>>()?;

    for (index, function) in file.functions.iter().enumerate().filter(|(_, function)| !function.run_lines.is_empty()) {
        let (signature, mut entries, mut code_bytes) = (&function.func.signature, Vec::new(), [0; 2]);
        for (module, ids) in &mut modules {
            let entry = trampoline(signature, isa.default_call_conv());
            let id = module.declare_anonymous_function(&entry.signature)?;
            module.define_function(id, &mut Context::for_function(entry))?;
            module.finalize_definitions()?;
            entries.push([id, ids[index]].map(|id| module.get_finalized_function(id)));
        }
        let compile_seconds = time_both(COMPILE_ROUNDS, |contender| {
            let mut ctx = Context::for_function(function.func.clone());
            code_bytes[usize::from(contender == Contender::On)] =
                outrigger(contender).compile(&mut ctx)?.code_buffer().len() as u64;
            Ok(())
        })?;
        let run = |contender: Contender, repeats| {
            let ([entry, callee], mut seconds) = (entries[contender as usize], 0.0);
            for line in &function.run_lines {
                let mut given = vec![Slot([0; SLOT]); 1 + signature.params.len().max(signature.returns.len())];
                let values =
                    [DataValue::I64(callee.addr() as i64)].into_iter().chain(line.invocation().args.iter().cloned());
                for (value, slot) in values.zip(&mut given) {
                    value.write_to_slice_ne(&mut slot.0);
                }
                let (mut buffer, start) = (given.clone(), Instant::now());
                for _ in 0..repeats {
                    call(entry, &given, &mut buffer);
                }
                seconds += start.elapsed().as_secs_f64();
            }
            Ok(Run { seconds, output: () })
        };
        let repeats = repeats_for(|repeats| run(Contender::Off, repeats))?;
        let standing = race(duration, |contender| run(contender, repeats))?.per_repeat(repeats);
        add(Row { name: function.func.name.to_string(), standing, compile_seconds, code_bytes })?;
    }
    Ok(())
}

/// The verifier has seen the functions, and would be most of their compile time.
fn without_verifier(isa: &OwnedTargetIsa) -> Result<OwnedTargetIsa> {
    use cranelift_codegen::settings::{self, Configurable, Flags};
    let mut flags = settings::builder();
    isa.flags().iter().try_for_each(|flag| flags.set(flag.name, &flag.value_string()))?;
    ["enable_verifier", "is_pic"].into_iter().try_for_each(|name| flags.set(name, "false"))?;
    Machine::host().isa_like(&**isa, Flags::new(flags))
}

fn load(file: &ClifFile, outrigger: &Outrigger) -> Result<(JITModule, Vec<FuncId>)> {
    let is_defined = |name: &str| file.functions.iter().any(|function| function.func.name.to_string() == name);
    for function in &file.functions {
        let callees =
            function.func.dfg.ext_funcs.values().filter(|callee| !matches!(callee.name, ExternalName::LibCall(_)));
        if let Some(name) = callees
            .map(|callee| callee.name.display(Some(&function.func.params)).to_string())
            .find(|name| !is_defined(name))
        {
            bail!("{}:{}: {name} is not in the file", file.name, function.line);
        }
    }
    let mut module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
    let ids = object_file::define_all(&mut module, file, outrigger, true)?;
    outrigger_exec::without_panicking(|| anyhow::Ok(module.finalize_definitions()?)).context(file.name.clone())??;
    Ok((module, ids))
}

#[expect(unsafe_code, reason = "calling compiled code is what a JIT is for")]
fn call(entry: *const u8, given: &[Slot], buffer: &mut [Slot]) {
    buffer.copy_from_slice(given);
    // SAFETY: a trampoline has this signature and touches only its buffer. The function has returned from these arguments
    // in a child process.
    let entry = unsafe { std::mem::transmute::<*const u8, extern "C" fn(*mut Slot)>(entry) };
    entry(buffer.as_mut_ptr());
}
