//! Writes an object file for aarch64 that defines `uint64_t read_big_endian(const uint8_t *)`, a byte at a time.
//! Outrigger makes that one load and one `rev`.
//!
//! ```sh
//! cargo run -p outrigger-examples --bin aarch64-object -- read.o
//! aarch64-linux-gnu-gcc -static examples/aarch64_main.c read.o -o read && qemu-aarch64 read
//! ```

use anyhow::{Context as _, Result};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, types};
use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use outrigger::Outrigger;

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("usage: aarch64-object OUT.o")?;
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    let isa = isa::lookup_by_name("aarch64-unknown-linux-gnu")?.finish(Flags::new(flags))?;
    let outrigger = Outrigger::new(isa, "on+cpu=neoverse-v2".parse()?)?;
    let mut module = ObjectModule::new(ObjectBuilder::new(outrigger.isa(), "read", default_libcall_names())?);

    let (mut ctx, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    ctx.func.signature.params.push(AbiParam::new(types::I64));
    ctx.func.signature.returns.push(AbiParam::new(types::I64));
    let id = module.declare_function("read_big_endian", Linkage::Export, &ctx.func.signature)?;
    let mut builder = FunctionBuilder::new(&mut ctx.func, &mut scratch);
    let block = builder.create_block();
    builder.append_block_params_for_function_params(block);
    builder.switch_to_block(block);
    let (bytes, mut word) = (builder.block_params(block)[0], builder.ins().iconst(types::I64, 0));
    for offset in 0..8 {
        let byte = builder.ins().uload8(types::I64, MemFlagsData::new(), bytes, offset);
        let shift = builder.ins().iconst(types::I32, i64::from(56 - 8 * offset));
        let placed = builder.ins().ishl(byte, shift);
        word = builder.ins().bor(word, placed);
    }
    builder.ins().return_(&[word]);
    builder.seal_all_blocks();
    builder.finalize(module.target_config());

    print!("{}", outrigger.define_function_with_report(&mut module, id, &mut ctx)?);
    Ok(std::fs::write(path, module.finish().emit()?)?)
}
