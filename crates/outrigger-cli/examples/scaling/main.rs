//! Times the compilation of awkward functions in steps of ten, off and on: `cargo xtask scaling`.
//!
//! Each compilation is a process of its own, with a small stack and caps on its memory and its processor time.

mod shapes;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use outrigger::Outrigger;
use outrigger_exec::Machine;
use outrigger_wasm::{Binary, Translator};

use self::shapes::{SHAPES, Shape};

const LIMITS: &str = "ulimit -v 8000000; ulimit -t 30";
const STACK_BYTES: usize = 512 << 10;

/// Prints the seconds that compiling took, and the most megabytes that it held at once.
fn compile(shape: Shape, size: usize, spec: &str) -> Result<()> {
    let (text, isa) = (shape(size), Machine::host().isa(outrigger_wasm::flags(false, Default::default())?)?);
    let binary =
        text.starts_with("(module").then(|| Binary::parse(Path::new("shape.wat"), text.as_bytes())).transpose()?;
    let translator = binary.as_ref().map(|binary| Translator::new(binary, &*isa, Default::default())).transpose()?;
    let func = match &translator {
        Some(translator) => translator.translate(translator.functions.len() - 1)?,
        None => {
            let (slots, body) =
                text.split_at(text.rfind("explicit_slot 8").map_or(0, |at| at + "explicit_slot 8".len()));
            let text = format!("function %f(i64) -> i64 {{\n{slots}\nblock0(v0: i64):\n{body}\n}}");
            cranelift_reader::parse_functions(&text)?.remove(0)
        }
    };
    drop(text);
    let outrigger = Outrigger::new(isa.clone(), spec.parse()?)?;
    let mut least = f64::MAX;
    for _ in 0..(100_000 / size).clamp(1, 5) {
        let (mut ctx, start) = (Context::for_function(func.clone()), Instant::now());
        if let Some(translator) = &translator {
            translator.prepare(translator.functions.len() - 1, &outrigger, &mut ctx)?;
        }
        outrigger.compile(&mut ctx)?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    println!("{least:.3} s, {} MB", peak.context("the kernel reports no peak")? >> 10);
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [shape, size, spec] = &arguments[..] {
        let (shape, size, spec) = (SHAPES[shape.parse::<usize>()?].1, size.parse()?, spec.clone());
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || compile(shape, size, &spec))?;
        return thread.join().ok().context("the compiler panicked")?;
    }
    println!("| Shape | Instructions | `off` | `on` |\n|---|---|---|---|");
    for (index, (name, _)) in
        SHAPES.iter().enumerate().filter(|(_, shape)| arguments.iter().all(|part| shape.0.contains(part)))
    {
        for size in [10_000, 100_000, 1_000_000] {
            let measure = |spec: &str| -> Result<Option<String>> {
                let mut command = Command::new("sh");
                command
                    .args(["-c", &format!("{LIMITS}; exec \"$0\" {index} {size} {spec}")])
                    .arg(std::env::current_exe()?);
                let output = command.output()?;
                Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into()))
            };
            let [off, on] = [measure("off")?, measure("on")?];
            let is_hopeless = off.is_none() && on.is_none();
            let [off, on] = [off, on].map(|cell| cell.unwrap_or("past a limit".into()));
            println!("| {name} | {size} | {off} | {on} |");
            if is_hopeless {
                break;
            }
        }
    }
    Ok(())
}
