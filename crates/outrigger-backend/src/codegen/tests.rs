//! Each step by itself, on hand-made VCode and machine code. The suite executes whole functions.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, TrapCode};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::Flags;

use super::*;
use crate::hints::BlockHints;

/// Calls only if its argument is not zero, and keeps that across the call.
const EARLY_EXIT: &str = "function %f(i64) -> i64 system_v {
    fn0 = colocated %g() system_v
    block0(v0: i64):
        brif v0, block1, block2
    block1:
        call fn0()
        return v0
    block2:
        return v0
    }";

fn isa(architecture: &str, settings: &[&str]) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    for setting in settings {
        let (name, value) = setting.split_once('=').unwrap();
        flags.set(name, value).unwrap();
    }
    let builder = cranelift_codegen::isa::lookup_by_name(&format!("{architecture}-unknown-linux-gnu")).unwrap();
    builder.finish(Flags::new(flags)).unwrap()
}

fn context(text: &str) -> Context {
    let mut ctx = Context::for_function(cranelift_reader::parse_functions(text).unwrap().remove(0));
    ctx.flowgraph();
    ctx.set_disasm(true);
    ctx
}

fn order(blocks: &[usize]) -> BlockHints {
    let mut hints = BlockHints::default();
    for &block in blocks {
        hints.push(Block::new(block), 1.0, std::iter::empty());
    }
    hints
}

fn listing(isa: &dyn TargetIsa, text: &str, hints: Hints) -> String {
    let mut ctx = context(text);
    let stencil = Tier::new(isa).unwrap().compile(&mut ctx, &hints, &mut Default::default()).unwrap();
    stencil.apply_params(&ctx.func.params).vcode.unwrap()
}

#[test]
fn an_order_must_have_each_block_once_and_after_its_dominator() {
    let domtree = context(EARLY_EXIT).domtree;
    assert!(block_order::is_valid(&order(&[0, 2, 1]), &domtree));
    for wrong in [&[1, 0, 2][..], &[0, 1], &[0, 1, 1], &[0, 1, 7]] {
        assert!(!block_order::is_valid(&order(wrong), &domtree), "{wrong:?}");
    }
}

#[cfg(patched_x64)]
mod x64 {
    use cranelift_codegen::doors::cranelift_assembler_x64 as asm;
    use cranelift_codegen::isa::x64::args::{Amode, CC, Gpr};
    use cranelift_codegen::isa::x64::inst::LabelUse;
    use cranelift_codegen::isa::x64::{Inst, external::AsmInst};
    use cranelift_codegen::machinst::{MachBuffer, MachInstEmit, Writable};

    use super::*;
    use crate::codegen::allocation::can_fold;
    use crate::codegen::regalloc2::{PReg, RegClass, VReg};
    use crate::codegen::target::{MachineInst, Placed, UpperHalf};

    fn external(inst: impl Into<AsmInst>) -> Inst {
        Inst::External { inst: inst.into() }
    }

    fn register(number: u8) -> Gpr {
        Gpr::unwrap_new(PReg::new(number.into(), RegClass::Int).into())
    }

    fn constant(number: u8, bits: u32) -> Inst {
        external(asm::inst::movl_oi::new(Writable::from_reg(register(number)), bits))
    }

    fn compare() -> Inst {
        external(asm::inst::cmpl_rm::new(register(1), register(2)))
    }

    fn trap() -> Inst {
        Inst::TrapIf { cc: CC::B, trap_code: TrapCode::HEAP_OUT_OF_BOUNDS }
    }

    /// The mnemonics that are left.
    fn after_peepholes(insts: impl IntoIterator<Item = Inst>) -> Vec<String> {
        let mut code =
            Vec::from_iter(insts.into_iter().map(|inst| Placed { inst, origin: None, encoding: Default::default() }));
        Inst::run_peepholes(&mut code);
        let texts = code.iter().map(|placed| placed.inst.pretty_print_inst(&mut Default::default()));
        texts.map(|text| text.split(' ').next().unwrap().to_owned()).filter(|word| word != "args").collect()
    }

