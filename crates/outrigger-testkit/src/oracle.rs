//! The differential oracle: a function must behave the same with the passes on as with Cranelift alone.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use outrigger::{Outrigger, Remark, Report, Spec};
use outrigger_exec::{Host, MEMORY_SIZE, Machine, Outcome, Program};

use crate::bounds::{self, Usage};
use crate::generate::{Case, Input};
use crate::machine_code::has_feature;
use crate::rules::{self, Counts};
use crate::{object_file, trace};

/// Runs cases on one target, natively or under qemu.
pub struct Oracle {
    machine: Machine,
    host: Host,
    /// How often each rewrite and each refusal has been met.
    pub rules: Counts,
    pub returns: u32,
    pub traps: u32,
}

/// How functions are compiled.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Context,
    /// Through `Outrigger::wrap`, which inlines, to an object file.
    Module,
}

/// A program that has been compiled.
struct Compiled {
    program: Program,
    /// Of its first function.
    name: String,
    report: Report,
    usage: Usage,
}

/// What a call did.
pub struct Behaviour {
    pub outcome: Outcome,
    pub memory: Vec<u8>,
}

impl Oracle {
    pub fn start(machine: Machine) -> Result<Self> {
        Ok(Self { host: Host::start(&machine)?, machine, rules: Counts::new(), returns: 0, traps: 0 })
    }

    /// The address of the memory that functions may use.
    pub fn memory(&self) -> u64 {
        self.host.memory()
    }

