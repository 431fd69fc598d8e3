//! Compiles an expression in `x`, written in reverse Polish notation, and calls it.
//!
//! ```sh
//! cargo run -p outrigger-examples --bin expression-jit -- "x 1 + x 2 + * x 3 + * x 4 + *" 10
//! ```

use anyhow::{Context as _, Result, anyhow, ensure};
use cranelift_codegen::ir::{AbiParam, InstBuilder, Value, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use outrigger::Outrigger;

fn main() -> Result<()> {
    let [_, expression, x] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(anyhow!("usage: expression-jit EXPRESSION X"));
    };
    let module = JITModule::new(JITBuilder::new(default_libcall_names())?);

    // Outrigger's one line.
    let mut module = Outrigger::for_host("on".parse()?)?.wrap(module)?;

    let (mut ctx, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    ctx.func.signature.params.push(AbiParam::new(types::I64));
    ctx.func.signature.returns.push(AbiParam::new(types::I64));
    let id = module.declare_anonymous_function(&ctx.func.signature)?;
    let mut builder = FunctionBuilder::new(&mut ctx.func, &mut scratch);
    let block = builder.create_block();
    builder.append_block_params_for_function_params(block);
    builder.switch_to_block(block);
    let parameter = builder.block_params(block)[0];
    let result = translate(&mut builder, expression, parameter)?;
    builder.ins().return_(&[result]);
    builder.seal_all_blocks();
    builder.finalize(module.target_config());

    // Plain `define_function` does the same, and makes no report.
    print!("{}", module.define_function_with_report(id, &mut ctx)?);

    module.finalize_definitions()?;
    #[expect(unsafe_code, reason = "the function has this signature, and the module outlives the call")]
    let function: extern "C" fn(i64) -> i64 = unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    println!("{}", function(x.parse().with_context(|| format!("`{x}` is not a whole number"))?));
    Ok(())
}

fn translate(builder: &mut FunctionBuilder, expression: &str, x: Value) -> Result<Value> {
    let mut stack = Vec::new();
    for word in expression.split_whitespace() {
        let value = match word {
            "x" => x,
            "+" | "-" | "*" => {
                let (b, a) = stack.pop().zip(stack.pop()).with_context(|| format!("`{word}` needs two operands"))?;
                match word {
                    "+" => builder.ins().iadd(a, b),
                    "-" => builder.ins().isub(a, b),
                    _ => builder.ins().imul(a, b),
                }
            }
            _ => {
                builder.ins().iconst(types::I64, word.parse::<i64>().with_context(|| format!("unknown word `{word}`"))?)
            }
        };
        stack.push(value);
    }
    ensure!(stack.len() == 1, "the expression leaves {} values, and must leave one", stack.len());
    Ok(stack[0])
}
