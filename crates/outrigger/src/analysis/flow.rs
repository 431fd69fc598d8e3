//! The control-flow graph, its dominators and its loops.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::Function;
use cranelift_codegen::loop_analysis::LoopAnalysis;

pub(crate) struct Flow {
    pub cfg: ControlFlowGraph,
    pub domtree: DominatorTree,
    pub loops: LoopAnalysis,
}

impl Flow {
    pub(crate) fn compute(func: &Function) -> Self {
        let cfg = ControlFlowGraph::with_function(func);
        let domtree = DominatorTree::with_function(func, &cfg);
        Self::with_loops(func, cfg, domtree)
    }

    pub(crate) fn with_loops(func: &Function, cfg: ControlFlowGraph, domtree: DominatorTree) -> Self {
        let mut loops = LoopAnalysis::new();
        loops.compute(func, &cfg, &domtree);
        Self { cfg, domtree, loops }
    }
}