    /// Whether code has crashed the process that runs it.
    pub fn has_ended(&mut self) -> bool {
        self.host.has_ended()
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Compares results, trap codes and every byte of memory, and then the order of the accesses.
    pub fn check(&mut self, case: &Case) -> Result<()> {
        self.compare(case, Route::Context, true)
    }

    /// Tracing the accesses doubles the time.
    pub(crate) fn compare(&mut self, case: &Case, route: Route, traces: bool) -> Result<()> {
        let plain =
            compile(&case.isa, &"off".parse()?, &case.functions, Route::Context).context("with the passes off")?;
        let off = self.execute(&plain, &case.inputs).context("with the passes off")?;
        let optimized = compile(&case.isa, &case.spec, &case.functions, route).context("with the passes on")?;
        let on = self.execute(&optimized, &case.inputs).context("with the passes on")?;
        if optimized.usage.check_against(plain.usage).is_err() {
            // `verify` also runs regalloc2's own checker, whose work is not ours to bound.
            let unverified = case.spec.to_string().replace("+verify", "").parse()?;
            compile(&case.isa, &unverified, &case.functions, route)?.usage.check_against(plain.usage)?;
        }
        let report = optimized.report;
        rules::count(&mut self.rules, &report);
        let mut returning = Vec::new();
        for ((off, on), input) in off.iter().zip(&on).zip(&case.inputs) {
            let trapped = matches!(off.outcome, Outcome::Trapped(_));
            let exact_memory = !(trapped && case.spec.to_string().contains("relaxed-traps"));
            compare(off, on, exact_memory).with_context(|| format!("arguments {:x?}\n{report}", input.arguments))?;
            *(if trapped { &mut self.traps } else { &mut self.returns }) += 1;
            if !trapped {
                returning.push(input.clone());
            }
        }
        returning.truncate(1);
        if traces && !returning.is_empty() {
            trace::check(self, case, &returning)?;
        }
        Ok(())
    }

    /// Calls the first of `functions` on each input. The report is that function's.
    pub fn run(
        &mut self,
        isa: &OwnedTargetIsa,
        spec: &Spec,
        functions: &[Function],
        inputs: &[Input],
    ) -> Result<(Vec<Behaviour>, Report)> {
        let compiled = compile(isa, spec, functions, Route::Context)?;
        Ok((self.execute(&compiled, inputs)?, compiled.report))
    }

    fn execute(&mut self, Compiled { program, name, .. }: &Compiled, inputs: &[Input]) -> Result<Vec<Behaviour>> {
        self.host.load(program)?;
        let behaviours = inputs.iter().map(|input| {
            let mut memory = input.memory.clone();
            ensure!(memory.len() == MEMORY_SIZE, "an input must fill the whole memory");
            Ok(Behaviour { outcome: self.host.call(program, name, &input.arguments, &mut memory)?, memory })
        });
        behaviours.collect()
    }
}

fn compile(isa: &OwnedTargetIsa, spec: &Spec, functions: &[Function], route: Route) -> Result<Compiled> {
    let outrigger = Outrigger::new(isa.clone(), spec.clone())?;
    let (mut program, mut name) = (Program::new(outrigger.clone()), functions[0].name.to_string());
    let (reports, usage) = bounds::measure(|| match route {
        Route::Context => functions.iter().map(|func| program.add(func)).collect::<Result<Vec<_>>>(),
        Route::Module => {
            let compiled = object_file::compile(&outrigger, functions)?;
            name = compiled[0].0.func.name.to_string();
            compiled.into_iter().map(|(ctx, report)| program.add_compiled(&ctx).map(|()| report)).collect()
        }
    });
    let mut reports = reports?;
    reports.iter().try_for_each(rules::ensure_no_fallback)?;
    program.export(&functions[0])?;
    program.enforces_bti = has_every_landing_pad(isa, functions, &reports[0]);
    Ok(Compiled { program, name, report: reports.swap_remove(0), usage })
}

/// Cranelift itself leaves out two: that of a table's default in its own emitter, from 0.135.7, and that of a `tail`
/// function which signs its return address.
fn has_every_landing_pad(isa: &OwnedTargetIsa, functions: &[Function], report: &Report) -> bool {
    let asks_for_tier = |remark: &Remark| rules::REQUESTS.iter().any(|request| request.0 == remark.rule());
    let is_inspected = isa.flags().machine_code_cfg_info() || isa.flags().bb_padding_log2_minus_one() > 0;
    let signs_tail = has_feature(&**isa, "sign_return_address")
        && functions.iter().any(|func| func.signature.call_conv == CallConv::Tail);
    has_feature(&**isa, "use_bti") && report.remarks().iter().any(asks_for_tier) && !is_inspected && !signs_tail
}

pub(crate) fn compare(off: &Behaviour, on: &Behaviour, exact_memory: bool) -> Result<()> {
    let same_bits = |a: &[DataValue], b: &[DataValue]| a.iter().zip(b).all(|(a, b)| a.bitwise_eq(b));
    match (&off.outcome, &on.outcome) {
        (Outcome::Returned(a), Outcome::Returned(b)) if same_bits(a, b) => {}
        (Outcome::Trapped(a), Outcome::Trapped(b)) if a == b => {}
        (off, on) => bail!("off gives {off:x?}, and on gives {on:x?}"),
    }
    if exact_memory && off.memory != on.memory {
        let mut message = format!("after {:x?}, memory differs:", off.outcome);
        let bytes = off.memory.iter().zip(&on.memory).enumerate();
        for (offset, (off, on)) in bytes.filter(|(_, (off, on))| off != on).take(16) {
            write!(message, " [{offset}] {off:02x}/{on:02x}")?;
        }
        bail!(message);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::ir::TrapCode;

    use super::*;

    #[test]
    fn each_kind_of_difference_is_noticed() {
        let returned =
            |value, byte| Behaviour { outcome: Outcome::Returned(vec![DataValue::I64(value)]), memory: vec![byte] };
        let trapped =
            |code, byte| Behaviour { outcome: Outcome::Trapped(TrapCode::unwrap_user(code)), memory: vec![byte] };
        assert!(compare(&returned(1, 0), &returned(1, 0), true).is_ok());
        assert!(compare(&returned(1, 0), &returned(2, 0), true).is_err());
        assert!(compare(&returned(1, 0), &returned(1, 1), true).is_err());
        assert!(compare(&returned(1, 0), &trapped(1, 0), true).is_err());
        assert!(compare(&trapped(1, 0), &trapped(2, 0), true).is_err());
        assert!(compare(&trapped(1, 0), &trapped(1, 1), true).is_err());
    }
}
