//! Runs modules with Outrigger off and on, and says how they differ. It stays alive from one to the next.
//!
//! A request is a line with a module's length, a SPEC and any settings, and then the module. The reply is a line `ran`
//! once the run with Outrigger off is over, and then `same`, or the difference.

mod imports;

use std::io::{self, BufRead, Read};

use wasmtime::{
    Config, Engine, Module, OptLevel, Result, Store, Trap, UpdateDeadline, Val, ValType, WasmBacktrace, ensure,
    format_err,
};

/// For each call of a function, its first argument, which may be an address: inside a page, and across its end.
const ADDRESSES: [u64; 5] = [1024, 1027, 65536 - 7, 65536 - 37, 0xffff_fff8];

fn configure(spec: &str, settings: &[&str]) -> Result<(Config, Option<u64>)> {
    let (mut config, mut fuel) = (Config::new(), None);
    config.cranelift_nan_canonicalization(true).wasm_wide_arithmetic(true).wasm_custom_page_sizes(true);
    config.wasm_gc(true).wasm_function_references(true);
    config.wasm_exceptions(true).native_unwind_info(false).memory_init_cow(false);
    // SAFETY: the flags only take instructions and guards away, or switch on what is being tested.
    unsafe { config.cranelift_flag_set("outrigger", spec) };
    for setting in settings {
        match setting.split_once('=').unwrap_or((setting, "")) {
            ("explicit-checks", _) => config.memory_reservation(0).memory_guard_size(0),
            ("thin-guards", _) => config.memory_guard_size(1 << 16),
            ("no-signals", _) => config.signals_based_traps(false),
            ("unoptimised", _) => config.cranelift_opt_level(OptLevel::None),
            ("inlining", _) => config.compiler_inlining(wasmtime::Inlining::Yes),
            ("unwind-info", _) => config.native_unwind_info(true),
            ("async", _) => &mut config,
            ("epochs", _) => config.epoch_interruption(true),
            ("fuel", amount) => config.consume_fuel(fuel.replace(amount.parse()?).is_none()),
            // SAFETY: as above.
            (flag, value) => unsafe { config.cranelift_flag_set(flag, value) },
        };
    }
    Ok((config, fuel))
}

fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    *state
}

fn argument(ty: ValType, bits: u64) -> Val {
    match ty {
        ValType::I32 => Val::I32(bits as i32),
        ValType::I64 => Val::I64(bits as i64),
        ValType::F32 => f32::from(bits as i16).into(),
        ValType::F64 => f64::from(bits as i16).into(),
        ValType::V128 => Val::V128((u128::from(bits.rotate_left(9) ^ 0x8000_ffff) << 64 | u128::from(bits)).into()),
        ValType::Ref(ty) => Val::null_ref(ty.heap_type()),
    }
}

/// Many of its words are addresses in the first page, so that real code gets some way before it traps.
fn noise() -> Vec<u8> {
    let mut state = 1;
    let words =
        (0..1 << 14).map(|_| next(&mut state)).map(|bits| bits as u32 & [0x3ffc, 0xff, !0][bits as usize / 7 % 3]);
    words.flat_map(u32::to_le_bytes).collect()
}

/// One call of an export.
struct Call {
    /// Its results or its trap, the fuel and the globals.
    summary: String,
    /// The functions that a trap interrupted.
    backtrace: Vec<u32>,
    epoch_checks: u64,
    memories: Vec<Vec<u8>>,
}

