//! Finds the global that a function changes and then puts back, as compilers do with their shadow stack's pointer.
//!
//! ```text
//! global.get 0; i32.const 16; i32.sub; local.tee 3; global.set 0
//! ...
//! local.get 3; i32.const 16; i32.add; global.set 0
//! ```
//!
//! It follows one global through the structured control flow, as an offset from its value at the entry. Every call is taken
//! to leave it as it was. The call graph then checks that.

use wasmparser::{Catch as Clause, FunctionBody, Operator, Result};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unreached,
    Offset(i32),
    Unknown,
}

impl State {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unreached, any) | (any, Self::Unreached) => any,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }
}

struct Label {
    /// Of the branches to it, so far. For a loop, the state at its start.
    state: State,
    is_loop: bool,
    /// For an `if` that has had no `else`, the state at its start.
    otherwise: State,
}

/// What is on top of the operand stack.
#[derive(Clone, Copy)]
enum Top {
    Other,
    Offset(i32),
    /// That, and a constant above it.
    OffsetAndConstant(i32, i32),
}

struct Walk {
    global: u32,
    state: State,
    top: Top,
    /// The function's own comes first.
    labels: Vec<Label>,
    /// The locals that got an offset before any control flow.
    locals: Vec<(u32, i32)>,
    is_at_start: bool,
}

/// Caps those locals.
const MAX_LOCALS: usize = 4;

/// Whether the function returns only with `global` as it found it.
pub(super) fn restores(code: &FunctionBody, global: u32) -> Result<bool> {
    let labels = vec![Label { state: State::Unreached, is_loop: false, otherwise: State::Unreached }];
    let mut walk =
        Walk { global, state: State::Offset(0), top: Top::Other, labels, locals: Vec::new(), is_at_start: true };
    for operator in code.get_operators_reader()? {
        if walk.step(operator?).is_none() {
            return Ok(false);
        }
    }
    Ok(walk.state.join(State::Offset(0)) == State::Offset(0))
}

impl Walk {
    /// `None` if it cannot be followed.
    fn step(&mut self, operator: Operator) -> Option<()> {
        use Operator::*;
        let top = std::mem::replace(&mut self.top, Top::Other);
        match (operator, top) {
            (GlobalGet { global_index }, _) if global_index == self.global => {
                if let State::Offset(offset) = self.state {
                    self.top = Top::Offset(offset);
                }
            }
            (GlobalSet { global_index }, _) if global_index == self.global && self.state != State::Unreached => {
                self.state = if let Top::Offset(offset) = top { State::Offset(offset) } else { State::Unknown };
            }
            (LocalGet { local_index }, _) => {
                if let Some(&(_, offset)) = self.locals.iter().find(|local| local.0 == local_index) {
                    self.top = Top::Offset(offset);
                }
            }
            (LocalSet { local_index }, _) => self.set_local(local_index, top)?,
            (LocalTee { local_index }, _) => {
                self.set_local(local_index, top)?;
                self.top = if let Top::Offset(_) = top { top } else { Top::Other };
            }
            (I32Const { value }, Top::Offset(offset)) => self.top = Top::OffsetAndConstant(offset, value),
            (I32Add, Top::OffsetAndConstant(offset, value)) => self.top = Top::Offset(offset.wrapping_add(value)),
            (I32Sub, Top::OffsetAndConstant(offset, value)) => self.top = Top::Offset(offset.wrapping_sub(value)),
            (other, _) => self.control(other)?,
        }
        Some(())
    }

    /// A local that is followed must never change, since what is known of it holds on every path.
    fn set_local(&mut self, index: u32, value: Top) -> Option<()> {
        if self.locals.iter().any(|local| local.0 == index) {
            return None;
        }
        if let (Top::Offset(offset), true) = (value, self.is_at_start && self.locals.len() < MAX_LOCALS) {
            self.locals.push((index, offset));
        }
        Some(())
    }

    fn control(&mut self, operator: Operator) -> Option<()> {
        use Operator::*;
        match operator {
            Block { .. } => self.open(State::Unreached, false, State::Unreached),
            Loop { .. } => self.open(self.state, true, State::Unreached),
            If { .. } => self.open(State::Unreached, false, self.state),
            TryTable { try_table } => {
                for catch in try_table.catches {
                    let (Clause::One { label, .. }
                    | Clause::OneRef { label, .. }
                    | Clause::All { label }
                    | Clause::AllRef { label }) = catch;
                    self.branch(label, State::Unknown)?;
                }
                self.open(State::Unreached, false, State::Unreached);
            }
            Else => {
                self.branch(0, self.state)?;
                self.state = std::mem::replace(&mut self.labels.last_mut()?.otherwise, State::Unreached);
            }
            End => {
                let label = self.labels.pop()?;
                self.state =
                    self.state.join(label.otherwise).join(if label.is_loop { State::Unreached } else { label.state });
            }
            BrIf { relative_depth } => self.branch(relative_depth, self.state)?,
            Br { relative_depth } => self.jump([relative_depth])?,
            BrTable { targets } => self.jump(targets.targets().map_while(Result::ok).chain([targets.default()]))?,
            Return | ReturnCall { .. } | ReturnCallIndirect { .. } | ReturnCallRef { .. } => {
                self.jump([self.labels.len().checked_sub(1)? as u32])?
            }
            Unreachable | Throw { .. } | ThrowRef => self.jump([])?,
            _ => {}
        }
        Some(())
    }

    fn open(&mut self, state: State, is_loop: bool, otherwise: State) {
        self.is_at_start = false;
        self.labels.push(Label { state, is_loop, otherwise });
    }

    fn branch(&mut self, depth: u32, state: State) -> Option<()> {
        let position = self.labels.len().checked_sub(1 + depth as usize)?;
        let label = &mut self.labels[position];
        let joined = label.state.join(state);
        // The loop's body has been followed with the state at its start.
        (!label.is_loop || joined == label.state).then(|| label.state = joined)
    }

    fn jump(&mut self, depths: impl IntoIterator<Item = u32>) -> Option<()> {
        for depth in depths {
            self.branch(depth, self.state)?;
        }
        self.state = State::Unreached;
        Some(())
    }
}
