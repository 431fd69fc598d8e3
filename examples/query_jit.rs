//! Compiles three queries over columns as a database's JIT would, and times each with Outrigger off and on.
//!
//! ```sh
//! cargo run --release -p outrigger-examples --bin query-jit
//! ```

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, TrapCode, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use outrigger::Outrigger;

/// A batch fits the second-level cache, as an engine's do.
const ROWS: usize = 1 << 15;
const SCANS: usize = 200;

#[derive(Clone, Copy, Debug)]
enum Query {
    /// `SELECT SUM(price)`, where a bitmap says which prices are not null.
    SumOfNullable,
    /// The same without nulls. An overflow is an error.
    CheckedSum,
    /// `SELECT SUM(price) WHERE discount < 0`.
    FilteredSum,
}

/// Takes the prices, the bitmap or the discounts, and the number of rows.
type Scan = extern "C" fn(*const i32, *const i32, usize) -> i64;

fn main() -> Result<()> {
    let mut state = 1u64;
    let [prices, other] = [(); 2].map(|()| {
        Vec::from_iter((0..ROWS).map(|_| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 32) as i32
        }))
    });
    for query in [Query::SumOfNullable, Query::CheckedSum, Query::FilteredSum] {
        let (mut times, mut sums) = ([Duration::MAX; 2], [0; 2]);
        let [(off, _), (on, is_vectorised)] = [compile(query, "off")?, compile(query, "on")?];
        for (index, scan) in [off, on].into_iter().enumerate().cycle().take(2 * SCANS) {
            let started = Instant::now();
            sums[index] = scan(prices.as_ptr(), other.as_ptr(), ROWS);
            times[index] = times[index].min(started.elapsed());
        }
        ensure!(sums[0] == sums[1], "{query:?} gives {sums:?}");
        let (form, speed) = (if is_vectorised { "vectorised" } else { "scalar" }, times[0].div_duration_f64(times[1]));
        println!("{query:?} = {}: {form}, {speed:.1} times as fast", sums[0]);
    }
    Ok(())
}

/// Also gives whether the loop was vectorised.
fn compile(query: Query, spec: &str) -> Result<(Scan, bool)> {
    let outrigger = Outrigger::for_host(spec.parse()?)?;
    let mut module = outrigger.wrap(JITModule::new(JITBuilder::with_isa(outrigger.isa(), default_libcall_names())))?;

    let (mut ctx, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    ctx.func.signature.params.extend([AbiParam::new(I64); 3]);
    ctx.func.signature.returns.push(AbiParam::new(I64));
    let id = module.declare_anonymous_function(&ctx.func.signature)?;
    let mut builder = FunctionBuilder::new(&mut ctx.func, &mut scratch);
    scan_rows(&mut builder, query);
    builder.seal_all_blocks();
    builder.finalize(module.target_config());

    let report = module.define_function_with_report(id, &mut ctx)?;
    module.finalize_definitions()?;
    #[expect(unsafe_code, reason = "the function has this signature, and its memory is never freed")]
    let scan: Scan = unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    Ok((scan, report.remarks().iter().any(|remark| remark.rule() == "vectorise-loop")))
}

fn scan_rows(builder: &mut FunctionBuilder, query: Query) {
    let [entry, header, body, next, exit] = [(); 5].map(|()| builder.create_block());
    builder.append_block_params_for_function_params(entry);
    let [prices, other, rows] = [0, 1, 2].map(|index| builder.block_params(entry)[index]);
    let [row, sum] = [(); 2].map(|()| builder.append_block_param(header, I64));
    let next_sum = builder.append_block_param(next, I64);

    builder.switch_to_block(entry);
    let zero = builder.ins().iconst(I64, 0);
    builder.ins().jump(header, &[zero.into(), zero.into()]);

    builder.switch_to_block(header);
    let has_rows = builder.ins().icmp(IntCC::UnsignedLessThan, row, rows);
    builder.ins().brif(has_rows, body, &[], exit, &[]);

    builder.switch_to_block(body);
    let total = match query {
        Query::SumOfNullable => {
            let (is_valid, price) = (bit(builder, other, row), element(builder, prices, row));
            let term = builder.ins().select(is_valid, price, zero);
            builder.ins().iadd(sum, term)
        }
        Query::CheckedSum => {
            let price = element(builder, prices, row);
            let (total, overflows) = builder.ins().sadd_overflow(sum, price);
            builder.ins().trapnz(overflows, TrapCode::INTEGER_OVERFLOW);
            total
        }
        Query::FilteredSum => {
            let (discount, selected) = (element(builder, other, row), builder.create_block());
            let passes = builder.ins().icmp(IntCC::SignedLessThan, discount, zero);
            builder.ins().brif(passes, selected, &[], next, &[sum.into()]);
            builder.switch_to_block(selected);
            let price = element(builder, prices, row);
            builder.ins().iadd(sum, price)
        }
    };
    builder.ins().jump(next, &[total.into()]);

    builder.switch_to_block(next);
    let one = builder.ins().iconst(I64, 1);
    let next_row = builder.ins().iadd(row, one);
    builder.ins().jump(header, &[next_row.into(), next_sum.into()]);

    builder.switch_to_block(exit);
    builder.ins().return_(&[sum]);
}

fn element(builder: &mut FunctionBuilder, column: Value, row: Value) -> Value {
    let size = builder.ins().iconst(I64, I32.bytes() as i64);
    let offset = builder.ins().imul(row, size);
    let address = builder.ins().iadd(column, offset);
    builder.ins().sload32(MemFlagsData::trusted(), address, 0)
}

fn bit(builder: &mut FunctionBuilder, bitmap: Value, row: Value) -> Value {
    let [one, three, seven] = [1, 3, 7].map(|number| builder.ins().iconst(I64, number));
    let (offset, position) = (builder.ins().ushr(row, three), builder.ins().band(row, seven));
    let address = builder.ins().iadd(bitmap, offset);
    let byte = builder.ins().uload8(I64, MemFlagsData::trusted(), address, 0);
    let shifted = builder.ins().ushr(byte, position);
    builder.ins().band(shifted, one)
}
