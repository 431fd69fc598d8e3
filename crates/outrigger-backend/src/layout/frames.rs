//! Shrink-wrapping: finds the blocks that can run before the stack is checked and registers are saved.
//!
//! ```text
//! push rbp; mov rbp, rsp            push rbp; mov rbp, rsp
//! check the stack; save             test edx, edx; jne body
//! test edx, edx; je done            pop rbp; ret
//! body: call ...                    body: check the stack; save; call ...
//! done: restore; pop rbp; ret       restore; pop rbp; ret
//! ```
//!
//! Safe because: the frame pointer is still set up first, so a trap anywhere has a backtrace. A frame is never closed
//! but to return, so every block has one state. The blocks without one make no call and are emitted first, so unwind
//! information, which can only describe a prefix of the code as lacking the saves, is right at every call.

use super::{End, Graph};

/// Caps the instructions of a way out that is copied, so that paths with and without a frame can both take it.
const MAX_EXIT: u32 = 12;

/// Caps the copies of the prologue.
const MAX_OPENINGS: usize = 6;

/// The share of calls that must do without the frame. The others pay a taken branch for it.
const MIN_FRAMELESS: f32 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Absent,
    /// Absent, and in place of its jump the block has a copy of the blocks from there to the return.
    AbsentWithCopy,
    /// The block starts with the rest of the prologue.
    Opens,
    Present,
}

impl Frame {
    pub fn is_absent(self) -> bool {
        matches!(self, Self::Absent | Self::AbsentWithCopy)
    }
}

/// `None` if the frame may as well be made at the entry.
pub fn wrap(graph: &Graph) -> Option<Vec<Frame>> {
    if graph[0].needs_frame {
        return None;
    }
    // The length of the way from each block to the return, if that is straight and needs no frame.
    let mut exits: Vec<Option<u32>> = vec![None; graph.blocks().len()];
    for block in graph.blocks().rev().filter(|&block| !graph[block].needs_frame) {
        let rest = graph
            .jump_target(block)
            .map_or((graph[block].end == End::Return).then_some(0), |next| exits[next as usize]);
        exits[block as usize] = rest.map(|rest| rest + graph[block].length + 1).filter(|&length| length <= MAX_EXIT);
    }
    let mut frames = vec![Frame::Absent; exits.len()];
    let mut pending: Vec<u32> = graph.blocks().filter(|&block| graph[block].needs_frame).collect();
    while let Some(block) = pending.pop() {
        if std::mem::replace(&mut frames[block as usize], Frame::Present) == Frame::Absent {
            pending.extend(graph.successors(block));
        }
    }
    // A prologue goes where a block has one predecessor, so a jump into the frame is inside it already.
    for block in graph.blocks().rev() {
        let target = graph.jump_target(block).filter(|&target| frames[target as usize] == Frame::Present);
        if let (Frame::Absent, Some(target)) = (frames[block as usize], target) {
            frames[block as usize] =
                if exits[target as usize].is_some() { Frame::AbsentWithCopy } else { Frame::Present };
        }
    }
    let mut predecessors = vec![0u32; exits.len()];
    for &target in graph.blocks().flat_map(|block| graph.successors(block)) {
        predecessors[target as usize] += 1;
    }
    let (mut openings, mut frameless) = (0, 0.0);
    for block in graph.blocks() {
        match frames[block as usize] {
            Frame::Absent if graph[block].end != End::Return => {
                for target in graph.successors(block).iter().map(|&target| target as usize) {
                    if !frames[target].is_absent() {
                        frames[target] = Some(Frame::Opens).filter(|_| predecessors[target] == 1)?;
                        openings += 1;
                    }
                }
            }
            Frame::Absent | Frame::AbsentWithCopy => frameless += graph[block].frequency,
            Frame::Opens | Frame::Present => {}
        }
    }
    (frames[0] == Frame::Absent && (1..=MAX_OPENINGS).contains(&openings) && frameless >= MIN_FRAMELESS)
        .then_some(frames)
}

#[cfg(test)]
mod tests {
    use super::Frame::*;
    use super::*;
    use crate::layout::sketch;

    #[test]
    fn an_early_exit_gets_its_own_copy_of_a_shared_return() {
        let graph = sketch(&[(1.0, 2, &[1, 2]), (0.5, 0, &[3]), (0.5, 99, &[3]), (1.0, 1, &[])]);
        assert_eq!(wrap(&graph).unwrap(), [Absent, AbsentWithCopy, Opens, Present]);
    }

    #[test]
    fn each_slow_path_opens_the_frame_for_itself() {
        let graph = sketch(&[
            (1.0, 2, &[1, 2]),
            (0.2, 1, &[5]),
            (0.8, 2, &[3, 4]),
            (0.2, 1, &[5]),
            (0.6, 1, &[]),
            (0.4, 99, &[]),
        ]);
        assert_eq!(wrap(&graph).unwrap(), [Absent, Opens, Absent, Opens, Absent, Present]);
    }

    #[test]
    fn a_frame_stays_whole_for_a_rare_exit_a_long_shared_one_or_a_loop_round_a_call() {
        assert_eq!(wrap(&sketch(&[(1.0, 2, &[1, 2]), (0.01, 1, &[]), (0.99, 99, &[])])), None);
        assert_eq!(wrap(&sketch(&[(1.0, 2, &[1, 2]), (0.5, 0, &[3]), (0.5, 99, &[3]), (1.0, 40, &[])])), None);
        assert_eq!(wrap(&sketch(&[(1.0, 0, &[1]), (9.0, 2, &[2, 3]), (8.0, 99, &[1]), (1.0, 1, &[])])), None);
    }
}