    #[test]
    fn a_comparison_is_repeated_only_after_its_operand_is_written() {
        let with = |between| after_peepholes([compare(), trap(), between, compare(), trap()]);
        assert_eq!(with(constant(3, 7)), ["cmpl", "jb", "movl", "jb"]);
        assert_eq!(with(constant(2, 7)), ["cmpl", "jb", "movl", "cmpl", "jb"]);
    }

    #[test]
    fn zero_is_made_with_xor_only_where_the_flags_are_dead() {
        assert_eq!(
            after_peepholes([constant(3, 0), compare(), constant(0, 0), trap()]),
            ["xorl", "cmpl", "movl", "jb"]
        );
    }

    #[test]
    fn only_a_move_between_registers_is_a_zero_extension() {
        let (result, address) = (Writable::from_reg(register(0)), Amode::imm_reg(0, register(1).to_reg()));
        assert_eq!(external(asm::inst::movl_rm::new(result, register(1))).upper_half(), UpperHalf::Extension);
        assert_eq!(external(asm::inst::movl_rm::new(result, address.clone())).upper_half(), UpperHalf::Zero);
        assert_eq!(external(asm::inst::movq_rm::new(result, address)).upper_half(), UpperHalf::Unknown);
    }

    #[test]
    fn a_spill_slot_can_be_only_the_operand_that_may_be_memory() {
        let [left, right] = [1000, 1001].map(|number| Gpr::unwrap_new(VReg::new(number, RegClass::Int).into()));
        let compare = external(asm::inst::cmpl_rm::new(left, right));
        assert_eq!([0, 1].map(|operand| can_fold(&compare, operand)), [false, true]);
    }

    #[test]
    fn shortening_a_jump_moves_the_records_after_it() {
        let (mut code, chaos) = (MachBuffer::<Inst>::new(), &mut ControlPlane::default());
        let label = code.get_label();
        code.use_label_at_offset(2, label, LabelUse::JmpRel32);
        code.put_data(&[0x0f, 0x84, 0, 0, 0, 0]);
        code.add_trap(TrapCode::HEAP_OUT_OF_BOUNDS);
        code.put_data(&[0x0f, 0x0b]);
        code.bind_label(label, chaos);
        code.put1(0xc3);
        buffer::relax(&mut code, LabelUse::JmpRel32, &[], chaos);
        assert_eq!((&code.data[..], code.traps[0].offset), (&[0x74, 2, 0x0f, 0x0b, 0xc3][..], 2));
    }

    #[test]
    fn without_hints_the_code_is_cranelifts_own() {
        let (isa, mut ctx) = (isa("x86_64", &[]), context(EARLY_EXIT));
        let own = ctx.compile(&*isa, &mut Default::default()).unwrap().vcode.clone().unwrap();
        assert_eq!(listing(&*isa, EARLY_EXIT, Hints::default()), own);
    }

    #[test]
    fn a_frame_is_made_after_the_early_exit_unless_it_is_probed() {
        let saves_before_exit = |settings: &[&str]| {
            let hints = Hints { allocates: true, wraps_frame: true, blocks: order(&[0, 2, 1]), ..Hints::default() };
            let text = listing(&*isa("x86_64", settings), EARLY_EXIT, hints);
            text[..text.find("retq").unwrap()].matches("pushq").count()
        };
        assert_eq!(saves_before_exit(&[]), 1);
        assert_eq!(saves_before_exit(&["enable_probestack=true", "probestack_size_log2=4"]), 2);
    }
}

#[cfg(patched_aarch64)]
mod aarch64 {
    use super::*;
    use crate::rules::Rewrite;

    #[test]
    fn neighbouring_loads_are_paired_only_if_the_hints_ask() {
        const TEXT: &str = "function %f(i64) -> i64, i64 {
            block0(v0: i64):
                v1 = load.i64 notrap v0
                v2 = load.i64 notrap v0+8
                return v1, v2
            }";
        let (isa, hints) = (isa("aarch64", &[]), |pairs| Hints { selects: true, pairs, ..Hints::default() });
        assert_eq!([false, true].map(|pairs| listing(&*isa, TEXT, hints(pairs)).contains("ldp")), [false, true]);
        let remarks = Tier::new(&*isa).unwrap().remarks(&context(TEXT), &hints(true));
        assert!(matches!(remarks[..], [(_, Ok(Rewrite::PairLoads))]));
    }
}
