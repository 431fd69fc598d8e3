//! What our register allocator and block placement emit, and when they stand aside.

use std::path::Path;

use anyhow::Result;
use cranelift_codegen::ir::{Function, RelSourceLoc, Value, ValueLabel, ValueLabelAssignments, ValueLabelStart};
use cranelift_codegen::{Context, LabelValueLoc};
use outrigger::Outrigger;
use outrigger_exec::{ClifFile, Machine};
use outrigger_testkit::machine_code::{AVX2, Listing, isa_with};

use crate::{can_check_backend, function};

/// Twelve values live round a loop that seldom calls, and is left with their sum.
fn rare_call() -> String {
    let each = |line: &dyn Fn(usize) -> String| (10..22).map(line).collect::<String>();
    let (loads, sums) = (
        each(&|index| format!("v{index} = load.i64 v0+{}\n", 8 * index)),
        each(&|index| format!("v{} = iadd v{}, v{index}\n", index + 21, index + 20)),
    );
    format!(
        "function %f(i64, i64) -> i64 {{\nfn0 = %g()\nblock0(v0: i64, v1: i64):\n{loads}jump block1(v1)
        block1(v30: i64):\n{sums}brif v42, block3, block2
        block2 cold:\ncall fn0()\njump block3
        block3:\nv43 = icmp slt v42, v1\nbrif v43, block1(v42), block4\nblock4:\nreturn v42\n}}"
    )
}

fn disassembly(machine: &Machine, func: Function, spec: &str) -> Result<String> {
    let isa = isa_with(machine, &["opt_level=speed"], if machine.is_x64() { AVX2 } else { &[] });
    let mut ctx = Context::for_function(func);
    ctx.set_disasm(true);
    Ok(Outrigger::new(isa, spec.parse()?)?.compile(&mut ctx)?.vcode.clone().unwrap())
}

#[test]
fn a_rare_call_costs_its_loop_no_spill_code() -> Result<()> {
    for machine in Machine::both().into_iter().filter(|_| can_check_backend()) {
        let text = disassembly(&machine, function(&rare_call()), "regalloc+layout+verify")?;
        let header = text.split("block1:").nth(1).unwrap().split("block").next().unwrap();
        assert!(header.lines().count() > 12 && !header.contains("sp"), "{text}");
    }
    Ok(())
}

#[test]
fn handlers_get_copies_of_the_dispatch_with_a_clamp_only_where_it_is_needed() -> Result<()> {
    let file = ClifFile::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("backend/tables.clif"))?;
    for machine in Machine::both().into_iter().filter(|_| can_check_backend()) {
        let [jump, clamp] = if machine.is_x64() { ["jmpq *", "cmov"] } else { ["br x", "csel"] };
        for (function, is_clamped) in file.functions.iter().zip([false, true]) {
            let text = disassembly(&machine, function.func.clone(), "on+verify")?;
            let [jumps, clamps] = [jump, clamp].map(|mnemonic| text.matches(mnemonic).count());
            assert!(jumps >= 7 && clamps == if is_clamped { jumps } else { 0 }, "{text}");
        }
    }
    Ok(())
}

#[test]
fn on_x86_64_a_reload_is_a_memory_operand() -> Result<()> {
    let terms = 10..40;
    let loads: String = terms.clone().map(|index| format!("v{index} = load.i64 v0+{}\n", 8 * index)).collect();
    let sums: String = terms.map(|index| format!("v{} = isub v{}, v{index}\n", index + 41, index + 40)).collect();
    let func = function(&format!(
        "function %f(i64, i64) -> i64 {{\nblock0(v0: i64, v50: i64):\n{loads}fence\n{sums}return v80\n}}"
    ));
    let isa = isa_with(&"x86_64".parse()?, &[], AVX2);
    if can_check_backend() {
        let [ours, regalloc2] = ["regalloc+verify", "off"].map(|spec| Listing::of(&func, &isa, spec).unwrap());
        assert!(ours.0.len() + 10 < regalloc2.0.len(), "{ours}");
    }
    Ok(())
}

