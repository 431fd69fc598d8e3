//! Describes a state machine, for the CLIF and the wasm generators to spell. Jump threading turns one into nested and
//! sibling loops, loops with several entries, and blocks that nothing reaches.

use super::Choices;

/// A branch on a state, with an arm for each of its values.
pub(crate) struct Dispatch {
    pub arms: Vec<Arm>,
    /// Two arms may also be a table.
    pub is_table: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Arm {
    /// Whether it stores something.
    pub has_effect: bool,
    /// Whether it counts a step, and leaves when none is left. Every cycle has one that does.
    pub counts: bool,
    /// The dispatch that it goes on to.
    pub target: usize,
    /// The state that it passes, or `None` for one that data decides.
    pub state: Option<usize>,
}

pub(crate) struct StateMachine {
    pub dispatches: Vec<Dispatch>,
    /// Whether the state is a variable in memory, and not a phi.
    pub is_in_memory: bool,
    pub steps: usize,
}

impl StateMachine {
    pub(crate) fn new(choices: &mut Choices) -> Self {
        let (count, width) = (choices.pick(&[2, 1, 2, 3]), choices.pick(&[2, 2, 2, 3, 10]));
        let dispatches = (0..count).map(|own| {
            let arms = (0..width).map(|index| {
                let target = if choices.one_in(5) { choices.below(count) } else { (own + 1) % count };
                // An interpreter's handlers seldom know what comes next.
                let state = match choices.below(if width > 3 { 40 } else { 8 }) {
                    0..5 => Some(index),
                    5 | 6 => Some(choices.below(width + 1)),
                    _ => None,
                };
                Arm { has_effect: !choices.one_in(3), counts: target <= own || choices.one_in(2), target, state }
            });
            Dispatch { arms: arms.collect(), is_table: width > 2 || choices.one_in(4) }
        });
        Self { dispatches: dispatches.collect(), is_in_memory: choices.one_in(3), steps: 1 + choices.below(12) }
    }
}
