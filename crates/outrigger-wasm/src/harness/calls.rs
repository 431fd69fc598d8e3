//! The calls that `--invoke` names: `run`, `run(3, 2.5)`, or `hash($1, 64)` for the result of the first call.

use anyhow::{Context, Result, bail, ensure};
use wasmtime_environ::wasmparser::{FuncType, ValType};

use super::{PROGRAM, quoted, renamed};

/// Caps the exports that a message lists.
const MAX_LISTED: usize = 12;

pub(super) struct Call {
    /// From 1, as `$N` counts.
    pub number: usize,
    pub export: String,
    pub ty: FuncType,
    /// As instructions.
    pub arguments: Vec<String>,
}

fn signature(name: &str, ty: &FuncType) -> String {
    format!("{}({})", name.escape_debug(), Vec::from_iter(ty.params().iter().map(ValType::to_string)).join(", "))
}

pub(super) fn exported(functions: &[(&str, &FuncType)]) -> String {
    let listed = Vec::from_iter(functions.iter().take(MAX_LISTED).map(|(name, ty)| signature(name, ty))).join(", ");
    match functions.len() {
        0 => "It exports no function".into(),
        1..=MAX_LISTED => format!("It exports {listed}"),
        all => format!("It exports {listed} and {} more", all - MAX_LISTED),
    }
}

fn constant(text: &str, ty: ValType) -> Option<String> {
    let integer = || text.strip_prefix("0x").map_or(text.parse().ok(), |digits| i128::from_str_radix(digits, 16).ok());
    let within = |bits: u32| integer().filter(|number| (-(1 << (bits - 1))..1 << bits).contains(number));
    Some(match ty {
        ValType::I32 => format!("(i32.const {})", within(32)?),
        ValType::I64 => format!("(i64.const {})", within(64)?),
        ValType::F32 => format!("(f32.reinterpret_i32 (i32.const {}))", text.parse::<f32>().ok()?.to_bits()),
        _ => format!("(f64.reinterpret_i64 (i64.const {}))", text.parse::<f64>().ok()?.to_bits()),
    })
}

impl Call {
    /// `trailing` are its arguments if it has no parentheses and takes any.
    pub(super) fn parse(
        text: &str,
        trailing: &[String],
        functions: &[(&str, &FuncType)],
        earlier: &[Self],
    ) -> Result<Self> {
        let find = |name: &str| functions.iter().find(|function| function.0 == name);
        let written =
            text.trim().strip_suffix(')').and_then(|call| call.rsplit_once('(')).filter(|_| find(text).is_none());
        let name = written.map_or(text, |(name, _)| name.trim());
        let &(export, ty) =
            find(name).with_context(|| format!("there is no such function. {}", exported(functions)))?;
        let is_number = |ty: &ValType| matches!(ty, ValType::I32 | ValType::I64 | ValType::F32 | ValType::F64);
        ensure!(ty.params().iter().chain(ty.results()).all(is_number), "only numbers can be passed and returned");
        let words: Vec<&str> = match written {
            Some((_, list)) => list.split_terminator(',').map(str::trim).filter(|_| !list.trim().is_empty()).collect(),
            None => trailing.iter().map(String::as_str).filter(|_| !ty.params().is_empty()).collect(),
        };
        ensure!(
            words.len() == ty.params().len(),
            "it is {}, and was given {} arguments",
            signature(export, ty),
            words.len()
        );
        let argument = |(word, &ty): (&str, &ValType)| match word.strip_prefix('$') {
            Some(number) => match earlier.iter().find(|call| call.number.to_string() == number) {
                Some(call) if call.ty.results().first() == Some(&ty) => Ok(format!("(global.get $result{number}_0)")),
                _ => bail!("`{word}` is not an earlier call that gives an {ty}"),
            },
            None => constant(word, ty).with_context(|| format!("`{word}` is not an {ty}")),
        };
        let arguments = words.into_iter().zip(ty.params()).map(argument).collect::<Result<_>>()?;
        Ok(Self { number: earlier.len() + 1, export: export.into(), ty: ty.clone(), arguments })
    }

    fn results(&self) -> impl DoubleEndedIterator<Item = (String, ValType)> {
        self.ty.results().iter().enumerate().map(|(index, &ty)| (format!("$result{}_{index}", self.number), ty))
    }

    pub(super) fn import(&self) -> String {
        let [params, results] = [self.ty.params(), self.ty.results()]
            .map(|types| String::from_iter(types.iter().map(|ty| format!(" {ty}"))));
        format!(
            "(import \"{PROGRAM}\" {} (func $call{} (param{params}) (result{results})))\n",
            quoted(&renamed(&self.export)),
            self.number
        )
    }

    pub(super) fn globals(&self) -> String {
        self.results().map(|(name, ty)| format!("(global {name} (mut {ty}) ({ty}.const 0))\n")).collect()
    }

    pub(super) fn code(&self) -> String {
        let kept = self.results().rev().map(|(name, _)| format!(" (global.set {name})"));
        format!("(call $call{} {}){}\n", self.number, self.arguments.join(" "), String::from_iter(kept))
    }

    /// Each result as an `i64`.
    pub(super) fn result_bits(&self) -> impl Iterator<Item = String> {
        self.results().map(|(name, ty)| match ty {
            ValType::I32 => format!("(i64.extend_i32_s (global.get {name}))"),
            ValType::I64 => format!("(global.get {name})"),
            ValType::F32 => format!("(i64.extend_i32_u (i32.reinterpret_f32 (global.get {name})))"),
            _ => format!("(i64.reinterpret_f64 (global.get {name}))"),
        })
    }

    pub(super) fn show_results(&self, words: &mut impl Iterator<Item = u64>) -> Option<Vec<String>> {
        let show = |ty: &ValType| {
            words.next().map(|bits| match ty {
                ValType::F32 => f32::from_bits(bits as u32).to_string(),
                ValType::F64 => f64::from_bits(bits).to_string(),
                _ => (bits as i64).to_string(),
            })
        };
        self.ty.results().iter().map(show).collect()
    }
}
