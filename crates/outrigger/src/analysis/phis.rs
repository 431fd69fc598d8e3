//! Places the phis of one variable, for pruned SSA. The work is that of its live range.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

use super::flow::Flow;

/// Caps the sweeps that find the phis: each level of a loop nest may need one. After that every join gets a phi, which
/// is always right.
const MAX_SWEEPS: usize = 12;

/// Where a variable's value comes from. `D` names one of its definitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source<D> {
    /// The function's entry is reached with no definition.
    Undefined,
    Definition(D),
    Phi(Block),
}

#[derive(Clone, Copy)]
struct State<D> {
    /// The block's last.
    definition: Option<D>,
    is_live_in: bool,
    /// `None` until a sweep has been here.
    entering: Option<Source<D>>,
}

/// It serves one variable after another.
pub(crate) struct PhiPlacer<'a, D: Copy> {
    flow: &'a Flow,
    /// Blocks in reverse postorder.
    rank: SecondaryMap<Block, u32>,
    states: SecondaryMap<Block, State<D>>,
    defining: Vec<Block>,
    live_in: Vec<Block>,
}

impl<'a, D: Copy + PartialEq> PhiPlacer<'a, D> {
    const EMPTY: State<D> = State { definition: None, is_live_in: false, entering: None };

    pub(crate) fn new(flow: &'a Flow) -> Self {
        let mut rank = SecondaryMap::new();
        for (&block, position) in flow.domtree.cfg_rpo().zip(0..) {
            rank[block] = position;
        }
        Self { flow, rank, states: SecondaryMap::with_default(Self::EMPTY), defining: Vec::new(), live_in: Vec::new() }
    }

    /// Forgets the variable before, and finds where this one is live. `readers` read it before any definition of their
    /// own. `cross` is shown each edge that it is live across, as its two ends, and may give up.
    pub(crate) fn place<E>(
        &mut self,
        last_definitions: impl Iterator<Item = (Block, D)>,
        readers: impl Iterator<Item = Block>,
        mut cross: impl FnMut(Block, Block) -> Result<(), E>,
    ) -> Result<(), E> {
        for block in self.defining.drain(..).chain(self.live_in.drain(..)) {
            self.states[block] = Self::EMPTY;
        }
        for (block, definition) in last_definitions {
            self.states[block].definition = Some(definition);
            self.defining.push(block);
        }
        let mut pending = Vec::from_iter(readers);
        while let Some(block) = pending.pop() {
            if std::mem::replace(&mut self.states[block].is_live_in, true) {
                continue;
            }
            self.live_in.push(block);
            for from in self.flow.cfg.pred_iter(block) {
                cross(from.block, block)?;
                if self.states[from.block].definition.is_none() {
                    pending.push(from.block);
                }
            }
        }
        self.live_in.sort_unstable_by_key(|&block| self.rank[block]);
        let mut sweeps = 1;
        while self.sweep(sweeps >= MAX_SWEEPS) {
            sweeps += 1;
        }
        Ok(())
    }

    /// Says whether anything changed. Edges that are not known yet are taken to agree.
    fn sweep(&mut self, every_join: bool) -> bool {
        let (cfg, mut has_changed) = (&self.flow.cfg, false);
        for &block in &self.live_in {
            let passed = cfg.pred_iter(block).filter_map(|from| self.leaving(from.block));
            let mut others = passed.filter(|&source| source != Source::Phi(block));
            let first = others.next().unwrap_or(Source::Undefined);
            let is_forced = every_join && cfg.pred_iter(block).nth(1).is_some();
            let source = if !is_forced && others.all(|other| other == first) { first } else { Source::Phi(block) };
            has_changed |= self.states[block].entering.replace(source) != Some(source);
        }
        has_changed
    }

    /// In reverse postorder.
    pub(crate) fn live_in(&self) -> &[Block] {
        &self.live_in
    }

    /// `None` if the variable is not live into `block`.
    pub(crate) fn entering(&self, block: Block) -> Option<Source<D>> {
        self.states[block].entering
    }

    pub(crate) fn leaving(&self, block: Block) -> Option<Source<D>> {
        self.states[block].definition.map(Source::Definition).or(self.entering(block))
    }
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::entity::EntityRef;

    use super::*;

    #[test]
    fn a_phi_goes_only_where_definitions_meet_and_are_read() {
        let text = "function %f(i32) {
            block0(v0: i32):
                jump block1
            block1:
                brif v0, block2, block3
            block2:
                jump block3
            block3:
                brif v0, block1, block4
            block4:
                return
            }";
        let flow = Flow::compute(&cranelift_reader::parse_functions(text).unwrap()[0]);
        let (mut placer, block) = (PhiPlacer::new(&flow), Block::new);
        let mut entering = |definitions: &[usize]| {
            let definitions = definitions.iter().map(|&number| (block(number), number));
            placer.place(definitions, [block(4)].into_iter(), |_, _| Ok::<_, ()>(())).unwrap();
            [1, 2, 3, 4].map(|number| placer.entering(block(number)))
        };
        let phi = |number| Some(Source::Phi(block(number)));
        assert_eq!(entering(&[0, 2]), [phi(1), None, phi(3), phi(3)]);
        assert_eq!(entering(&[0]), [Some(Source::Definition(0)); 4]);
        assert_eq!(entering(&[]), [Some(Source::Undefined); 4]);
    }
}
