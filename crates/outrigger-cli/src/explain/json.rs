//! The findings for a program.

use serde_json::{Value, json};

use super::findings::Findings;

pub(super) fn of(findings: &Findings, verdict: &[String]) -> Value {
    let rules = findings.rules.iter().map(|total| {
        json!({ "pass": total.pass, "rule": total.rule, "text": total.text, "count": total.count, "gain": total.gain, "weight": total.weight })
    });
    let functions = findings.functions.iter().map(|function| {
        let remarks = function.remarks.iter().map(|remark| {
            json!({ "pass": remark.pass, "rule": remark.rule, "gain": remark.gain, "frequency": remark.frequency, "srcloc": remark.srcloc, "subject": remark.subject })
        });
        json!({
            "name": function.name.shown,
            "place": function.name.place,
            "index": function.name.index,
            "gain": function.gain(),
            "weight": function.saved(),
            "calls": function.heat.map(|heat| heat.0),
            "share": function.heat.map(|heat| heat.1),
            "remarks": Vec::from_iter(remarks),
        })
    });
    json!({
        "file": findings.file,
        "target": findings.origin.target,
        "passes": findings.passes,
        "tiers": findings.origin.tiers,
        "verdict": verdict,
        "rules": Vec::from_iter(rules),
        "functions": Vec::from_iter(functions),
    })
}
