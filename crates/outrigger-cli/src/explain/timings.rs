//! Where compiling spends its time.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use outrigger::Report;

use crate::source::Functions;
use crate::terminal;

/// On one thread, so that the rows do not compete for a core.
pub(super) fn print(functions: &Functions, wanted: &[usize]) -> Result<()> {
    let progress = terminal::progress("Compiling", wanted.len());
    let last_row = if outrigger::tiers().contains(&"backend") { "backend" } else { "cranelift-lower" };
    let mut rows: Vec<(&str, Duration, usize)> = Vec::new();
    for &index in wanted {
        let mut report = Report::with_timings();
        let lowering = functions.attempt(index, || {
            let (mut ctx, isa) = functions.optimize(index, &mut report)?;
            let start = Instant::now();
            ctx.compile(&*isa, &mut Default::default()).map_err(|error| anyhow!(error.inner))?;
            Ok(start.elapsed())
        })?;
        for &(name, time) in report.timings().iter().chain(&[(last_row, lowering)]) {
            match rows.iter_mut().find(|row| row.0 == name) {
                Some(row) => *row = (name, row.1 + time, row.2 + 1),
                None => rows.push((name, time, 1)),
            }
        }
        progress.inc(1);
    }
    drop(progress);
    rows.sort_by_key(|row| std::cmp::Reverse(row.1));
    let (total, mut out) = (rows.iter().map(|row| row.1).sum::<Duration>(), std::io::stdout().lock());
    writeln!(out, "{:<20} {:>10} {:>6} {:>6}", "row", "ms", "share", "runs")?;
    for (name, time, runs) in rows {
        writeln!(
            out,
            "{name:<20} {:>10.3} {:>5.1}% {runs:>6}",
            time.as_secs_f64() * 1e3,
            100.0 * time.div_duration_f64(total)
        )?;
    }
    Ok(())
}
