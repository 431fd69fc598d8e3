//! A script for `wasmtime wast` that calls a module's exports and prints all that they leave behind.

use std::fmt::Write;

use anyhow::Result;
use wasmtime_environ::wasmparser::types::EntityType;
use wasmtime_environ::wasmparser::{ValType, Validator, WasmFeatures};

/// Printed once every call has been made.
pub(super) const END: &str = "-987654321: i64";

/// For each call of a function, the first argument, which may be an address: inside a page, and across its end.
const ADDRESSES: [u64; 6] = [1024, 1027, 65536 - 7, 65536 - 20, 65536 - 45, 0xffff_fff8];

pub(super) fn script(wat: &str) -> Result<String> {
    let types = Validator::new_with_features(WasmFeatures::all()).validate_all(&wat::parse_str(wat)?)?;
    let (types, mut random) = (types.as_ref(), fastrand::Rng::with_seed(1));
    let [mut imports, mut fill, mut show, mut calls] = [const { String::new() }; 4];
    let mut count = 0;
    for (index, (name, entity)) in types.core_exports().into_iter().flatten().enumerate() {
        let name: String = name.bytes().map(|byte| format!("\\{byte:02x}")).collect();
        let imported = match entity {
            EntityType::Func(id) => {
                let ty = types[id].unwrap_func();
                for (call, address) in
                    ADDRESSES.into_iter().enumerate().take(if ty.params().is_empty() { 1 } else { 6 })
                {
                    let bits = |position| {
                        if position == 0 { address } else { [random.u64(..), u64::MAX, 1030][(call + position) % 3] }
                    };
                    let arguments: String =
                        (0..).map(bits).zip(ty.params()).map(|(bits, &ty)| constant(ty, bits)).collect();
                    let results: String = ty.results().iter().rev().map(|&ty| print(ty)).collect();
                    writeln!(calls, "(func (export \"{count}\") (local v128) {arguments} call $e{index} {results})")?;
                    count += 1;
                }
                let list = |types: &[ValType]| types.iter().map(|ty| format!(" {ty}")).collect::<String>();
                format!("func $e{index} (param{}) (result{})", list(ty.params()), list(ty.results()))
            }
            EntityType::Global(global) => {
                write!(show, "global.get $e{index} {}", print(global.content_type))?;
                let ty = global.content_type;
                format!("global $e{index} {}", if global.mutable { format!("(mut {ty})") } else { ty.to_string() })
            }
            EntityType::Memory(memory) => {
                let (ty, page) = (if memory.memory64 { "i64" } else { "i32" }, memory.page_size_log2.unwrap_or(16));
                let each_word = |body: &str| {
                    let size =
                        format!("(memory.size $e{index}) {}", if memory.memory64 { "" } else { "i64.extend_i32_u" });
                    let address = if memory.memory64 { "(local.get $at)" } else { "(i32.wrap_i64 (local.get $at))" };
                    format!(
                        "(local.set $at (i64.const 0)) (block (loop
                            (br_if 1 (i64.gt_u (i64.add (local.get $at) (i64.const 8)) (i64.shl (block (result i64) {size}) (i64.const {page}))))
                            (local.set $hash (i64.rotl (i64.mul (i64.add (local.get $hash) (i64.const 1)) (i64.const 0x9e3779b97f4a7c15)) (i64.const 29)))
                            {} (local.set $at (i64.add (local.get $at) (i64.const 8))) (br 0)))",
                        body.replace("ADDRESS", &format!("$e{index} {address}"))
                    )
                };
                fill += &each_word("(i64.store ADDRESS (local.get $hash))");
                show += &each_word("(local.set $hash (i64.xor (local.get $hash) (i64.load ADDRESS)))");
                format!("memory $e{index} {ty} 0 (pagesize {})", 1 << page)
            }
            _ => continue,
        };
        writeln!(imports, "(import \"m\" \"{name}\" ({imported}))")?;
    }
    let locals = "(local v128) (local $at i64) (local $hash i64)";
    let mut script = format!(
        "{wat}\n(register \"m\")\n(module (import \"spectest\" \"print_i64\" (func $print (param i64)))\n{imports}{calls}
        (func (export \"fill\") {locals} {fill})
        (func (export \"show\") {locals} {show} (call $print (local.get $hash)))
        (func (export \"end\") (call $print (i64.const -987654321))))\n(invoke \"fill\")\n"
    );
    // `invoke` passes over a trap in silence. `assert_return` then stops at the first, and says what it was.
    (0..count).try_for_each(|call| writeln!(script, "(invoke \"{call}\") (invoke \"show\")"))?;
    script += "(invoke \"end\")\n";
    (0..count).try_for_each(|call| writeln!(script, "(assert_return (invoke \"{call}\"))"))?;
    Ok(script)
}

fn constant(ty: ValType, bits: u64) -> String {
    match ty {
        ValType::I32 => format!("(i32.const {})", bits as u32),
        ValType::I64 => format!("(i64.const {bits})"),
        ValType::V128 => format!("(v128.const i64x2 {bits} {})", bits.rotate_left(9) ^ 0x8000_ffff),
        float => format!("({float}.const {})", bits as i16),
    }
}

/// Prints the value on top of the stack. Local 0 is a spare vector.
fn print(ty: ValType) -> &'static str {
    match ty {
        ValType::I32 => "i64.extend_i32_u call $print ",
        ValType::I64 => "call $print ",
        ValType::F32 => "i32.reinterpret_f32 i64.extend_i32_u call $print ",
        ValType::F64 => "i64.reinterpret_f64 call $print ",
        ValType::V128 => "local.tee 0 i64x2.extract_lane 0 call $print local.get 0 i64x2.extract_lane 1 call $print ",
        ValType::Ref(_) => "drop ",
    }
}
