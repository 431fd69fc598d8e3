//! A second opinion from Cranelift's interpreter, which shares nothing with lowering.

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use cranelift_interpreter::address::{Address, AddressRegion, AddressSize};
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterState};
use cranelift_interpreter::step::ControlFlow;
use outrigger::Outrigger;
use outrigger_exec::{MEMORY_SIZE, Outcome, without_panicking};

use crate::generate::{Case, Input};
use crate::oracle::{Behaviour, Oracle, compare};

/// Whether the case could be checked. The interpreter lacks some instructions and has no faults, so it is heard only
/// where it agrees with the machine on the function as it was.
pub(crate) fn check(oracle: &mut Oracle, case: &Case) -> Result<bool> {
    let input = &case.inputs[..1];
    let native = oracle.run(&case.isa, &"off".parse()?, &case.functions, input)?.0.remove(0);
    if interpret(&case.functions[0], &case.functions[1..], &input[0])
        .is_none_or(|before| compare(&native, &before, true).is_err())
    {
        return Ok(false);
    }
    let mut ctx = Context::for_function(case.functions[0].clone());
    Outrigger::new(case.isa.clone(), case.spec.clone())?.optimize(&mut ctx)?;
    let Some(after) = interpret(&ctx.func, &case.functions[1..], &input[0]) else { return Ok(false) };
    compare(&native, &after, true).with_context(|| format!("in the interpreter:\n{}", ctx.func))?;
    Ok(true)
}

/// The interpreter has only a stack, so the memory lies at the bottom of it.
fn interpret(func: &Function, callees: &[Function], input: &Input) -> Option<Behaviour> {
    // `Interpreter` keeps its state to itself, so the memory is read back by a function.
    let (reader, mut functions) = (reader(), FunctionStore::default());
    for func in [func, &reader].into_iter().chain(callees) {
        functions.add(func.name.to_string(), func);
    }
    let state =
        InterpreterState { functions, stack: input.memory.clone(), frame_offset: MEMORY_SIZE, ..Default::default() };
    let mut arguments = input.arguments.clone();
    arguments[0] = DataValue::try_from(Address::from_parts(AddressSize::_64, AddressRegion::Stack, 0, 0).ok()?).ok()?;
    let mut interpreter = Interpreter::new(state);
    let run = || {
        let ControlFlow::Return(results) = interpreter.call_by_name(&func.name.to_string(), &arguments).ok()? else {
            return None;
        };
        let mut memory = input.memory.clone();
        for (chunk, offset) in memory[..crate::generate::LOG.start].chunks_mut(16).zip((0..).step_by(16)) {
            let ControlFlow::Return(read) =
                interpreter.call_by_name("%reader", &[arguments[0].clone(), DataValue::I64(offset)]).ok()?
            else {
                return None;
            };
            read[0].write_to_slice_le(chunk);
        }
        Some(Behaviour { outcome: Outcome::Returned(results.into_vec()), memory })
    };
    without_panicking(run).ok()?
}

fn reader() -> Function {
    let text = "function %reader(i64, i64) -> i128 {
        block0(v0: i64, v1: i64):
            v2 = iadd v0, v1
            v3 = load.i128 v2
            return v3
        }";
    cranelift_reader::parse_functions(text).expect("the text is valid").remove(0)
}
