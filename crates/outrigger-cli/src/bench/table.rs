//! The results, as a table or as JSON.

use std::fmt;

use outrigger::Spec;
use serde_json::json;

use super::race::Standing;

pub(super) const HEADER: &str =
    "program                  off (ms)  speed-up  control   compile (ms) off -> on      code (bytes) off -> on\n";

pub(super) struct Row {
    pub name: String,
    pub standing: Standing,
    /// Off, then on.
    pub compile_seconds: [f64; 2],
    pub code_bytes: [u64; 2],
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Standing { off_seconds, speedup, control, .. } = self.standing;
        let [compile_off, compile_on] = self.compile_seconds.map(|seconds| seconds * 1e3);
        let [size_off, size_on] = self.code_bytes;
        write!(f, "{:23} {:9.3} {speedup:8.3}x {control:7.3}x", crate::terminal::plain(&self.name), off_seconds * 1e3)?;
        write!(f, " {compile_off:12.2} -> {compile_on:8.2} {size_off:15} -> {size_on:8}")?;
        let notes = [
            (self.standing.is_within_noise(), "within noise"),
            (!self.standing.is_checked, "output varies by itself, so was not compared"),
        ];
        notes.iter().filter(|note| note.0).try_for_each(|note| write!(f, "  ({})", note.1))
    }
}

/// Of the speed-up, the control, and the ratios of compile time and of code size.
fn geomeans(rows: &[Row]) -> [f64; 4] {
    let figures: [fn(&Row) -> f64; 4] = [
        |row| row.standing.speedup,
        |row| row.standing.control,
        |row| row.compile_seconds[1] / row.compile_seconds[0],
        |row| row.code_bytes[1].max(1) as f64 / row.code_bytes[0].max(1) as f64,
    ];
    figures.map(|figure| (rows.iter().map(|row| figure(row).ln()).sum::<f64>() / rows.len() as f64).exp())
}

pub(super) fn summary(rows: &[Row]) -> String {
    let [speedup, control, compile, size] = geomeans(rows);
    format!("{:33} {speedup:8.3}x {control:7.3}x {compile:23.3}x {size:26.3}x", "geomean")
}

pub(super) fn json(spec: &Spec, rows: &[Row]) -> serde_json::Value {
    let [speedup, control, compile_time, code_size] = geomeans(rows);
    let programs = rows.iter().map(|Row { name, standing, compile_seconds, code_bytes }| {
        json!({
            "name": name,
            "speedup": standing.speedup,
            "control": standing.control,
            "within_noise": standing.is_within_noise(),
            "output_checked": standing.is_checked,
            "rounds": standing.rounds,
            "off_seconds": standing.off_seconds,
            "compile_seconds": { "off": compile_seconds[0], "on": compile_seconds[1] },
            "code_bytes": { "off": code_bytes[0], "on": code_bytes[1] },
        })
    });
    json!({
        "passes": spec.to_string(),
        "programs": Vec::from_iter(programs),
        "geomean": { "speedup": speedup, "control": control, "compile_time": compile_time, "code_size": code_size },
    })
}
