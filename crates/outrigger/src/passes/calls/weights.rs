//! Puts a wasm function's counts on its CLIF, by source location.

use cranelift_codegen::ir::{Function, Opcode};

use super::insts;
use crate::analysis::measured::Measured;
use crate::analysis::pattern;
use crate::model::module::{Body, Profile, Site, Wasm};
use crate::model::notes::Runs;

pub(super) fn read(func: &Function, wasm: &Wasm, body: &Body) -> Measured {
    let (Profile::Counted(counts) | Profile::Hinted(counts)) = &body.profile else { return Measured::default() };
    let is_counted = matches!(body.profile, Profile::Counted(_));
    let mut measured = Measured {
        calls: Some(counts.calls as f32),
        program_work: is_counted.then_some(wasm.work),
        ..Measured::default()
    };
    for inst in insts(func).take_while(|_| !counts.sites.is_empty()) {
        let opcode = func.dfg.insts[inst].opcode();
        if !opcode.is_branch() && !opcode.is_call() {
            continue;
        }
        let offset = func.srcloc(inst).bits().wrapping_sub(body.range.start as u32);
        let Ok(position) = counts.sites.binary_search_by_key(&offset, |site| site.0) else { continue };
        let (at, runs) = match (&counts.sites[position].1, opcode) {
            (Site::Branch(ways), Opcode::Brif) => {
                let runs = Runs::of(func, inst, ways.map(|count| count as f32));
                (inst, Runs { total: runs.total.filter(|_| is_counted), ..runs })
            }
            (Site::Table(used), Opcode::BrTable) => {
                let mut ways = vec![0.0; pattern::edges(&func.dfg, inst).len()];
                for &(index, count) in used {
                    if let Some(way) = ways.get_mut(index as usize) {
                        *way = count as f32;
                    }
                }
                // CLIF has the default first.
                ways.rotate_right(1);
                (inst, Runs::of(func, inst, ways))
            }
            (&Site::Runs(count), Opcode::Call | Opcode::TryCall)
            | (&Site::Targets(count, _), Opcode::CallIndirect | Opcode::TryCallIndirect | Opcode::ReturnCallIndirect) => {
                (inst, Runs::times(count as f32))
            }
            // A `loop` is a jump to its header.
            (&Site::Runs(count), Opcode::Jump) => {
                let header = pattern::edges(&func.dfg, inst)[0].block(&func.dfg.value_lists);
                (func.layout.last_inst(header).unwrap_or(inst), Runs::times(count as f32))
            }
            _ => continue,
        };
        let known = measured.insts.entry(at).or_default();
        *known = Runs { total: runs.total.or(known.total), ..runs };
    }
    measured
}
