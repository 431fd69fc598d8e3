//! Spells a state machine as a compiler does when its source has `goto`: a loop round a `block` for each dispatch.

use std::fmt::Write;

use crate::generate::Choices;
use crate::generate::state_machine::StateMachine;

pub(super) const LOCALS: &str = "(local $state i32) (local $steps i32) (local $hash i32)";

/// It leaves a hash of the arms that ran in `$x0`.
pub(super) fn statement(choices: &mut Choices) -> String {
    let plan = StateMachine::new(choices);
    let from_data =
        |width: usize| format!("(i32.shr_u (local.get $hash) (i32.const {}))", 32 - width.next_power_of_two().ilog2());
    let mut body = String::new();
    for (own, dispatch) in plan.dispatches.iter().enumerate() {
        let labels = String::from_iter((0..dispatch.arms.len()).map(|arm| format!(" $arm{arm}")));
        let mut text = match dispatch.is_table {
            true => format!("(br_table{labels} (local.get $state))"),
            false => "(br_if $arm1 (local.get $state))".into(),
        };
        for (number, arm) in dispatch.arms.iter().enumerate() {
            text = format!("(block $arm{number} {text})\n");
            _ = write!(text, "(local.set $hash (i32.mul (local.get $hash) (i32.const {})))", 0x1e37_79b1 + 2 * number);
            if arm.has_effect {
                text += "(i32.store (local.get $q) (local.get $hash))";
            }
            if arm.counts {
                text += "(br_if $exit (i32.eqz (local.tee $steps (i32.sub (local.get $steps) (i32.const 1)))))";
            }
            let state = arm.state.map_or(from_data(dispatch.arms.len()), |state| format!("(i32.const {state})"));
            // Only the first dispatch can be reached from below.
            let target = if arm.target > own { arm.target } else { 0 };
            _ = write!(text, "(local.set $state {state}) (br $dispatch{target})");
        }
        body = if own == 0 { text } else { format!("(block $dispatch{own} {body})\n{text}") };
    }
    format!(
        "(local.set $hash (i32.wrap_i64 (local.get $x0))) (local.set $steps (i32.const {})) (local.set $state {})
  (block $exit (loop $dispatch0 {body})) (local.set $x0 (i64.extend_i32_u (local.get $hash)))",
        plan.steps,
        from_data(plan.dispatches[0].arms.len())
    )
}
