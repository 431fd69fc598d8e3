//! What the passes did to a function, and what they refused to do.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Block, FuncRef, Function, Inst, SourceLoc};

use crate::model::Cycles;
use crate::model::rules::{Refusal, Rewrite};
use crate::model::tier::tiers;

/// The rewrites and refusals of one function, in the order the passes met them. It prints the
/// [tiers](crate::tiers) that are in, and then one remark per line.
///
/// ```
#[doc = include_str!("../example.txt")]
/// let report = outrigger.compile_with_report(&mut ctx)?;
/// assert!(report.to_string().contains("merge-loads"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Report {
    remarks: Vec<Remark>,
    /// The changes so far, as `stop-after` counts them.
    pub(crate) steps: u32,
    /// `None` unless they were asked for.
    stages: Option<Vec<Stage>>,
    pub(crate) timings: Option<Vec<(&'static str, Duration)>>,
}

/// The function as a pass left it. Not a stable interface.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Stage {
    pub pass: &'static str,
    pub func: Function,
    /// How often each block runs for one call.
    pub frequencies: Vec<(Block, f32)>,
    /// The remarks since the stage before.
    pub remarks: Range<usize>,
}

/// For Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
impl Report {
    /// A report that also keeps the function as Cranelift left it, and after each pass that changed it.
    pub fn with_stages() -> Self {
        Self { stages: Some(Vec::new()), ..Self::default() }
    }

    /// A report that also keeps how long each row of the pipeline took, and Cranelift before and after them.
    pub fn with_timings() -> Self {
        Self { timings: Some(Vec::new()), ..Self::default() }
    }

    pub fn add_timing(&mut self, row: &'static str, time: Duration) {
        if let Some(timings) = &mut self.timings {
            timings.push((row, time));
        }
    }

    pub fn timings(&self) -> &[(&'static str, Duration)] {
        self.timings.as_deref().unwrap_or_default()
    }

    pub fn stages(&self) -> &[Stage] {
        self.stages.as_deref().unwrap_or_default()
    }

    /// Lines of a function's name, a step of `stop-after`, a source location and a remark, with tabs between.
    pub fn log(&self, function: &impl fmt::Display) -> String {
        let line = |step, srcloc, text: &dyn fmt::Display| format!("{function}\t{step}\t{srcloc}\t{text}\n");
        let mut log = line(0, SourceLoc::default(), &"inlining and joining blocks");
        log.extend(self.remarks.iter().map(|remark| line(remark.step, remark.srcloc, remark)));
        if self.steps > self.remarks.last().map_or(0, |remark| remark.step) {
            log += &line(self.steps, SourceLoc::default(), &"lowering with the backend tier");
        }
        log
    }

    /// A line for each remark, with all that `outrigger explain` needs of it in columns.
    pub fn table(&self, function: &impl fmt::Display) -> String {
        let mut table = String::new();
        for remark @ Remark { pass, subject, srcloc, .. } in &self.remarks {
            let (rule, text, frequency) = (remark.rule(), remark.text(), f64::from(remark.frequency));
            let gain = remark.gain().map(|gain| gain.to_string()).unwrap_or_default();
            let srcloc = if srcloc.is_default() { String::new() } else { srcloc.bits().to_string() };
            table += &format!("{function}\t{pass}\t{rule}\t{text}\t{gain}\t{frequency}\t{srcloc}\t{subject}\n");
        }
        table
    }
}

impl Report {
    /// Every rewrite and every refusal.
    ///
    /// ```
    #[doc = include_str!("../example.txt")]
    /// let report = outrigger.compile_with_report(&mut ctx)?;
    /// assert!(report.remarks().iter().any(|remark| remark.rule() == "merge-loads"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    /// Says why the function is compiled without the passes, in place of anything said so far.
    pub(crate) fn give_up(&mut self, func: &Function, pass: &'static str, refusal: Refusal) {
        *self =
            Self { stages: self.stages.take().map(|_| Vec::new()), timings: self.timings.take(), ..Self::default() };
        self.add_for_function(func, pass, Outcome::Refused(refusal));
    }

    pub(crate) fn add_for_function(&mut self, func: &Function, pass: &'static str, outcome: Outcome) {
        let (subject, srcloc) = (AnyEntity::Function, func.params.base_srcloc());
        self.remarks.push(Remark { pass, subject, srcloc, outcome, step: self.steps, frequency: 1.0 });
    }

    /// For what was done before the pipeline, to a call or to the whole function.
    pub(crate) fn add_for_call(
        &mut self,
        pass: &'static str,
        callee: Option<FuncRef>,
        srcloc: SourceLoc,
        outcome: Outcome,
        frequency: f32,
    ) {
        let subject = callee.map_or(AnyEntity::Function, AnyEntity::from);
        self.remarks.push(Remark { pass, subject, srcloc, outcome, step: 0, frequency });
    }

