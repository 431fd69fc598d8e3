//! A file in Cranelift's file-test format: its settings, its targets, its functions and their `; run:` lines.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_codegen::verify_function;
use cranelift_reader::{Invocation, IsaSpec, ParseOptions, RunCommand, parse_run_command, parse_test};

use crate::failure::without_panicking;
use crate::{Machine, read_input};

/// Cranelift's reader allocates every entity up to the highest number it sees, so `v4000000000` would fill memory.
const MAX_ENTITY_NUMBER: u64 = 20_000_000;

pub struct ClifFile {
    /// For messages.
    pub name: String,
    pub functions: Vec<ClifFunction>,
    /// The `test`, `set` and `target` lines.
    pub header: Vec<String>,
    isas: IsaSpec,
}

pub struct ClifFunction {
    pub func: Function,
    pub line: usize,
    pub run_lines: Vec<RunLine>,
}

pub struct RunLine {
    pub line: usize,
    pub text: String,
    pub command: RunCommand,
}

impl RunLine {
    pub fn invocation(&self) -> &Invocation {
        let (RunCommand::Print(invocation) | RunCommand::Run(invocation, ..)) = &self.command;
        invocation
    }
}

impl ClifFile {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_bytes(&path.display().to_string(), &read_input(path)?)
    }

    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(b"\0asm") {
            bail!("{name} is WebAssembly, and this command reads CLIF");
        }
        Self::parse(name, str::from_utf8(bytes).with_context(|| format!("cannot read {name} as CLIF text in UTF-8"))?)
    }

    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        if let Some(index) = text.lines().position(|line| line.trim_end().contains('\r')) {
            bail!(
                "{name}:{}: a line ends in a bare carriage return; save the file with LF or CRLF line ends",
                index + 1
            );
        }
        check_entity_numbers(name, text)?;
        let file = without_panicking(|| parse_test(text, ParseOptions::default()))
            .with_context(|| format!("{name}: Cranelift's reader gave up"))?
            .map_err(|error| anyhow!("{name}:{}: {}", error.location.line_number.max(1), error.message))?;
        if file.functions.is_empty() {
            bail!("{name}: the file holds no function");
        }
        let line_starts: Vec<usize> = text.split_inclusive('\n').map(|line| line.as_ptr().addr()).collect();
        let mut functions = Vec::new();
        for (func, details) in file.functions {
            let line = details.location.line_number;
            let flags = Flags::new(settings::builder());
            let verdict = without_panicking(|| verify_function(&func, &flags));
            if let Some(error) = verdict
                .with_context(|| format!("{name}:{line}: invalid function"))?
                .err()
                .and_then(|errors| errors.0.into_iter().next())
            {
                let line = details.map.location(error.location).map_or(line, |location| location.line_number);
                bail!("{name}:{line}: {}", error.message);
            }
            let mut run_lines = Vec::new();
            for comment in &details.comments {
                let line = line_starts.partition_point(|&start| start <= comment.text.as_ptr().addr());
                let command =
                    without_panicking(|| parse_run_command(comment.text.replace('\t', " ").trim(), &func.signature))
                        .with_context(|| format!("{name}:{line}: invalid run line"))?
                        .map_err(|error| anyhow!("{name}:{line}: {}", error.message))?;
                run_lines.extend(command.map(|command| RunLine { line, text: comment.text.trim().into(), command }));
            }
            functions.push(ClifFunction { func, line, run_lines });
        }
        let before_functions = text.lines().take(functions[0].line.saturating_sub(1)).map(str::trim);
        let header =
            before_functions.filter(|line| !line.is_empty() && !line.starts_with(';')).map(String::from).collect();
        Ok(Self { name: name.into(), functions, header, isas: file.isa_spec })
    }

    /// One ISA for each `target` line that names `machine`. A file with no `target` line gets the default ISA, unless
    /// it says that it is only for Cranelift's interpreter.
    pub fn isas(&self, machine: &Machine) -> Result<Vec<OwnedTargetIsa>> {
        let tests = |kind| {
            self.header
                .iter()
                .any(|line| line.split([' ', '\t', ';']).filter(|word| !word.is_empty()).take(2).eq(["test", kind]))
        };
        match &self.isas {
            IsaSpec::None(_) if tests("interpret") && !tests("run") => Ok(Vec::new()),
            IsaSpec::None(flags) => Ok(vec![machine.isa(self.flags(flags))?]),
            IsaSpec::Some(isas) => {
                let listed = isas.iter().filter(|isa| machine.matches(&***isa));
                listed.map(|isa| machine.isa_like(&**isa, self.flags(isa.flags()))).collect()
            }
        }
    }

    /// The file's first ISA for `machine`, or else the default one with the file's settings.
    pub fn isa(&self, machine: &Machine) -> Result<OwnedTargetIsa> {
        match (self.isas(machine)?.into_iter().next(), &self.isas) {
            (Some(isa), _) => Ok(isa),
            (None, IsaSpec::Some(others)) if !others.is_empty() => machine.isa(self.flags(others[0].flags())),
            (None, IsaSpec::None(flags)) => machine.isa(self.flags(flags)),
            (None, IsaSpec::Some(_)) => bail!("{}: Cranelift supports none of the file's targets", self.name),
        }
    }

    /// A file that does not choose an `opt_level` is compiled for speed, as Wasmtime compiles.
    fn flags(&self, written: &Flags) -> Flags {
        let mut flags = settings::builder();
        let chooses = self.header.iter().any(|line| line.starts_with("set") && line.contains("opt_level"));
        for flag in written.iter() {
            let value = if flag.name == "opt_level" && !chooses { "speed".into() } else { flag.value_string() };
            flags.set(flag.name, &value).expect("Cranelift accepts the settings that it lists");
        }
        Flags::new(flags)
    }

    /// Runs one step of compiling `function`, and names the file, the line and the function if it fails.
    pub fn attempt<T>(&self, function: &ClifFunction, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let context = || format!("{}:{}: cannot compile {}", self.name, function.line, function.func.name);
        without_panicking(step).and_then(|result| result).with_context(context)
    }
}

fn check_entity_numbers(name: &str, text: &str) -> Result<()> {
    const ENTITIES: [&str; 11] = ["v", "block", "ss", "dss", "dt", "gv", "fn", "sig", "const", "region", "userextname"];
    for (line, number) in text.lines().zip(1..) {
        let code = line.split(';').next().unwrap_or(line);
        for word in code.split(|c: char| !c.is_ascii_alphanumeric() && c != '%' && c != '_') {
            let (prefix, digits) = word.split_at(word.trim_end_matches(|c: char| c.is_ascii_digit()).len());
            if ENTITIES.contains(&prefix) && digits.parse().is_ok_and(|index: u64| index > MAX_ENTITY_NUMBER) {
                bail!("{name}:{number}: `{word}` is numbered past the limit of {MAX_ENTITY_NUMBER}");
            }
        }
    }
    Ok(())
}
