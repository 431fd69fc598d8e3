//! Finds the additions of vectors that matter only for the sum of their lanes, also round loops.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Function, Inst, Opcode, Value, ValueDef, types};
use smallvec::{SmallVec, smallvec};

use super::joined_by;
use super::lanes::Sum;
use crate::analysis::bytes::ByteFacts;
use crate::analysis::pattern;
use crate::analysis::trace::Tracer;
use crate::edit::{Editor, Known};

/// The `iadd.i32x4` whose results may be changed for any others with the same sum of lanes.
pub(super) fn additions(func: &Function, cx: &Editor, known: &Known) -> EntitySet<Inst> {
    // The uses of each value that only pass its sum on.
    let mut summing: SecondaryMap<Value, u32> = SecondaryMap::new();
    let mut reached = Vec::new();
    let mut opened = EntitySet::new();
    // No known zeros: the lanes are about to change, and a byte that is zero now may not stay so.
    let tracer = Tracer { dfg: &func.dfg, facts: &ByteFacts::default(), uses: &known.uses };
    for root in func.layout.blocks().flat_map(|block| func.layout.block_insts(block).rev()) {
        if joined_by(func, root) == Some(Opcode::Iadd) && !opened.contains(root) {
            let mut sum = Sum::new(tracer, func, cx.target, root, Opcode::Iadd);
            let vectors = std::iter::from_fn(|| sum.open_next().then(|| whole_vectors(&sum))).flatten().next();
            let Some(vectors) = vectors.filter(|_| sum.opened.iter().all(|&inst| !opened.contains(inst))) else {
                continue;
            };
            opened.extend(sum.opened.iter().copied());
            for &operand in sum.opened.iter().flat_map(|&inst| func.dfg.inst_args(inst)) {
                if vectors.contains(&operand) {
                    reach(operand, &mut summing, &mut reached);
                }
            }
        }
    }
    let mut next = 0;
    while let Some(&value) = reached.get(next) {
        for source in sources(func, cx, value) {
            reach(source, &mut summing, &mut reached);
        }
        next += 1;
    }

    // What another user reads must keep its lanes, and so must all that it is made from.
    let mut read: Vec<Value> =
        reached.iter().copied().filter(|&value| summing[value] < known.uses.count(value)).collect();
    while let Some(value) = read.pop() {
        if std::mem::take(&mut summing[value]) > 0 {
            read.extend(sources(func, cx, value));
        }
    }
    let mut additions = EntitySet::new();
    let is_summed = |&value: &Value| summing[value] > 0 && is_addition(func, value);
    additions.extend(reached.into_iter().filter(is_summed).filter_map(|value| pattern::def(&func.dfg, value)));
    additions
}

fn reach(value: Value, summing: &mut SecondaryMap<Value, u32>, reached: &mut Vec<Value>) {
    if summing[value] == 0 {
        reached.push(value);
    }
    summing[value] += 1;
}

/// The vectors of which `sum` takes all four 32-bit lanes, if it takes nothing else of any vector.
fn whole_vectors(sum: &Sum) -> Option<SmallVec<[Value; 4]>> {
    let groups = sum.groups().filter(|groups| sum.ty == types::I32 && !groups.is_empty())?;
    groups.iter().map(|group| (group.lane_bytes == 4 && group.half.is_none()).then_some(group.vector)).collect()
}

fn is_addition(func: &Function, value: Value) -> bool {
    func.dfg.value_type(value) == types::I32X4 && pattern::opcode(&func.dfg, value) == Some(Opcode::Iadd)
}

/// The values whose sums of lanes make up that of `value`, once for each use.
fn sources(func: &Function, cx: &Editor, value: Value) -> SmallVec<[Value; 2]> {
    let dfg = &func.dfg;
    match dfg.value_def(value) {
        ValueDef::Result(inst, _) if is_addition(func, value) => dfg.inst_args(inst).into(),
        ValueDef::Param(..) => cx.incoming().of(dfg, value).filter_map(|(_, argument)| argument).collect(),
        _ => pattern::cast_operand(dfg, value).map_or(smallvec![], |operand| smallvec![operand]),
    }
}