    pub(crate) fn end_stage(&mut self, pass: &'static str, func: &Function, frequency: impl Fn(Block) -> f32) {
        let Some(stages) = &mut self.stages else { return };
        let remarks = stages.last().map_or(0, |stage| stage.remarks.end)..self.remarks.len();
        // Joining blocks is part of the starting point.
        if pass == "cranelift" && remarks.start == 0 {
            stages.clear();
        }
        // A remark on the whole function changes no instruction, and one on a call is part of the starting point.
        let is_change = |remark: &Remark| {
            remark.gain().is_some() && !matches!(remark.subject, AnyEntity::Function | AnyEntity::FuncRef(_))
        };
        if stages.is_empty() || self.remarks[remarks.clone()].iter().any(is_change) {
            let frequencies = func.layout.blocks().map(|block| (block, frequency(block))).collect();
            stages.push(Stage { pass, func: func.clone(), frequencies, remarks });
        }
    }

    pub(crate) fn add(&mut self, func: &Function, pass: &'static str, inst: Inst, outcome: Outcome, frequency: f32) {
        let subject = match (func.dfg.inst_results(inst), func.layout.inst_block(inst)) {
            ([result, ..], _) => AnyEntity::from(*result),
            ([], Some(block)) => block.into(),
            ([], None) => inst.into(),
        };
        self.remarks.push(Remark { pass, subject, srcloc: func.srcloc(inst), outcome, step: self.steps, frequency });
    }
}

/// Times the rows of a report that asks for that.
pub(crate) struct Stopwatch(Option<Instant>);

impl Stopwatch {
    pub(crate) fn start(report: Option<&Report>) -> Self {
        Self(report.is_some_and(|report| report.timings.is_some()).then(Instant::now))
    }

    /// Puts the time since the last lap down to `row`.
    pub(crate) fn lap(&mut self, report: Option<&mut Report>, row: &'static str) {
        if let (Some(start), Some(report)) = (&mut self.0, report) {
            report.add_timing(row, start.elapsed());
            *start = Instant::now();
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "tiers: {}", tiers().join(", "))?;
        self.remarks.iter().try_for_each(|remark| writeln!(f, "{remark}"))
    }
}

/// One rewrite or refusal.
///
/// ```
#[doc = include_str!("../example.txt")]
/// let report = outrigger.compile_with_report(&mut ctx)?;
/// assert!(report.remarks()[0].to_string().starts_with("memory: "));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Remark {
    pass: &'static str,
    subject: AnyEntity,
    srcloc: SourceLoc,
    outcome: Outcome,
    step: u32,
    frequency: f32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Rewrote(Rewrite, Cycles),
    Refused(Refusal),
}

impl Remark {
    /// The pass's name, as a SPEC spells it.
    ///
    /// ```
    #[doc = include_str!("../example.txt")]
    /// let report = outrigger.compile_with_report(&mut ctx)?;
    /// assert_eq!(report.remarks()[0].pass(), "memory");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pass(&self) -> &'static str {
        self.pass
    }

    /// The short name of the rewrite, or of the reason for refusing, such as `split-chain` or `would-spill`.
    ///
    /// ```
    #[doc = include_str!("../example.txt")]
    /// let report = outrigger.compile_with_report(&mut ctx)?;
    /// assert_eq!(report.remarks()[0].rule(), "merge-loads");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rule(&self) -> &'static str {
        match self.outcome {
            Outcome::Rewrote(rewrite, _) => rewrite.name,
            Outcome::Refused(refusal) => refusal.name(),
        }
    }

    /// The estimated cycles that a rewrite saves each time its code runs. `None` for a refusal.
    ///
    /// ```
    #[doc = include_str!("../example.txt")]
    /// let report = outrigger.compile_with_report(&mut ctx)?;
    /// let saved: f64 = report.remarks().iter().filter_map(|remark| remark.gain()).sum();
    /// assert!(saved > 0.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn gain(&self) -> Option<f64> {
        match self.outcome {
            Outcome::Rewrote(_, gain) => Some(gain.0),
            Outcome::Refused(_) => None,
        }
    }

    /// The source location of the instruction concerned: under Wasmtime, an offset in the module.
    ///
    /// ```
    #[doc = include_str!("../example.txt")]
    /// let report = outrigger.compile_with_report(&mut ctx)?;
    /// assert_eq!(report.remarks()[0].srcloc().bits(), 0x2a);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn srcloc(&self) -> SourceLoc {
        self.srcloc
    }
}

/// For Outrigger's own tools. Not a stable interface.
#[doc(hidden)]
impl Remark {
    pub fn subject(&self) -> AnyEntity {
        self.subject
    }

    fn text(&self) -> &'static str {
        match self.outcome {
            Outcome::Rewrote(rewrite, _) => rewrite.text,
            Outcome::Refused(refusal) => refusal.text(),
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}: ", self.pass, self.subject)?;
        match self.gain() {
            Some(gain) => write!(f, "{}: {} ({gain:.1} cycles)", self.rule(), self.text()),
            None => write!(f, "refused {}: {}", self.rule(), self.text()),
        }
    }
}
