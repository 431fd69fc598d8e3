//! Removes a load that repeats an earlier one or follows a store, where only other bytes have been written since.
//!
//! ```text
//! store v1, v0+8                  store v1, v0+8
//! store v2, v0+12                 store v2, v0+12
//! brif v9, block1, block2         brif v9, block1, block2
//! block1: v3 = load v0+8          block1: v3 = v1
//! ```
//!
//! Cranelift does this only until the next store to the same region.
//!
//! Safe because: the earlier access has shown that the load cannot trap, and no store that may overlap it lies between.
//! Pays when: the two are near, so that the value needs no spill.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use smallvec::SmallVec;

use crate::analysis::effects::{Access, Effect};
use crate::analysis::index::Kinds;
use crate::analysis::writes::Writes;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::notes::Notes;
use crate::model::rules::rewrites;

rewrites! {
    REUSE_ACCESS: Values = "reuse-access", "used what was just loaded from, or stored to, the same place";
}

const LOADS: Kinds = Kinds::any(&[Opcode::Load]);

pub(crate) const PASS: Pass =
    Pass { name: "repeated-loads", word: "memory", scope: Scope::HotBlocks, needs: LOADS, run, rewrites: REWRITES };

/// Caps the accesses that are remembered, and so how far a live range grows.
const MAX_KNOWN: usize = 6;

/// The latest last.
type Known = SmallVec<[(Access, Value); MAX_KNOWN]>;

fn run(cx: &mut Editor) {
    let (func, mut at_end, mut found) = (cx.func(), SecondaryMap::<Block, Option<Box<Known>>>::new(), Vec::new());
    for &block in cx.flow.domtree.cfg_rpo().filter(|&&block| cx.offers(block, &Kinds::ALL)) {
        let mut predecessors = cx.flow.cfg.pred_iter(block);
        let mut known = match (predecessors.next(), predecessors.next()) {
            (Some(only), None) => at_end[only.block].as_deref().cloned().unwrap_or_default(),
            _ => Known::new(),
        };
        for inst in func.layout.block_insts(block) {
            found.extend(visit(func, cx.notes, inst, &mut known).map(|value| (inst, value)));
        }
        at_end[block] = (!known.is_empty()).then(|| Box::new(known));
    }
    for (load, value) in found {
        cx.rewrite(load, REUSE_ACCESS, cx.target.cpu.issue_slot(), |func| edit::alias(func, load, value));
    }
}

/// Gives the value of a load that is known already.
fn visit(func: &Function, notes: &Notes, inst: Inst, known: &mut Known) -> Option<Value> {
    let (dfg, opcode) = (&func.dfg, func.dfg.insts[inst].opcode());
    let (access, value) = match Effect::of(func, inst) {
        Effect::Load(access) if opcode == Opcode::Load => {
            let loaded = dfg.first_result(inst);
            let is_same = |&&(earlier, value): &&(Access, Value)| {
                earlier.address == access.address
                    && dfg.value_type(value) == dfg.value_type(loaded)
                    && earlier.flags.explicit_endianness() == access.flags.explicit_endianness()
            };
            if let Some(&(_, value)) = known.iter().find(is_same) {
                return Some(value);
            }
            (access, loaded)
        }
        Effect::Store(access) => {
            known.retain(|(earlier, _)| !Writes::Bytes(access).may_change(func, notes, earlier));
            if opcode != Opcode::Store {
                return None;
            }
            (access, dfg.inst_args(inst)[0])
        }
        // Even after a call that changes nothing, a load costs less than a value that lives across it.
        Effect::Barrier if opcode.is_call() || !matches!(Writes::of(func, notes, inst), Writes::Nothing) => {
            known.clear();
            return None;
        }
        _ => return None,
    };
    if known.len() == MAX_KNOWN {
        known.remove(0);
    }
    known.push((access, value));
    None
}
