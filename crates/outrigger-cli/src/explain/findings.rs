//! A file's remarks, totalled and in order of gain.

use std::collections::BTreeMap;

use super::remarks::Remark;
use crate::Codegen;
use crate::source::Name;

pub(super) struct Findings<'a> {
    pub file: String,
    pub origin: Origin,
    pub passes: String,
    pub functions: Vec<Explained<'a>>,
    /// Rewrites and then refusals, each by their weight.
    pub rules: Vec<Total<'a>>,
    pub has_profile: bool,
}

pub(super) struct Explained<'a> {
    /// Its position in the file.
    pub index: usize,
    pub name: &'a Name,
    pub remarks: Vec<Remark<'a>>,
    /// From a profile: its calls, and its share of the instructions that were executed.
    pub heat: Option<(u64, f64)>,
}

/// What made the remarks: this command's own passes, or the compiler of a release.
pub(super) struct Origin {
    pub target: String,
    pub tiers: Vec<&'static str>,
    /// Each names a setting that takes some of the gain away.
    pub costly_settings: Vec<String>,
}

pub(super) struct Total<'a> {
    pub pass: &'a str,
    pub rule: &'a str,
    pub text: &'a str,
    pub count: usize,
    /// `None` for a refusal.
    pub gain: Option<f64>,
    pub weight: f64,
}

impl<'a> Explained<'a> {
    pub(super) fn share(&self) -> f64 {
        self.heat.map_or(0.0, |heat| heat.1)
    }

    /// How often a remark's code ran in the profile or, without one, is taken to run for one call.
    pub(super) fn runs(&self, remark: &Remark) -> f64 {
        remark.frequency * self.heat.map_or(1.0, |heat| heat.0 as f64)
    }

    /// The cycles that those runs save or, for a refusal, their number.
    pub(super) fn weight(&self, remark: &Remark) -> f64 {
        self.runs(remark) * remark.gain.unwrap_or(1.0)
    }

    pub(super) fn saved(&self) -> f64 {
        self.remarks.iter().filter(|remark| remark.gain.is_some()).fold(0.0, |sum, remark| sum + self.weight(remark))
    }

    /// For each rule, the weightiest remark and the total of all.
    pub(super) fn folded(&self) -> Vec<(&Remark<'a>, Total<'a>)> {
        let first =
            |total: &Total| self.remarks.iter().find(|remark| (remark.pass, remark.rule) == (total.pass, total.rule));
        totals([self]).into_iter().filter_map(|total| Some((first(&total)?, total))).collect()
    }

    pub(super) fn gain(&self) -> f64 {
        self.remarks.iter().filter_map(|remark| remark.gain).fold(0.0, |sum, gain| sum + gain)
    }

    pub(super) fn rewrites(&self) -> usize {
        self.remarks.iter().filter_map(|remark| remark.gain).count()
    }
}

fn totals<'a: 'b, 'b>(functions: impl IntoIterator<Item = &'b Explained<'a>>) -> Vec<Total<'a>> {
    let mut rules = BTreeMap::new();
    for (function, remark) in
        functions.into_iter().flat_map(|function| function.remarks.iter().map(move |remark| (function, remark)))
    {
        let (pass, rule, text) = (remark.pass, remark.rule, remark.text);
        let total = rules.entry((pass, rule)).or_insert(Total { pass, rule, text, count: 0, gain: None, weight: 0.0 });
        total.count += 1;
        total.gain = remark.gain.map(|gain| gain + total.gain.unwrap_or(0.0));
        total.weight += function.weight(remark);
    }
    let mut rules: Vec<Total> = rules.into_values().collect();
    rules.sort_by(|a, b| b.gain.is_some().cmp(&a.gain.is_some()).then(b.weight.total_cmp(&a.weight)));
    rules
}

impl<'a> Findings<'a> {
    pub(super) fn new(file: String, codegen: &Codegen, origin: Origin, mut functions: Vec<Explained<'a>>) -> Self {
        let (rules, has_profile) = (totals(&functions), functions.iter().any(|function| function.heat.is_some()));
        for function in &mut functions {
            let mut remarks = std::mem::take(&mut function.remarks);
            // What is done to every function as a whole says nothing of this one, and stays in the totals alone.
            remarks.retain(|remark| remark.gain.is_none() || !remark.is_of_whole_function());
            remarks.sort_by(|a, b| {
                b.gain.is_some().cmp(&a.gain.is_some()).then(function.weight(b).total_cmp(&function.weight(a)))
            });
            function.remarks = remarks;
        }
        functions.sort_by_cached_key(|function| {
            (-(function.share() * 1e9) as i64, -(function.saved() * 1e3) as i64, function.remarks.is_empty())
        });
        Self { file, origin, passes: codegen.passes.to_string(), functions, rules, has_profile }
    }

    pub(super) fn about_weights(&self) -> &'static str {
        match self.has_profile {
            true => {
                "A weight is the estimated cycles saved in the profiled runs or, for a refusal, how often its code ran."
            }
            false => {
                "A weight is the estimated cycles saved in one call or, for a refusal, how often its code may run in one."
            }
        }
    }

    pub(super) fn headline(&self) -> String {
        let remarks = || self.functions.iter().flat_map(|function| &function.remarks);
        let count = |are_rewrites| remarks().filter(|remark| remark.gain.is_some() == are_rewrites).count();
        let changed = self.functions.iter().filter(|function| function.rewrites() > 0).count();
        format!(
            "{} rewritten and {} refused, which changes {changed} of {} functions",
            count(true),
            count(false),
            self.functions.len()
        )
    }

    pub(super) fn settings(&self) -> String {
        format!("target {}, passes {}, tiers {}", self.origin.target, self.passes, self.origin.tiers.join(" and "))
    }
}

/// In at most six characters.
pub(super) fn rounded(number: f64) -> String {
    let unit = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|unit| number >= unit.0);
    unit.map_or(format!("{number:.1}"), |(size, suffix)| format!("{:.1}{suffix}", number / size))
}
