//! Times the compilation of awkward functions in steps of ten, off and on: `cargo xtask scaling`.
//!
//! Each compilation is a process of its own, with a small stack and caps on its memory and its processor time.

use std::fmt::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use cranelift_codegen::settings::{self, Configurable, Flags};
use outrigger::Outrigger;
use outrigger_exec::Machine;

const LIMITS: &str = "ulimit -v 8000000; ulimit -t 30";
const STACK_BYTES: usize = 512 << 10;

/// Each gives the body of a function of about this many instructions.
type Shape = fn(usize) -> String;

const SHAPES: [(&str, Shape); 6] = [
    ("long chain", chain),
    ("shuffle tower", tower),
    ("shared graph", shared),
    ("stores on one base", stores),
    ("block parameters", parameters),
    ("loop nest", loops),
];

fn lines(range: std::ops::Range<usize>, line: impl Fn(usize) -> String) -> String {
    range.map(|number| line(number) + "\n").collect()
}

fn chain(size: usize) -> String {
    let links = lines(2..size / 2, |n| format!("v{n}1 = load.i64 v0+{}\nv{n}0 = iadd v{}0, v{n}1", 8 * n, n - 1));
    format!("v10 = load.i64 v0\n{links}return v{}0", size / 2 - 1)
}

fn tower(size: usize) -> String {
    let masks = ["[1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16]", "[4 5 6 7 0 1 2 3 12 13 14 15 8 9 10 11]"];
    let floors = lines(3..size, |n| format!("v{n} = shuffle v{}, v1, {}", n - 1, masks[n % 2]));
    format!("v1 = load.i8x16 v0\nv2 = load.i8x16 v0+16\n{floors}store v{}, v0\nreturn v0", size - 1)
}

fn shared(size: usize) -> String {
    let nodes =
        lines(9..size, |n| format!("v{n} = {} v{}, v{}", ["iadd", "imul", "bxor"][n % 3], n - 1, n - 2 - n % 7));
    format!("{}{nodes}return v{}", lines(1..9, |n| format!("v{n} = load.i64 v0+{}", 8 * n)), size - 1)
}

fn stores(size: usize) -> String {
    let store = |n| if n % 24 < 16 { format!("store notrap v1, v0+{n}") } else { format!("istore8 v0, v0+{n}") };
    format!("v1 = iconst.i8 7\n{}return v0", lines(0..size, store))
}

/// Blocks of 4,000 parameters, or of fewer in a small function. Cranelift allows no more than 65,535.
fn parameters(size: usize) -> String {
    let (width, mut text) = ((size / 2).min(4000), String::new());
    for block in 1..=size / (2 * width) {
        let first = 2 * width * block;
        let list = |item: &dyn Fn(usize) -> String| (0..width).map(item).collect::<Vec<_>>().join(", ");
        let (straight, swapped) = (list(&|n| format!("v{}", first + n)), list(&|n| format!("v{}", first + (n ^ 1))));
        text += &lines(0..width, |n| format!("v{} = load.i64 v0+{}", first + n, 8 * n));
        _ = writeln!(text, "brif v{first}, block{block}({straight}), block{block}({swapped})");
        _ = writeln!(text, "block{block}({}):", list(&|n| format!("v{}: i64", first + width + n)));
        text += &lines(0..width, |n| format!("store v{}, v0+{}", first + width + n, 8 * n));
    }
    text + "return v0"
}

fn loops(size: usize) -> String {
    let depth = size / 6;
    let heads =
        lines(1..depth, |n| format!("block{n}0(v{n}0: i64):\nv{n}1 = load.i64 v0\njump block{}0(v{n}1)", n + 1));
    let tail = |n| {
        format!(
            "block{n}1:\nv{n}2 = load.i64 v0+8\nv{n}3 = iadd v{n}0, v{n}2\nstore v{n}3, v0\nbrif v{n}2, block{n}0(v{n}3), block{}1",
            n - 1
        )
    };
    let tails = lines(1..depth + 1, |n| tail(depth + 1 - n)).replace("block01", "block1");
    format!("jump block10(v0)\n{heads}block{depth}0(v{depth}0: i64):\njump block{depth}1\n{tails}block1:\nreturn v0")
}

/// Prints the seconds that compiling took, and the most megabytes that it held at once.
fn compile(shape: Shape, size: usize, spec: &str) -> Result<()> {
    let text = format!("function %f(i64) -> i64 {{\nblock0(v0: i64):\n{}\n}}", shape(size));
    let func = cranelift_reader::parse_functions(&text)?.remove(0);
    drop(text);
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").and_then(|()| flags.set("enable_verifier", "false"))?;
    let outrigger = Outrigger::new(Machine::host().isa(Flags::new(flags))?, spec.parse()?)?;
    let mut least = f64::MAX;
    for _ in 0..(100_000 / size).clamp(1, 5) {
        let (mut ctx, start) = (Context::for_function(func.clone()), Instant::now());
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
