//! How many registers are in use after each instruction of a block, kept up to date as a pass moves values about.

use std::ops::Range;

use super::block_graph::{BlockGraph, NodeId};
use crate::model::RegClass;

/// Registers of `class` that are live after each node, in the block's present order.
pub(crate) fn live_counts(graph: &BlockGraph, class: RegClass) -> Vec<i32> {
    let length = graph.nodes.len();
    let mut counts = vec![0; length + 1];
    for reg in graph.regs.iter().filter(|reg| reg.class == class) {
        let start = reg.def.unwrap_or(0) as usize;
        let end = if reg.live_out { length } else { reg.last_reader.map_or(start, |reader| reader as usize) };
        counts[start] += reg.count as i32;
        counts[end] -= reg.count as i32;
    }
    counts.truncate(length);
    for index in 1..length {
        counts[index] += counts[index - 1];
    }
    counts
}

/// `live_counts` in a segment tree: adding to a range and finding its peak both take logarithmic time.
pub(crate) struct Pressure {
    leaves: usize,
    /// The peak of each subtree, counting what was added to the subtree but not to its ancestors.
    peaks: Vec<i32>,
    added: Vec<i32>,
}

impl Pressure {
    pub(crate) fn new(counts: &[i32]) -> Self {
        let leaves = counts.len().next_power_of_two();
        let mut peaks = vec![0; 2 * leaves];
        peaks[leaves..][..counts.len()].copy_from_slice(counts);
        for tree in (1..leaves).rev() {
            peaks[tree] = peaks[2 * tree].max(peaks[2 * tree + 1]);
        }
        Self { leaves, peaks, added: vec![0; 2 * leaves] }
    }

    /// Zero for an empty range.
    pub(crate) fn peak(&self, range: Range<NodeId>) -> i32 {
        let with_ancestors =
            |tree: usize| self.peaks[tree] + ancestors(tree).map(|above| self.added[above]).sum::<i32>();
        self.cover(range).map(with_ancestors).max().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, range: Range<NodeId>, amount: i32) {
        for tree in self.cover(range) {
            self.peaks[tree] += amount;
            self.added[tree] += amount;
            for above in ancestors(tree) {
                self.peaks[above] = self.peaks[2 * above].max(self.peaks[2 * above + 1]) + self.added[above];
            }
        }
    }

    /// The fewest subtrees that hold exactly the leaves in `range`.
    fn cover(&self, range: Range<NodeId>) -> impl Iterator<Item = usize> + use<> {
        let (mut next, end) = (range.start as usize + self.leaves, range.end as usize + self.leaves);
        let top = self.leaves.ilog2();
        std::iter::from_fn(move || {
            let height = next.trailing_zeros().min(end.checked_sub(next)?.checked_ilog2()?).min(top);
            let tree = next >> height;
            next += 1 << height;
            Some(tree)
        })
    }
}

fn ancestors(tree: usize) -> impl Iterator<Item = usize> {
    (1..=tree.ilog2()).map(move |level| tree >> level)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_array_on_every_range() {
        for length in 1..12 {
            let mut counts: Vec<i32> = (0..length).map(|index| index as i32 * 7 % 5 + 40).collect();
            let mut pressure = Pressure::new(&counts);
            let ranges = || (0..length).flat_map(|start| (start + 1..=length).map(move |end| start..end));
            for (step, changed) in ranges().enumerate() {
                let amount = step as i32 % 3 - 1;
                for index in changed.clone() {
                    counts[index as usize] += amount;
                }
                pressure.add(changed, amount);
                for asked in ranges() {
                    let expected = asked.clone().map(|index| counts[index as usize]).max();
                    assert_eq!(Some(pressure.peak(asked)), expected);
                }
            }
        }
    }
}
