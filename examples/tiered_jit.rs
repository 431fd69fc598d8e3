//! A JIT with two tiers. Its interpreter counts a branch, and gives the counts to the compiler with `BranchCounts`.
//!
//! ```sh
//! cargo run -p outrigger-examples --bin tiered-jit
//! ```

use anyhow::Result;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, BlockArg, InstBuilder, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use outrigger::{BranchCounts, Outrigger};

const WARM_UP: u64 = 1000;

fn main() -> Result<()> {
    // The first tier runs `if x < 0 { -x } else { x }`, and counts how the branch goes.
    let inputs = (0..WARM_UP).map(|call| call.wrapping_mul(0x9e37_79b9_7f4a_7c15) as i64);
    let taken = inputs.filter(|&x| x < 0).count() as u64;

    let outrigger = Outrigger::for_host("on".parse()?)?;
    let mut module = JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names()));
    let (mut ctx, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    (ctx.func.signature.params, ctx.func.signature.returns) =
        (vec![AbiParam::new(types::I64)], vec![AbiParam::new(types::I64)]);
    let mut builder = FunctionBuilder::new(&mut ctx.func, &mut scratch);
    let [entry, negative, done] = [(); 3].map(|()| builder.create_block());
    let [x, result] = [entry, done].map(|block| builder.append_block_param(block, types::I64));
    builder.switch_to_block(entry);
    let zero = builder.ins().iconst(types::I64, 0);
    let is_negative = builder.ins().icmp(IntCC::SignedLessThan, x, zero);
    let branch = builder.ins().brif(is_negative, negative, &[], done, &[BlockArg::from(x)]);
    builder.switch_to_block(negative);
    let negated = builder.ins().ineg(x);
    builder.ins().jump(done, &[BlockArg::from(negated)]);
    builder.switch_to_block(done);
    builder.ins().return_(&[result]);
    builder.seal_all_blocks();
    builder.finalize(module.target_config());

    // The branch goes both ways, so it becomes a `select`.
    let mut counts = BranchCounts::new(WARM_UP);
    counts.set(branch, [taken, WARM_UP - taken]);
    counts.attach(&mut ctx.func);

    let id = module.declare_anonymous_function(&ctx.func.signature)?;
    print!("{}", outrigger.define_function_with_report(&mut module, id, &mut ctx)?);
    module.finalize_definitions()?;
    #[expect(unsafe_code, reason = "the function has this signature, and the module outlives the call")]
    let magnitude: extern "C" fn(i64) -> i64 = unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    println!("{}", magnitude(-42));
    Ok(())
}
