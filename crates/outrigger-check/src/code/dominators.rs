//! The dominator tree, by the Semi-NCA algorithm of Georgiadis.

use super::graph::{BlockId, Graph};

const NONE: u32 = u32::MAX;

pub(crate) struct Dominators {
    /// The tree in preorder. Where loops are reducible, a block comes after every predecessor that it does not dominate.
    pub order: Vec<BlockId>,
    /// By block. The entry is its own parent.
    parents: Vec<BlockId>,
    positions: Vec<u32>,
    sizes: Vec<u32>,
}

/// A depth-first search. Its vertices are numbered in preorder.
struct Search {
    blocks: Vec<BlockId>,
    parents: Vec<u32>,
    /// By block.
    numbers: Vec<u32>,
    postorder: Vec<BlockId>,
}

impl Search {
    fn of(graph: &Graph) -> Self {
        let mut this =
            Self { blocks: vec![0], parents: vec![0], numbers: vec![NONE; graph.blocks.len()], postorder: Vec::new() };
        this.numbers[0] = 0;
        let mut path = vec![(0, graph.successors.of(0).iter())];
        while let Some((block, rest)) = path.last_mut() {
            let block = *block;
            let Some(&next) = rest.find(|&&next| this.numbers[next as usize] == NONE) else {
                this.postorder.push(block);
                path.pop();
                continue;
            };
            this.numbers[next as usize] = this.blocks.len() as u32;
            this.blocks.push(next);
            this.parents.push(this.numbers[block as usize]);
            path.push((next, graph.successors.of(next).iter()));
        }
        this
    }

    /// By vertex.
    fn semidominators(&self, graph: &Graph) -> Vec<u32> {
        let count = self.blocks.len();
        // `least` is the lowest semidominator on the compressed path from a vertex up to its `ancestors`.
        let (mut semi, mut ancestors, mut path) = (Vec::from_iter(0..count as u32), self.parents.clone(), Vec::new());
        let mut least = semi.clone();
        for vertex in (1..count).rev() {
            for &predecessor in graph.predecessors.of(self.blocks[vertex]) {
                let from = self.numbers[predecessor as usize] as usize;
                let mut top = from;
                while top > vertex && ancestors[top] as usize > vertex {
                    path.push(top);
                    top = ancestors[top] as usize;
                }
                while let Some(below) = path.pop() {
                    (least[below], ancestors[below]) = (least[below].min(least[top]), ancestors[top]);
                    top = below;
                }
                semi[vertex] = semi[vertex].min(least[from]);
            }
            least[vertex] = semi[vertex];
        }
        semi
    }
}

impl Dominators {
    pub(super) fn compute(graph: &Graph) -> Self {
        let (search, count) = (Search::of(graph), graph.blocks.len());
        let (semi, mut above, mut parents) = (search.semidominators(graph), search.parents.clone(), vec![0; count]);
        for vertex in 1..count {
            while above[vertex] > semi[vertex] {
                above[vertex] = above[above[vertex] as usize];
            }
            parents[search.blocks[vertex] as usize] = search.blocks[above[vertex] as usize];
        }

        let (mut sizes, children) = (vec![1; count], &search.postorder[..count - 1]);
        for &block in children {
            sizes[parents[block as usize] as usize] += sizes[block as usize];
        }
        let (mut positions, mut next_free, mut order) = (vec![0; count], vec![1; count], vec![0; count]);
        for &block in children.iter().rev() {
            let (own, parent) = (block as usize, parents[block as usize] as usize);
            positions[own] = next_free[parent];
            next_free[parent] += sizes[own];
            next_free[own] = positions[own] + 1;
            order[positions[own] as usize] = block;
        }
        Self { order, parents, positions, sizes }
    }

    pub(crate) fn parent(&self, block: BlockId) -> BlockId {
        self.parents[block as usize]
    }

    /// In `order`.
    pub(crate) fn position(&self, block: BlockId) -> u32 {
        self.positions[block as usize]
    }

    pub(crate) fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        self.position(below).wrapping_sub(self.position(above)) < self.sizes[above as usize]
    }

    /// Whether the edge closes a loop, reducible or not.
    pub(crate) fn goes_back(&self, from: BlockId, to: BlockId) -> bool {
        self.position(from) >= self.position(to)
    }
}

#[cfg(test)]
mod tests {
    use super::super::graph::{Block, Exit};
    use super::super::lists::Lists;
    use super::*;

    #[test]
    fn a_block_dominates_what_cannot_be_reached_without_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (2..12u32).cycle().take(2000) {
            let mut edges = Vec::from_iter((1..count).map(|to| (random.u32(..to), to)));
            edges.extend((0..random.u32(..count)).map(|_| (random.u32(..count), random.u32(1..count))));
            let graph = Graph {
                blocks: (0..count).map(|_| Block { ops: 0..0, exit: Exit::Jump, exit_address: 0 }).collect(),
                ops: Vec::new(),
                successors: Lists::new(count as usize, edges.iter().copied()),
                predecessors: Lists::new(count as usize, edges.iter().map(|&(from, to)| (to, from))),
            };
            let dominators = Dominators::compute(&graph);
            for avoided in 1..count {
                let mut reached = vec![0];
                while let Some(edge) = edges
                    .iter()
                    .find(|edge| reached.contains(&edge.0) && !reached.contains(&edge.1) && edge.1 != avoided)
                {
                    reached.push(edge.1);
                }
                assert!(
                    (0..count).all(|block| dominators.dominates(avoided, block) != reached.contains(&block)),
                    "{edges:?}"
                );
            }
        }
    }
}
