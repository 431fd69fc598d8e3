//! The SPEC language: which passes run, and with which options.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use cranelift_codegen::ir::Function;

use super::hand_over::PARTS_OF_THE_TIER;
use super::pipeline::WORDS;
use crate::model::cpus;
use crate::model::notes::Notes;
use crate::model::options::Options;

/// Which passes run and with which options, parsed from words joined by `+`.
///
/// | Word | Meaning |
/// |---|---|
/// | `on`, `off` | Every pass, or Cranelift alone. `off` stands by itself |
/// | a pass's name | That pass. A SPEC that names neither `on` nor a pass starts from `on` |
/// | `no-NAME` | Not that pass |
/// | `cpu=NAME` | Whose costs to use. It never chooses instructions: the ISA's flags do |
/// | `min-depth=N` | Leave chains alone whose longest path has fewer than N terms (default 3) |
/// | `max-width=N` | Split a chain into at most N accumulators (default 8) |
/// | `fast-math` | Float chains may be reassociated |
/// | `contract` | A float multiplication and an addition may fuse |
/// | `relaxed-traps` | Which neighbouring in-bounds stores happened before a trap is unspecified |
/// | `linear-memory` | A promise that every `heap_oob` access is to a memory like WebAssembly's. Wasmtime makes it |
/// | `memory32` | A further promise, that such an access traps if its index and offset reach past 4 GiB |
/// | `check` | Under Wasmtime, check the sandbox in the finished machine code, and fail if a function is unsafe |
/// | `verify` | Run Cranelift's verifier and Outrigger's checks after every pass, and fail if one is broken. It includes `check` |
/// | `stress` | Take legal rewrites whatever they cost, to test them |
/// | `small-limits` | Shrink the limits that only huge functions meet, to test what happens past them |
/// | `chaos=N` | Take or leave each legal rewrite at random, from the seed N, which is not 0 |
/// | `stop-after=FUNCTION@N` | For bisection: N rewrites in that function, and none in those whose names sort later |
///
/// ```
/// let spec: outrigger::Spec = "on+no-order+max-width=4".parse()?;
/// assert!(!spec.is_off());
/// assert!("chians".parse::<outrigger::Spec>().is_err());
/// # Ok::<(), outrigger::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    off: bool,
    /// One bit for each of `WORDS`.
    left_out: u32,
    pub(crate) cpu: Option<&'static str>,
    pub(crate) options: Options,
    stop_after: Option<(String, u32)>,
}

const ON: Spec = Spec { off: false, left_out: 0, cpu: None, options: Options::DEFAULT, stop_after: None };

type Field<T> = fn(&mut Spec) -> &mut T;

const SWITCHES: [(&str, Field<bool>); 9] = [
    ("fast-math", |spec| &mut spec.options.fast_math),
    ("contract", |spec| &mut spec.options.contract),
    ("relaxed-traps", |spec| &mut spec.options.relaxed_traps),
    ("linear-memory", |spec| &mut spec.options.linear_memory),
    ("memory32", |spec| &mut spec.options.memory32),
    ("check", |spec| &mut spec.options.check),
    ("verify", |spec| &mut spec.options.verify),
    ("stress", |spec| &mut spec.options.stress),
    ("small-limits", |spec| &mut spec.options.small_limits),
];

const NUMBERS: [(&str, Field<u32>); 3] = [
    ("min-depth", |spec| &mut spec.options.min_depth),
    ("max-width", |spec| &mut spec.options.max_width),
    ("chaos", |spec| &mut spec.options.chaos),
];

impl Spec {
    /// Whether this is `off`, which gives Cranelift's own machine code byte for byte.
    ///
    /// ```
    /// assert!("off".parse::<outrigger::Spec>()?.is_off());
    /// # Ok::<(), outrigger::SpecError>(())
    /// ```
    pub fn is_off(&self) -> bool {
        self.off
    }

    pub(crate) fn runs(&self, pass: &str) -> bool {
        pass_bit(pass).is_some_and(|bit| self.left_out & bit == 0)
    }

    /// How many rewrites `stop-after` leaves to a function. `None` if it is not to be touched at all.
    pub(crate) fn steps_for(&self, func: &Function, notes: &Notes) -> Option<u32> {
        let Some((last, steps)) = &self.stop_after else { return Some(u32::MAX) };
        // A wasm function answers to its name in CLIF too.
        let name = if last.starts_with('u') { func.name.to_string() } else { super::label::label(func, notes) };
        match name.cmp(last) {
            Ordering::Less => Some(u32::MAX),
            Ordering::Equal => Some(*steps),
            Ordering::Greater => None,
        }
    }

