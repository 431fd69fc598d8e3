//! Branch relaxation for x86_64: gives a jump one byte of displacement where that reaches, and pads before loops.
//!
//! Safe because: a jump is shortened only if it reaches with every padding at its longest, and nothing else grows.

use std::collections::HashMap;

/// Where hot loops start.
const LOOP_ALIGNMENT: u32 = 32;

const CACHE_LINE: u32 = 64;

/// A loop that is up to this much longer than a cache line starts in the middle of one, and still has only two. On Zen 5,
/// a full line and a short tail take up to twice as long as two halves.
const MAX_TAIL: u32 = CACHE_LINE / 2;

/// Shortening some jumps brings others in range. This caps the rounds.
const MAX_ROUNDS: usize = 3;

const SHORT: u32 = 2;

/// A jump with a 32-bit displacement, in the code as it was emitted.
#[derive(Clone, Copy, Debug)]
pub struct Jump {
    pub start: u32,
    pub length: u32,
    pub target: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// This many bytes of no-ops go here.
    Padding(u32),
    Short(Jump),
}

pub struct Relaxed {
    /// In order, each with where it is in the old code and how far it moves what follows.
    changes: Vec<(u32, Change, i32)>,
    /// What the function's start must be a multiple of.
    pub alignment: u32,
}

impl Relaxed {
    /// `loops` are the offsets to align.
    pub fn plan(jumps: &[Jump], loops: &[u32]) -> Self {
        // By its start, the end of each loop that could be a little longer than a line once its jumps are short.
        let mut ends = HashMap::<u32, u32>::new();
        for jump in jumps.iter().filter(|_| !loops.is_empty()) {
            let end = jump.start + jump.length;
            if (CACHE_LINE + 1..=2 * CACHE_LINE).contains(&end.wrapping_sub(jump.target)) {
                ends.entry(jump.target).and_modify(|last| *last = end.max(*last)).or_insert(end);
            }
        }
        let longest_padding = |at: u32| if ends.contains_key(&at) { CACHE_LINE - 1 } else { LOOP_ALIGNMENT - 1 };
        let paddings = loops.iter().map(|&at| (at, Change::Padding(longest_padding(at)), 0));
        // No round would bring a longer one in range.
        let near = jumps.iter().filter(|jump| jump.start.abs_diff(jump.target) < 3 * i8::MAX as u32);
        let changes = paddings.chain(near.map(|&jump| (jump.start, Change::Short(jump), 0))).collect();
        let mut this = Self { changes, alignment: 1 };
        this.changes.sort_by_key(|change| change.0);
        let mut is_taken: Vec<bool> =
            this.changes.iter().map(|change| matches!(change.1, Change::Padding(_))).collect();
        let targets: Vec<usize> = this
            .changes
            .iter()
            .map(|change| match change.1 {
                Change::Short(jump) => this.changes_before_start(jump.target),
                Change::Padding(_) => 0,
            })
            .collect();
        for _ in 0..MAX_ROUNDS {
            let mut shift = 0;
            for (change, &is_taken) in this.changes.iter_mut().zip(&is_taken) {
                shift += if is_taken { growth(change.1) } else { 0 };
                change.2 = shift;
            }
            for (index, &(_, change, _)) in this.changes.iter().enumerate() {
                if let (Change::Short(jump), false) = (change, is_taken[index]) {
                    let own = if jump.target > jump.start { growth(change) } else { 0 };
                    let (from, to) = (this.moved(jump.start, index) + SHORT, this.moved(jump.target, targets[index]));
                    is_taken[index] = i8::try_from(i64::from(to) + i64::from(own) - i64::from(from)).is_ok();
                }
            }
        }
        let mut is_taken = is_taken.into_iter();
        this.changes.retain(|_| is_taken.next() == Some(true));
        this.pad(&ends);
        this
    }