#[test]
fn on_x86_64_a_store_is_forwarded_to_the_load_that_follows_it_in_a_copy() -> Result<()> {
    let file = ClifFile::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("backend/scalars.clif"))?;
    let func = &file.functions.iter().find(|it| it.func.name.to_string().contains("copied_return")).unwrap().func;
    if can_check_backend() {
        for (spec, loads) in [("on+verify", 1), ("no-peephole", 2)] {
            let text = disassembly(&"x86_64".parse()?, func.clone(), spec)?;
            assert_eq!(text.matches("movl (%rdi)").count(), loads, "{text}");
        }
    }
    Ok(())
}

/// The first parameter has a label while it is an argument, crosses a call, and is returned.
#[test]
fn a_value_label_follows_its_value_through_our_allocator() -> Result<()> {
    let text = "function %f(i64) -> i64 system_v {\nfn0 = %g() system_v\nblock0(v0: i64):\ncall fn0()\nreturn v0\n}";
    for machine in Machine::both().into_iter().filter(|_| can_check_backend()) {
        let (mut ctx, label) = (Context::for_function(function(text)), ValueLabel::from_u32(7));
        ctx.func.collect_debug_info();
        let start = ValueLabelStart { from: RelSourceLoc::new(0), label };
        let labels = ctx.func.dfg.values_labels.as_mut().unwrap();
        labels.insert(Value::from_u32(0), ValueLabelAssignments::Starts(vec![start]));
        let isa = isa_with(&machine, &["opt_level=speed"], &[]);
        let report = Outrigger::new(isa.clone(), "on+verify".parse()?)?.compile_with_report(&mut ctx)?;
        assert!(report.remarks().iter().any(|remark| remark.rule() == "allocate-registers"), "{report}");

        let code = ctx.compiled_code().unwrap();
        let return_address = code.buffer.call_sites().next().unwrap().ret_addr;
        let ranges = &code.value_labels_ranges[&label];
        // It is in a slot or a register that the callee keeps, by their numbers in DWARF, when the call returns.
        let after_call = ranges.iter().find(|range| (range.start..range.end).contains(&return_address)).unwrap();
        let kept: &[u16] =
            if machine.is_x64() { &[3, 12, 13, 14, 15] } else { &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28] };
        match after_call.loc {
            LabelValueLoc::Reg(register) => assert!(kept.contains(&isa.map_regalloc_reg_to_dwarf(register)?)),
            LabelValueLoc::CFAOffset(offset) => assert!(offset < 0),
        }
        assert!(ranges.is_sorted_by(|a, b| a.end <= b.start), "{ranges:?}");
    }
    Ok(())
}

/// They are merged in place for lowering, in a form that means something else as CLIF.
#[test]
fn loops_of_256_bits_are_left_as_the_passes_made_them() -> Result<()> {
    if !can_check_backend() {
        return Ok(());
    }
    let file = ClifFile::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("backend/wide_loops.clif"))?;
    let machine = Machine::both().into_iter().find(Machine::is_x64).unwrap();
    let isa = isa_with(&machine, &["opt_level=speed"], AVX2);
    let (outrigger, mut paired) = (Outrigger::new(isa.clone(), "on".parse()?)?, 0);
    for function in &file.functions {
        let [mut optimised, mut compiled] = [(); 2].map(|()| Context::for_function(function.func.clone()));
        outrigger.optimize(&mut optimised)?;
        let report = outrigger.compile_with_report(&mut compiled)?;
        paired += report.remarks().iter().filter(|remark| remark.rule() == "pair-vectors").count();
        cranelift_codegen::verify_function(&compiled.func, &*isa)?;
        let blocks = |ctx: &Context| ctx.func.to_string().split_once("block0").unwrap().1.to_owned();
        assert_eq!(blocks(&compiled), blocks(&optimised));
    }
    assert!(paired > 0);
    Ok(())
}
