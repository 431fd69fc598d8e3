//! Every rule of the backend tier, in the spelling that Wasmtime's translator gives it: casts at each local, and bitwise
//! operations on bytes.

use std::path::Path;

use anyhow::{Result, ensure};
use cranelift_codegen::Context;
use outrigger::Outrigger;
use outrigger_exec::Machine;
use outrigger_testkit::machine_code::{EVEX_VNNI, isa_with};
use outrigger_wasm::{Binary, Translator};

use crate::can_check_backend;

const SUM_OF_WORDS: &str =
    "(local.set 3) (i32x4.splat (i32.add (i32.add (i32x4.extract_lane 0 D) (i32x4.extract_lane 1 D))
    (i32.add (i32x4.extract_lane 2 D) (i32x4.extract_lane 3 D))))";

/// The mnemonics on x86_64 and on aarch64, where `-` is any, and an expression of the vectors A, B and C and the words
/// X, Y and Z. `KEEP` passes the vector before it through a local.
const IDIOMS: &[(&str, &str, &str)] = &[
    ("vprold", "sri", "(v128.or (i32x4.shl A (i32.const 7)) (i32x4.shr_u A (i32.const 25)))"),
    ("vprolq", "sri", "(i64x2.shl A (i32.const 7)) KEEP (i64x2.shr_u A (i32.const 57)) v128.xor"),
    ("-", "sri", "(v128.or (i16x8.shl A (i32.const 3)) (i16x8.shr_u B (i32.const 13)))"),
    ("vpternlogd", "-", "(v128.xor A B) KEEP C v128.and"),
    ("vpdpwssd", "-", "(i32x4.dot_i16x8_s A B) KEEP C i32x4.add"),
    ("vpsadbw", "uaddlv", "(i32x4.extadd_pairwise_i16x8_u (i16x8.extadd_pairwise_i8x16_u A)) SUM"),
    ("-", "addv", "A SUM"),
    ("-", "uabd", "(v128.or (i16x8.sub_sat_u A B) (i16x8.sub_sat_u B A))"),
    ("-", "sabd", "(i32x4.max_s A B) KEEP (i32x4.min_s A B) i32x4.sub"),
    ("-", "uaba", "(v128.or (i16x8.sub_sat_u A B) (i16x8.sub_sat_u B A)) KEEP C i16x8.add"),
    ("-", "uabdl", "(i32x4.extend_low_i16x8_u (v128.or (i16x8.sub_sat_u A B) (i16x8.sub_sat_u B A)))"),
    ("-", "sabdl2", "(i16x8.abs (i16x8.sub (i16x8.extend_high_i8x16_s A) (i16x8.extend_high_i8x16_s B)))"),
    ("-", "uabal", "(i8x16.sub (i8x16.max_u A B) (i8x16.min_u A B)) KEEP i16x8.extend_low_i8x16_u C i16x8.add"),
    ("-", "mla", "(i32x4.mul A B) KEEP C i32x4.add"),
    ("-", "mls", "C (i16x8.mul A B) KEEP i16x8.sub"),
    ("-", "umlal", "(i64x2.extmul_low_i32x4_u A B) KEEP C i64x2.add"),
    ("-", "smlsl2", "C (i32x4.extmul_high_i16x8_s A B) KEEP i32x4.sub"),
    ("-", "uaddl", "(i16x8.extend_low_i8x16_u A) KEEP (i16x8.extend_low_i8x16_u B) i16x8.add"),
    ("-", "ssubl", "(i32x4.sub (i32x4.extend_low_i16x8_s A) (i32x4.extend_low_i16x8_s B))"),
    ("-", "saddw2", "(i32x4.extend_high_i16x8_s A) KEEP B i32x4.add"),
    ("-", "usubw", "(i16x8.sub B (i16x8.extend_low_i8x16_u A))"),
    ("-", "uadalp", "(i32x4.extadd_pairwise_i16x8_u A) KEEP B i32x4.add"),
    ("-", "usra", "(i32x4.shr_u A (i32.const 3)) KEEP B i32x4.add"),
    ("-", "ssra", "(i64x2.add B (i64x2.shr_s A (i32.const 3)))"),
    (
        "-",
        "udot",
        "(i32x4.add (i32x4.extadd_pairwise_i16x8_u (i16x8.extmul_low_i8x16_u A B))
            (i32x4.extadd_pairwise_i16x8_u (i16x8.extmul_high_i8x16_u A B))) SUM",
    ),
    ("-", "ldp q", "(v128.xor (v128.load (i32.wrap_i64 X)) (v128.load offset=16 (i32.wrap_i64 X)))"),
    ("vmovss", "ldr s", "(i16x8.add A (v128.load32_zero (i32.wrap_i64 X)))"),
    (
        "adcq",
        "adcs",
        "(local.set 7 (i64.add X Y)) (local.set 8 (i64.add (local.get 7) (i64.extend_i32_u (i64.lt_u Z X))))
        (i64x2.replace_lane 1 (i64x2.splat (local.get 8))
            (i64.extend_i32_u (i32.or (i64.lt_u (local.get 7) X) (i64.lt_u (local.get 8) (local.get 7)))))",
    ),
];

