//! Puts the register allocator to both checkers, and its own checker to planted faults.

use anyhow::{Result, anyhow};
use arbitrary::Unstructured;
use outrigger_regalloc::api::{Allocated, Machine, allocate};
use outrigger_regalloc::second_opinion;
use regalloc2::{Block, Function, Inst};

use crate::generate::Choices;
use crate::generate::abstract_code::AbstractCode;

pub(super) fn check(bytes: &[u8]) -> Result<()> {
    with_allocation(bytes, |code, _, allocated| {
        second_opinion::check(code, &code.env, &allocated).map_err(|errors| anyhow!("{errors:?}\n{code:?}"))
    })
}

fn with_allocation(bytes: &[u8], judge: impl FnOnce(&AbstractCode, Machine, Allocated) -> Result<()>) -> Result<()> {
    let code = AbstractCode::generate(&mut Choices(&mut Unstructured::new(bytes)));
    // Any blocks may be said to have no frame.
    let frameless: Vec<bool> = bytes.iter().rev().take(16).map(|byte| byte % 4 == 0).collect();
    // And any that is one of several successors may be a handler.
    let is_handler = |block: Block| match code.block_preds(block) {
        &[only] => code.block_succs(only).len() > 1 && bytes.get(block.index()).is_some_and(|byte| byte % 4 == 0),
        _ => false,
    };
    let handlers = Vec::from_iter((0..code.num_blocks()).map(Block::new).map(is_handler));
    let machine = Machine {
        handlers: &handlers,
        frameless: (&frameless, code.env.preferred_regs_by_class[0].into_iter().take(2).collect()),
        env: &code.env,
        callee_saved: code.env.non_preferred_regs_by_class[0] | code.env.non_preferred_regs_by_class[1],
        homes: code.env.preferred_regs_by_class[0].into_iter().take(bytes.len() % 3).collect(),
        frequencies: &code.frequencies,
        can_rematerialize: &|inst: Inst| code.insts[inst.index()].is_constant,
        can_fold: &|inst: Inst, operand| code.insts[inst.index()].folds == Some(operand),
        is_cold: bytes.len().is_multiple_of(5),
        small_limits: false,
    };
    judge(&code, machine, allocate(&code, machine).map_err(|declined| anyhow!("{declined:?}\n{code:?}"))?)
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;
    use fastrand::Rng;
    use outrigger_regalloc::check::check;
    use regalloc2::{Allocation, Edit, PReg, SpillSlot};

    use super::*;
    use crate::fuzz::{Fuzzer, Target};

    #[test]
    fn arbitrary_functions_pass_both_checkers() -> Result<()> {
        Fuzzer::default().check_seeds(Target::Regalloc, 0..1500)
    }

    /// The next register or slot.
    fn nudge(place: &mut Allocation) {
        *place = match place.as_reg() {
            Some(register) => Allocation::reg(PReg::new((register.hw_enc() + 1) % 5, register.class())),
            None => Allocation::stack(SpillSlot::new(place.as_stack().unwrap().index() + 1)),
        };
    }

    fn any<'a, T>(items: &'a mut [T], random: &mut Rng) -> Option<&'a mut T> {
        items.get_mut(random.usize(..items.len().max(1)))
    }

    type Plant = fn(&mut Allocated, &mut Rng) -> Option<()>;

    const FAULTS: [(&str, Plant); 8] = [
        ("an operand is elsewhere", |it, random| any(&mut it.output.allocs, random).map(nudge)),
        ("a move reads elsewhere", |it, random| {
            any(&mut it.output.edits, random).map(|(_, Edit::Move { from, .. })| nudge(from))
        }),
        ("a move writes elsewhere", |it, random| {
            any(&mut it.output.edits, random).map(|(_, Edit::Move { to, .. })| nudge(to))
        }),
        ("a move goes backwards", |it, random| {
            any(&mut it.output.edits, random).map(|(_, Edit::Move { from, to })| std::mem::swap(from, to))
        }),
        ("a move is lost", |it, random| {
            random.choice(0..it.output.edits.len()).map(|index| _ = it.output.edits.remove(index))
        }),
        ("a claim is false", |it, random| any(&mut it.claims, random).map(|(_, place)| nudge(place))),
        ("the frame is too small", |it, _| (it.output.num_spillslots > 1).then(|| it.output.num_spillslots /= 2)),
        ("another constant is made", |it, _| (it.rematerialized.len() > 1).then(|| it.rematerialized.rotate_left(1))),
    ];

    /// Some changes happen to do no harm. Ours may accept only those, by the judgement of regalloc2's.
    #[test]
    fn the_checker_rejects_each_planted_fault() -> Result<()> {
        for (name, plant) in FAULTS {
            let (mut planted, mut rejected) = (0, 0);
            for seed in 0..400 {
                with_allocation(&Target::Regalloc.seed(seed), |code, machine, mut allocated| {
                    if plant(&mut allocated, &mut Rng::with_seed(seed)).is_some() {
                        let is_accepted = check(code, machine, &allocated).is_ok();
                        ensure!(
                            !is_accepted || second_opinion::check(code, &code.env, &allocated).is_ok(),
                            "{name}, in seed {seed}"
                        );
                        (planted, rejected) = (planted + 1, rejected + u32::from(!is_accepted));
                    }
                    Ok(())
                })?;
            }
            ensure!(planted >= 50 && 2 * rejected > planted, "{name}: {rejected} of {planted}");
        }
        Ok(())
    }
}
