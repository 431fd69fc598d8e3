//! A file's remarks, totalled and in order of gain.

use std::collections::BTreeMap;

use cranelift_codegen::ir::entities::AnyEntity;
use outrigger::Remark;

use crate::Codegen;
use crate::source::Name;

pub(super) struct Findings<'a> {
    pub file: String,
    pub target: String,
    pub passes: String,
    pub functions: Vec<Explained<'a>>,
    /// Rewrites by their gain, and then refusals by their count.
    pub rules: Vec<Total>,
}

pub(super) struct Explained<'a> {
    /// Its position in the file.
    pub index: usize,
    pub name: &'a Name,
    pub remarks: Vec<Remark>,
}

pub(super) struct Total {
    pub pass: &'static str,
    pub rule: &'static str,
    pub text: &'static str,
    pub count: usize,
    /// `None` for a refusal.
    pub gain: Option<f64>,
}

impl Explained<'_> {
    pub(super) fn gain(&self) -> f64 {
        self.remarks.iter().filter_map(Remark::gain).fold(0.0, |sum, gain| sum + gain)
    }

    pub(super) fn rewrites(&self) -> usize {
        self.remarks.iter().filter_map(Remark::gain).count()
    }
}

/// A wasm offset or a source location, or else the CLIF value concerned.
pub(super) fn place(remark: &Remark) -> String {
    if remark.srcloc().is_default() { remark.subject().to_string() } else { format!("{:#x}", remark.srcloc().bits()) }
}

fn rank(gain: Option<f64>) -> f64 {
    gain.unwrap_or(f64::NEG_INFINITY)
}

impl<'a> Findings<'a> {
    pub(super) fn new(file: String, codegen: &Codegen, mut functions: Vec<Explained<'a>>) -> Self {
        let mut rules = BTreeMap::new();
        for remark in functions.iter().flat_map(|function| &function.remarks) {
            let (pass, rule, text) = (remark.pass(), remark.rule(), remark.text());
            let total = rules.entry((pass, rule)).or_insert(Total { pass, rule, text, count: 0, gain: None });
            total.count += 1;
            total.gain = remark.gain().map(|gain| gain + total.gain.unwrap_or(0.0));
        }
        let mut rules: Vec<Total> = rules.into_values().collect();
        rules.sort_by(|a, b| rank(b.gain).total_cmp(&rank(a.gain)).then(b.count.cmp(&a.count)));
        for function in &mut functions {
            // What is done to every function as a whole says nothing of this one, and stays in the totals alone.
            function.remarks.retain(|remark| remark.gain().is_none() || remark.subject() != AnyEntity::Function);
            function.remarks.sort_by(|a, b| rank(b.gain()).total_cmp(&rank(a.gain())));
        }
        functions.sort_by_cached_key(|function| (-(function.gain() * 1e3) as i64, function.remarks.is_empty()));
        Self { file, target: codegen.machine().to_string(), passes: codegen.passes.to_string(), functions, rules }
    }

    pub(super) fn headline(&self) -> String {
        let remarks = || self.functions.iter().flat_map(|function| &function.remarks);
        let count = |are_rewrites| remarks().filter(|remark| remark.gain().is_some() == are_rewrites).count();
        let changed = self.functions.iter().filter(|function| function.rewrites() > 0).count();
        format!(
            "{} rewritten and {} refused, which changes {changed} of {} functions",
            count(true),
            count(false),
            self.functions.len()
        )
    }

    pub(super) fn settings(&self) -> String {
        format!("target {}, passes {}, tiers {}", self.target, self.passes, outrigger::tiers().join(" and "))
    }
}

pub(super) const ABOUT_GAINS: &str =
    "A gain is the estimated cycles saved each time that code runs. Cold code is left alone.";
