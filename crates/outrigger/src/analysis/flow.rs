//! The control-flow graph, its dominators and its loops.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::Function;
use cranelift_codegen::loop_analysis::LoopAnalysis;

/// Of a function whose blocks are all reachable. `edit::control_flow::remove_unreachable` gives that of any other.
pub(crate) struct Flow {
    pub cfg: ControlFlowGraph,
    pub domtree: DominatorTree,
    pub loops: LoopAnalysis,
}

impl Flow {
    #[cfg(test)]
    pub(crate) fn compute(func: &Function) -> Self {
        let cfg = ControlFlowGraph::with_function(func);
        let domtree = DominatorTree::with_function(func, &cfg);
        Self::with_loops(func, cfg, domtree, LoopAnalysis::new())
    }

    /// `loops` only lends its tables.
    pub(crate) fn with_loops(
        func: &Function,
        cfg: ControlFlowGraph,
        domtree: DominatorTree,
        loops: LoopAnalysis,
    ) -> Self {
        let mut this = Self { cfg, domtree, loops };
        this.find_loops(func);
        this
    }

    pub(crate) fn find_loops(&mut self, func: &Function) {
        // Cranelift's analysis puts an unreachable block in every loop that it jumps into, and may then never finish.
        assert!(func.layout.blocks().all(|block| self.domtree.is_reachable(block)), "a block is unreachable");
        self.loops.compute(func, &self.cfg, &self.domtree);
    }
}