fn assembly(machine: &Machine, expression: &str) -> Result<String> {
    let mut body = expression.replace("SUM", SUM_OF_WORDS).replace("KEEP", "(local.set 3) (local.get 3)");
    for (name, local) in ["A", "B", "C", "D", "X", "Y", "Z"].into_iter().zip(0..) {
        body = body.replace(name, &format!("(local.get {local})"));
    }
    let text = format!(
        "(module (memory 1) (func (param v128 v128 v128 v128 i64 i64 i64) (result v128) (local i64 i64) {body}))"
    );
    let features = if machine.is_x64() { EVEX_VNNI } else { &["has_dotprod"] };
    let (binary, isa) =
        (Binary::parse(Path::new("f.wat"), text.as_bytes())?, isa_with(machine, &["opt_level=speed"], features));
    let mut ctx = Context::for_function(Translator::new(&binary, &*isa, Default::default())?.translate(0)?);
    ctx.set_disasm(true);
    let outrigger = Outrigger::new(isa, "on+verify+linear-memory".parse()?)?;
    Ok(outrigger.compile(&mut ctx)?.vcode.clone().unwrap_or_default())
}

#[test]
fn each_rule_fires() -> Result<()> {
    for &(x64, aarch64, expression) in if can_check_backend() { IDIOMS } else { &[] } {
        for (machine, mnemonic) in Machine::both().iter().zip([x64, aarch64]).filter(|(_, mnemonic)| *mnemonic != "-") {
            let assembly = assembly(machine, expression)?;
            let is_there = assembly.lines().any(|line| line.trim_start().starts_with(mnemonic));
            ensure!(is_there, "no {mnemonic} for {expression}:\n{assembly}");
        }
    }
    Ok(())
}

#[test]
fn a_read_modify_write_stays_one_instruction() -> Result<()> {
    let binary = Binary::parse(Path::new("f.wat"), include_bytes!("../faults/read-modify-write.wat"))?;
    let isa = isa_with(&"x86_64".parse()?, &["opt_level=speed"], &[]);
    let (translator, outrigger) =
        (Translator::new(&binary, &*isa, Default::default())?, Outrigger::new(isa.clone(), "on".parse()?)?);
    for (index, fused) in ["addl $0x1, 0xc(", "addl %", "orq $0x8, 0x10(", "addl $0x1, 0x400("].into_iter().enumerate()
    {
        let mut ctx = Context::for_function(translator.translate(index)?);
        ctx.set_disasm(true);
        let assembly = outrigger.compile(&mut ctx)?.vcode.clone().unwrap_or_default();
        ensure!(assembly.lines().any(|line| line.contains(fused) && line.ends_with(')')), "{assembly}");
    }
    Ok(())
}