    /// Gives each padding its length, once the short jumps are known.
    fn pad(&mut self, ends: &HashMap<u32, u32>) {
        let mut shift = 0;
        for position in 0..self.changes.len() {
            if let (at, Change::Padding(_), _) = self.changes[position] {
                let length = ends.get(&at).map_or(0, |&end| {
                    let inside = self.changes[position + 1..].iter().take_while(|change| change.0 < end);
                    (end - at).wrapping_add_signed(inside.map(|change| growth(change.1)).sum())
                });
                let has_short_tail = (CACHE_LINE + 1..=CACHE_LINE + MAX_TAIL).contains(&length);
                let (period, phase) = if has_short_tail { (CACHE_LINE, CACHE_LINE / 2) } else { (LOOP_ALIGNMENT, 0) };
                self.changes[position].1 = Change::Padding(phase.wrapping_sub(at.wrapping_add_signed(shift)) % period);
                self.alignment = self.alignment.max(period);
            }
            shift += growth(self.changes[position].1);
            self.changes[position].2 = shift;
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = (u32, Change)> {
        self.changes.iter().map(|&(at, change, _)| (at, change))
    }

    /// Where what started at `offset` starts now: after any padding there.
    pub fn start(&self, offset: u32) -> u32 {
        self.moved(offset, self.changes_before_start(offset))
    }

    /// Where what ended at `offset` ends now: before any padding there.
    pub fn end(&self, offset: u32) -> u32 {
        self.moved(offset, self.changes.partition_point(|change| change.0 < offset))
    }

    fn changes_before_start(&self, offset: u32) -> usize {
        self.changes
            .partition_point(|&(at, change, _)| at < offset || (at == offset && matches!(change, Change::Padding(_))))
    }

    fn moved(&self, offset: u32, changes: usize) -> u32 {
        offset.wrapping_add_signed(self.changes[..changes].last().map_or(0, |change| change.2))
    }
}

/// The processor manuals' no-ops, each as long as it can be.
pub fn no_ops(bytes: u32) -> impl Iterator<Item = u8> {
    const NO_OPS: [&[u8]; 10] = [
        &[],
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    ];
    std::iter::repeat_n(NO_OPS[9], bytes as usize / 9).chain([NO_OPS[bytes as usize % 9]]).flatten().copied()
}

fn growth(change: Change) -> i32 {
    match change {
        Change::Padding(bytes) => bytes as i32,
        Change::Short(jump) => SHORT as i32 - jump.length as i32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_short_jumps_are_taken_and_the_next_are_not() {
        let count = |start, target| Relaxed::plan(&[Jump { start, length: 6, target }], &[]).changes().count();
        assert_eq!([count(0, 133), count(0, 134), count(126, 0), count(127, 0)], [1, 0, 1, 0]);
    }

    #[test]
    fn a_loop_a_little_longer_than_a_line_starts_in_the_middle_of_one() {
        let placed = |length: u32| {
            let relaxed = Relaxed::plan(&[Jump { start: 40 + length - SHORT, length: 6, target: 40 }], &[40]);
            (relaxed.start(40), relaxed.alignment)
        };
        assert_eq!([64, 65, 96, 97].map(placed), [(64, 32), (96, 64), (96, 64), (64, 32)]);
    }

    #[test]
    fn every_short_jump_reaches_and_every_loop_is_aligned() {
        let (mut random, mut shortened) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let starts: Vec<u32> =
                (0..60).scan(0, |at, _| Some(std::mem::replace(at, *at + random.u32(6..14)))).collect();
            let jump = |&start: &u32| Jump { start, length: random.u32(5..=6), target: starts[random.usize(..60)] };
            let jumps: Vec<Jump> = starts.iter().step_by(2).map(jump).collect();
            let loops = [(); 3].map(|()| starts[random.usize(..60)]);
            let relaxed = Relaxed::plan(&jumps, &loops);
            assert!(loops.iter().all(|&at| relaxed.start(at).is_multiple_of(LOOP_ALIGNMENT)));
            for (at, change) in relaxed.changes() {
                let Change::Short(jump) = change else { continue };
                assert_eq!(relaxed.end(at + jump.length), relaxed.start(at) + SHORT);
                assert!(
                    i8::try_from(relaxed.start(jump.target).wrapping_sub(relaxed.start(at) + SHORT) as i32).is_ok()
                );
                shortened += 1;
            }
        }
        assert!(shortened > 2000, "{shortened}");
    }
}
