//! False profiles and hints, which may cost speed and nothing else.

use anyhow::Result;
use outrigger::profile::{self, Counts, Functions, Site};
use wasm_encoder::{CustomSection, Encode, Section};
use wasmtime_environ::wasmparser::{Operator, Parser, Payload};

/// Appends a profile that fits the code but says anything, or hints, and now and then damages them.
pub(super) fn append(wasm: &mut Vec<u8>, seed: u64) -> Result<()> {
    let (mut random, mut functions, mut hints) = (fastrand::Rng::with_seed(seed), Functions::new(), Vec::new());
    let count = |random: &mut fastrand::Rng| [0, 1, 300, 400, 500, 1 << 20, 1 << 20, u64::MAX][random.usize(..8)];
    for payload in Parser::new(0).parse_all(wasm) {
        let Payload::CodeSectionEntry(body) = payload? else { continue };
        let mut sites = Vec::new();
        for operator in body.get_operators_reader()?.into_iter_with_offsets() {
            let (operator, offset) = operator?;
            let pairs = Vec::from_iter((0..random.u32(..4)).map(|key| (key + random.u32(..2), count(&mut random))));
            let site = match operator {
                Operator::If { .. } | Operator::BrIf { .. } => Site::Branch([count(&mut random), count(&mut random)]),
                Operator::BrTable { .. } => Site::Table(pairs),
                Operator::CallIndirect { .. } => Site::Targets(count(&mut random), pairs),
                Operator::Call { .. } | Operator::Loop { .. } => Site::Runs(count(&mut random)),
                _ => continue,
            };
            sites.push(((offset - body.range().start) as u32, site));
        }
        hints.push(Vec::from_iter(sites.iter().map(|site| site.0)));
        functions.insert(
            profile::hash(body.as_bytes()),
            Counts { calls: count(&mut random), work: random.u64(..1 << 22), sites },
        );
    }
    let name =
        [profile::SECTION, "metadata.code.branch_hint", "metadata.code.instr_freq", "metadata.code.call_targets"]
            [random.usize(..12).saturating_sub(8)];
    let mut data = outrigger_wasm::profile::encode(&functions);
    if name != profile::SECTION {
        data.clear();
        hints.len().encode(&mut data);
        for (function, offsets) in hints.iter().enumerate() {
            for number in [function, offsets.len()].iter() {
                number.encode(&mut data);
            }
            for offset in offsets {
                offset.encode(&mut data);
                match name.rsplit('.').next() {
                    Some("branch_hint") => [random.u8(..2)][..].encode(&mut data),
                    Some("instr_freq") => [random.u8(..128)][..].encode(&mut data),
                    _ => [random.u8(..hints.len() as u8), random.u8(..=100)][..].encode(&mut data),
                }
            }
        }
    }
    for _ in 0..random.usize(..12).saturating_sub(8) {
        let position = random.usize(..data.len());
        data[position] = random.u8(..);
    }
    CustomSection { name: name.into(), data: data.into() }.append_to(wasm);
    Ok(())
}