fn observe(wasm: &[u8], spec: &str, settings: &[&str], noise: &[u8]) -> Result<Vec<Call>> {
    let (config, fuel) = configure(spec, settings)?;
    let engine = Engine::new(&config)?;
    let mut store = Store::new(&engine, 0u64);
    // The deadline is always past, so that every check calls this, or never after the first.
    let delay = u64::from(settings.contains(&"epochs=far"));
    store.epoch_deadline_callback(move |mut store| {
        *store.data_mut() += 1;
        Ok(UpdateDeadline::Continue(delay))
    });
    fuel.map(|_| store.set_fuel(u64::MAX)).transpose()?;
    let (is_async, mut exports) = (settings.contains(&"async"), Vec::new());
    for instance in imports::instantiate(&mut store, &Module::new(&engine, wasm)?, is_async)? {
        exports.extend(instance.exports(&mut store).map(|export| export.into_extern()));
    }
    let memories: Vec<_> = exports.iter().filter_map(|export| export.clone().into_memory()).collect();
    for memory in &memories {
        let chunks = memory.data_mut(&mut store).chunks_mut(noise.len());
        chunks.for_each(|chunk| chunk.copy_from_slice(&noise[..chunk.len()]));
    }
    let (mut state, mut calls) = (1, Vec::new());
    for func in exports.iter().filter_map(|export| export.clone().into_func()) {
        let ty = func.ty(&store);
        for (call, address) in ADDRESSES.into_iter().enumerate().take(1 + 4 * ty.params().len()) {
            let bits =
                (0..).map(
                    |index| {
                        if index == 0 { address } else { [next(&mut state), u64::MAX, 1030, 3][(call + index) % 4] }
                    },
                );
            let arguments: Vec<Val> = ty.params().zip(bits).map(|(ty, bits)| argument(ty, bits)).collect();
            let mut results = vec![Val::I32(0); ty.results().len()];
            fuel.map(|fuel| store.set_fuel(fuel)).transpose()?;
            let outcome = imports::call(&mut store, func, &arguments, &mut results, is_async);
            let frames = outcome.as_ref().err().and_then(|error| error.downcast_ref().map(WasmBacktrace::frames));
            let backtrace = Vec::from_iter(frames.unwrap_or_default().iter().map(|frame| frame.func_index()));
            let outcome = match outcome {
                Ok(()) => format!("{results:x?}"),
                // Where the stack runs out may differ, and so may all that follows.
                Err(error) if error.downcast_ref() == Some(&Trap::StackOverflow) => return Ok(calls),
                Err(_) if store.take_pending_exception().is_some() => "an exception".into(),
                Err(error) => format!("{:?}", error.downcast::<Trap>()?),
            };
            let globals = exports.iter().filter_map(|export| Some(export.clone().into_global()?.get(&mut store)));
            let globals: Vec<Val> = globals.collect();
            let summary = format!("{arguments:x?} gives {outcome}, fuel {:?}, {globals:x?}", store.get_fuel().ok());
            let memories = memories.iter().map(|memory| memory.data(&store).to_vec()).collect();
            calls.push(Call { summary, backtrace, epoch_checks: std::mem::take(store.data_mut()), memories });
        }
    }
    Ok(calls)
}

/// With `verify` in the SPEC, compiling checks the sandbox in the machine code. That needs no machine to run it on.
fn check_for_aarch64(wasm: &[u8], spec: &str, settings: &[&str]) -> Result<()> {
    let portable = Vec::from_iter(settings.iter().copied().filter(|setting| !setting.starts_with("has_")));
    let (mut config, _) = configure(spec, &portable)?;
    Engine::new(config.target("aarch64-unknown-linux-gnu")?)?.precompile_module(wasm).map(drop)
}

fn compare(wasm: &[u8], spec: &str, settings: &[&str], noise: &[u8]) -> Result<()> {
    let off = observe(wasm, "off", settings, noise)?;
    println!("ran");
    let on = observe(wasm, spec, settings, noise)?;
    // An earlier check may serve for the entry check of an inlined function.
    let may_inline = !spec.contains("no-inline") || !spec.contains("no-wide");
    for (off, on) in off.iter().zip(&on) {
        let [before, after] = [off.epoch_checks, on.epoch_checks];
        ensure!(off.summary == on.summary, "off: {}; on: {}", off.summary, on.summary);
        ensure!(off.memories == on.memories, "memory differs after {}", off.summary);
        ensure!(
            may_inline || settings.contains(&"inlining") || off.backtrace == on.backtrace,
            "the backtrace {:?} became {:?}: {}",
            off.backtrace,
            on.backtrace,
            off.summary
        );
        ensure!(
            after == before || (may_inline && (1..before).contains(&after)),
            "{before} epoch checks became {after}: {}",
            off.summary
        );
    }
    if spec.contains("verify") { check_for_aarch64(wasm, spec, settings) } else { Ok(()) }
}

fn main() -> Result<()> {
    let (mut input, mut line, noise) = (io::stdin().lock(), String::new(), noise());
    while input.read_line(&mut line)? > 0 {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [length, spec, settings @ ..] = &words[..] else { return Err(format_err!("a request needs two words")) };
        let mut wasm = vec![0; length.parse()?];
        input.read_exact(&mut wasm)?;
        match compare(&wasm, spec, settings, &noise) {
            Ok(()) => println!("same"),
            Err(error) => println!("{}", format!("{error:#}").replace('\n', " ")),
        }
        line.clear();
    }
    Ok(())
}