    fn set_option(&mut self, word: &str) -> Result<(), SpecError> {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        if let Some((_, field)) = SWITCHES.iter().find(|(switch, _)| *switch == word) {
            *field(self) = true;
        } else if let Some((_, field)) = NUMBERS.iter().find(|(number, _)| *number == name) {
            let expected = || SpecError(format!("`{word}` needs a whole number up to {}, as in `{name}=4`", u32::MAX));
            *field(self) = value.parse().map_err(|_| expected())?;
        } else if name == "stop-after" {
            let place =
                value.rsplit_once('@').and_then(|(function, steps)| Some((function.into(), steps.parse().ok()?)));
            let expected = || SpecError(format!("`{word}` needs a function and a count, as in `{name}=u0:7@3`"));
            self.stop_after = Some(place.ok_or_else(expected)?);
        } else if name == "cpu" {
            let unknown = || SpecError(format!("unknown CPU `{value}`; the CPUs are {}", cpus::names().join(", ")));
            self.cpu = Some(cpus::names().into_iter().find(|cpu| *cpu == value).ok_or_else(unknown)?);
        } else {
            return Err(unknown_word(word));
        }
        Ok(())
    }
}

fn pass_bit(name: &str) -> Option<u32> {
    WORDS.iter().position(|pass| *pass == name).map(|index| 1 << index)
}

/// What `word` may be a misspelling of.
fn nearest_word(word: &str) -> Option<String> {
    let (name, value) = word.split_at(word.find('=').unwrap_or(word.len()));
    let options = SWITCHES.map(|(name, _)| name).into_iter().chain(NUMBERS.map(|(name, _)| name));
    let words =
        ["on", "off", "cpu", "stop-after"].into_iter().chain(WORDS.iter().copied()).chain(options).map(String::from);
    let (distance, nearest) = words
        .chain(WORDS.iter().map(|pass| format!("no-{pass}")))
        .filter(|known| known.len().abs_diff(name.len()) <= 2)
        .map(|known| (strsim::osa_distance(&name.to_lowercase(), &known), known))
        .min()?;
    (distance <= nearest.len() / 3 && nearest != name).then(|| nearest + value)
}

fn unknown_word(word: &str) -> SpecError {
    let problem = match nearest_word(word) {
        _ if word.is_empty() => "an empty word".into(),
        Some(nearest) => format!("unknown word `{word}` (did you mean `{nearest}`?)"),
        None => format!("unknown word `{word}`"),
    };
    let options = NUMBERS.map(|(name, _)| format!("{name}=N")).join(", ");
    let switches = SWITCHES.map(|(name, _)| name).join(", ");
    SpecError(format!(
        "{problem}; join these with `+`: on, off, {}, no-PASS, cpu=NAME, {options}, {switches}",
        WORDS.join(", ")
    ))
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        if text.trim() == "off" {
            return Ok(Self { off: true, left_out: !0, ..ON });
        }
        let mut spec = ON;
        let (mut named, mut excluded) = (0, 0);
        for word in text.split('+').map(str::trim) {
            if word == "off" {
                return Err(SpecError("`off` cannot be joined with other words".into()));
            } else if word == "on" {
                named = !0;
            } else if let Some(bit) = pass_bit(word) {
                named |= bit | pass_bit("backend").filter(|_| PARTS_OF_THE_TIER.contains(&word)).unwrap_or(0);
            } else if let Some(bit) = word.strip_prefix("no-").and_then(pass_bit) {
                excluded |= bit;
            } else {
                spec.set_option(word)?;
            }
        }
        spec.left_out = (if named == 0 { 0 } else { !named } | excluded) & ((1 << WORDS.len()) - 1);
        Ok(spec)
    }
}

/// The canonical spelling, which parses back to an equal `Spec`.
impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.off {
            return f.write_str("off");
        }
        f.write_str("on")?;
        for pass in WORDS.iter().filter(|pass| !self.runs(pass)) {
            write!(f, "+no-{pass}")?;
        }
        if let Some(cpu) = self.cpu {
            write!(f, "+cpu={cpu}")?;
        }
        if let Some((function, steps)) = &self.stop_after {
            write!(f, "+stop-after={function}@{steps}")?;
        }
        let (mut this, mut default) = (self.clone(), ON);
        for (name, field) in NUMBERS {
            if field(&mut this) != field(&mut default) {
                write!(f, "+{name}={}", field(&mut this))?;
            }
        }
        SWITCHES.iter().filter(|(_, field)| *field(&mut this)).try_for_each(|(name, _)| write!(f, "+{name}"))
    }
}

/// A SPEC that does not parse. Its message lists the valid words.
///
/// ```
/// let error = "chians".parse::<outrigger::Spec>().unwrap_err();
/// assert!(error.to_string().contains("did you mean `chains`?"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpecError(String);

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "invalid Outrigger SPEC: {}", self.0)
    }
}

impl std::error::Error for SpecError {}
