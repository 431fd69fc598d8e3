//! The loops of `tests/vectorise/loops.clif`, and shorter ones, with every count, on arrays that overlap, are unaligned or end the memory.

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use outrigger::Outrigger;
use outrigger_exec::{ClifFile, MEMORY_SIZE, Machine};
use outrigger_testkit::generate::{Case, Input};
use outrigger_testkit::machine_code::{AVX2, isa_with};
use outrigger_testkit::oracle::Oracle;

use crate::{can_execute, function, has_backend};

/// Two turns of the widest unrolled loop take 256 bytes.
const COUNTS: std::ops::RangeInclusive<i64> = 0..=300;

/// Loops over elements of a type, which carry `v11` and `v12` of another. A turn has the elements `v20` and `v21`, the
/// addresses `v14` and `v15` of those and `v16` from the other end, and the invariant `v8`. It gives `v40` and `v42`.
const SHAPES: &[(&str, &str, &str, &str)] = &[
    ("signed_bytes", "i8", "i32", "v30 = sextend.i32 v20; v40 = iadd v11, v30"),
    ("long_sum", "i32", "i64", "v30 = sextend.i64 v20; v40 = iadd v11, v30"),
    ("range", "i16", "i16", "v40 = smin v11, v20; v42 = smax v12, v20"),
    ("long_extremes", "i64", "i64", "v40 = umin v11, v20; v42 = smax v12, v21"),
    (
        "signed_byte_products",
        "i8",
        "i32",
        "v30 = sextend.i32 v20; v31 = sextend.i32 v21; v32 = imul v30, v31; v40 = iadd v11, v32",
    ),
    (
        "long_products",
        "i16",
        "i32",
        "v30 = uextend.i32 v20; v31 = uextend.i32 v21; v32 = imul v30, v31; v40 = bxor v11, v32",
    ),
    (
        "high_halves",
        "i16",
        "i32",
        "v30 = sextend.i32 v20; v31 = sextend.i32 v21; v32 = imul v30, v31; v33 = sshr v32, #17; v40 = iadd v11, v33",
    ),
    ("quotients", "i32", "i32", "v30 = udiv v20, #7; v31 = srem v21, #10; v40 = iadd v11, v30; v42 = iadd v12, v31"),
    (
        "narrow_quotients",
        "i16",
        "i32",
        "v30 = sextend.i32 v20; v31 = uextend.i32 v21; v32 = sdiv v30, #10; v33 = sdiv v31, #255; v40 = iadd v11, v32; v42 = iadd v12, v33",
    ),
    (
        "short_divisions",
        "i16",
        "i16",
        "v30 = urem v20, #10; v31 = sdiv v21, #7; v32 = srem v21, #6; v33 = bxor v31, v32; v40 = iadd v11, v30; v42 = iadd v12, v33",
    ),
    ("byte_divisions", "i8", "i8", "v30 = udiv v20, #7; v31 = srem v21, #3; v40 = iadd v11, v30; v42 = iadd v12, v31"),
    (
        "multiples",
        "i32",
        "i32",
        "v30 = urem v20, #7; v31 = srem v21, #6; v32 = select v30, #0, v21; v33 = select v31, #1, v20; v40 = iadd v11, v32; v42 = iadd v12, v33",
    ),
    (
        "multiples_where_they_wrap",
        "i32",
        "i32",
        "v30 = ireduce.i32 v10; v31 = iadd v30, #-150; v32 = iadd v30, #2147483500; v33 = urem v31, #5; v34 = srem v32, #7; \
         v35 = select v33, v20, v30; v36 = select v34, v30, v20; v40 = iadd v11, v35; v42 = iadd v12, v36",
    ),
    (
        "multiples_of_powers",
        "i32",
        "i32",
        "v30 = srem v20, #4; v31 = srem v21, #2; v32 = select v30, #0, v21; v33 = select v31, #1, v20; v40 = iadd v11, v32; v42 = iadd v12, v33",
    ),
    (
        "wrong_magic",
        "i8",
        "i32",
        "v30 = uextend.i32 v20; v31 = imul v30, #86; v32 = ushr v31, #8; v33 = imul v32, #3; v34 = isub v30, v33; v35 = select v34, #1, v30; \
         v40 = iadd v11, v35",
    ),
    ("whole_products", "i64", "i64", "v30 = imul v20, v21; v40 = iadd v11, v30"),
    ("long_squares", "i64", "i64", "v30 = imul v20, v20; v31 = bxor v30, v21; v40 = iadd v11, v31"),
    (
        "half_products",
        "i64",
        "i64",
        "v30 = band v20, #4294967295; v31 = ushr v21, #32; v32 = imul v30, v31; v40 = iadd v11, v32",
    ),
    ("mixed_products", "i64", "i64", "v30 = ushr v21, #40; v31 = imul v20, v30; v40 = iadd v11, v31"),
    ("long_signs", "i64", "i64", "v30 = sshr v20, #17; v31 = iabs v21; v40 = iadd v11, v30; v42 = iadd v12, v31"),
    (
        "long_squared_error",
        "i32",
        "i64",
        "v30 = sextend.i64 v20; v31 = sextend.i64 v21; v32 = isub v30, v31; v33 = imul v32, v32; v40 = iadd v11, v33",
    ),
    ("times_a_flag", "i32", "i32", "v30 = band v20, #1; v31 = imul v30, v21; v40 = iadd v11, v31"),
    (
        "joined_flags",
        "i8",
        "i8",
        "v30 = icmp ugt v20, v21; v31 = icmp slt v20, #9; v32 = select v30, v31, #0; v33 = isub v30, v31; v40 = iadd v11, v32; v42 = iadd v12, v33",
    ),
    (
        "loaded_in_both_arms",
        "i16",
        "i16",
        "v30 = icmp slt v20, #0; brif v30, block4, block5; block4:; v31 = load.i16 v15; v32 = ineg v31; jump block6(v32); \
         block5:; v33 = load.i16 v15; jump block6(v33); block6(v34: i16):; v40 = iadd v11, v34",
    ),
    ("population", "i32", "i32", "v30 = popcnt v20; v31 = popcnt v21; v40 = iadd v11, v30; v42 = umax v12, v31"),
    ("zeros", "i16", "i16", "v30 = clz v20; v31 = ctz v21; v40 = iadd v11, v30; v42 = iadd v12, v31"),
    ("swaps", "i32", "i32", "v30 = bswap v20; v31 = rotr v21, #7; v40 = iadd v11, v30; v42 = iadd v12, v31"),
    ("shifts", "i32", "i32", "v30 = sshr v20, v8; v31 = ishl v21, v8; v40 = iadd v11, v30; v42 = iadd v12, v31"),
    ("own_shifts", "i32", "i32", "v30 = sshr v20, v21; v31 = ishl v8, v21; v40 = iadd v11, v30; v42 = bor v12, v31"),
    (
        "long_own_shifts",
        "i64",
        "i64",
        "v30 = ushr v20, v21; v31 = ishl v21, v20; v40 = iadd v11, v30; v42 = iadd v12, v31",
    ),
    (
        "clamp",
        "i32",
        "i32",
        "v30 = icmp slt v20, #-99; v31 = smin v20, #100; v32 = select v30, #-100, v31; v40 = iadd v11, v32",
    ),
    (
        "gains",
        "i8",
        "i8",
        "v30 = icmp ugt v20, v21; v31 = isub v20, v21; v32 = select v30, v31, #0; v40 = iadd v11, v32",
    ),
    (
        "counts",
        "i16",
        "i32",
        "v30 = icmp ne v20, v21; v31 = icmp ule v20, #99; v32 = uextend.i32 v30; v33 = uextend.i32 v31; v40 = iadd v11, v32; v42 = isub v12, v33",
    ),
    ("checksum", "i8", "i32", "v30 = uextend.i32 v20; v31 = iadd v11, v30; v40 = band v31, #255"),
    ("booleans", "i8", "i8", "v30 = icmp ugt v20, v21; v31 = band v11, #1; v40 = bxor v31, v30; v42 = bor v12, v30"),
    ("matches", "i8", "i64", "v30 = icmp ult v20, #9; v40 = select v30, v8, v11; v42 = select v30, v10, v12"),
    ("runs", "i8", "i32", "v42 = uextend.i32 v20; v30 = isub v42, v12; v31 = iabs v30; v40 = iadd v11, v31"),
    ("convolution", "i32", "i32", "v30 = load.i32 v16; v31 = imul v20, v30; v40 = iadd v11, v31"),
    ("no_array", "i32", "i32", "v30 = ireduce.i32 v10; v31 = imul v30, v30; v32 = bxor v31, v8; v40 = iadd v11, v32"),
    ("in_memory", "i32", "i32", "v30 = load.i32 notrap v1+64; v31 = iadd v30, v20; store notrap v31, v1+64"),
    ("stored_each_time", "i16", "i16", "v40 = umax v11, v20; store notrap v40, v1+64"),
    ("floats", "i32", "f32", "v30 = fcvt_from_sint.f32 v20; v40 = fmin v11, v30; v42 = fmax v12, v30"),
    (
        "compared_floats",
        "f32",
        "f32",
        "v30 = fcmp gt v20, v11; v31 = fcmp le v21, v12; v40 = select v30, v20, v11; v42 = select v31, v21, v12",
    ),
    (
        "floats_that_take_nans",
        "f32",
        "f32",
        "v30 = fcmp gt v11, v20; v31 = fcmp ult v21, v12; v40 = select v30, v11, v20; v42 = select v31, v21, v12",
    ),
    ("magnitudes", "f32", "i32", "v30 = fabs v20; v31 = fcmp lt v30, v21; v32 = uextend.i32 v31; v40 = iadd v11, v32"),
    (
        "truncations",
        "f32",
        "i32",
        "v30 = fcvt_to_sint_sat.i32 v20; v31 = fcmp ule v20, v21; v32 = bmask.i32 v31; v40 = iadd v11, v30; v42 = iadd v12, v32",
    ),
];

/// In `work`, `#7` is that constant in the type that the loop carries, or for a comparison in the elements'.
fn spell(&(name, element, ty, work): &(&str, &str, &str, &str)) -> String {
    let (flags, mut body) = (if work.contains("store") { "notrap" } else { "" }, String::new());
    for (loaded, address) in [("v20", "v14"), ("v21", "v15")].into_iter().filter(|own| work.contains(own.0)) {
        body += &format!("{loaded} = load.{element} {flags} {address}\n");
    }
    for (mut line, constant) in work.split("; ").map(String::from).zip(50..) {
        if let Some(number) = line.split([' ', ',']).find(|word| word.starts_with('#')) {
            body += &format!(
                "v{constant} = iconst.{} {}\n",
                if line.contains("icmp") { element } else { ty },
                &number[1..]
            );
            line = line.replace(number, &format!("v{constant}"));
        }
        body += &format!("{line}\n");
    }
    let [first, second] =
        [("v40", "v11"), ("v42", "v12")].map(|(next, own)| if work.contains(next) { next } else { own });
    let (size, start) = (
        element[1..].parse::<u32>().unwrap() / 8,
        if ty == "f32" { "f32const 0x1.0p0".into() } else { format!("iconst.{ty} -1") },
    );
    format!(
        "function %{name}(i64, i64, i16) -> {ty}, {ty} {{\nblock0(v0: i64, v1: i64, v2: i16):
v3 = uextend.i64 v2\nv4 = iconst.i64 0\nv5 = iconst.i64 1\nv6 = iconst.i64 {size}\nv7 = {start}\nv8 = load.{ty} v1
jump block1(v4, v7, v7)\nblock1(v10: i64, v11: {ty}, v12: {ty}):\nv9 = icmp slt v10, v3\nbrif v9, block2, block3
block2:\nv13 = imul v10, v6\nv14 = iadd v0, v13\nv15 = iadd v1, v13\nv41 = iadd v10, v5
v17 = isub v3, v41\nv18 = imul v17, v6\nv16 = iadd v1, v18
{body}jump block1(v41, {first}, {second})\nblock3:\nreturn v11, v12\n}}\n"
    )
}

#[test]
fn each_shape_is_vectorised_at_full_width() -> Result<()> {
    for machine in Machine::both() {
        let isa = isa_with(&machine, &["opt_level=speed"], if machine.is_x64() { AVX2 } else { &[] });
        let outrigger = Outrigger::new(isa, "on+verify+cpu=generic".parse()?)?;
        for shape in SHAPES {
            let report = outrigger.optimize_with_report(&mut Context::for_function(function(&spell(shape))))?;
            let fired = |rule: &str| report.remarks().iter().any(|remark| remark.rule() == rule);
            let (is_wide, needs_avx2) =
                (machine.is_x64() && has_backend(), shape.1 == "i64" || ["own_shifts", "floats"].contains(&shape.0));
            assert!(fired("vectorise-loop") || (needs_avx2 && !is_wide), "{} on {machine}\n{report}", shape.0);
            assert_eq!(fired("pair-vectors"), is_wide, "{} on {machine}\n{report}", shape.0);
        }
    }
    Ok(())
}

#[test]
fn idioms_take_their_cheap_form() -> Result<()> {
    let isa = isa_with(&"x86_64".parse()?, &["opt_level=speed"], AVX2);
    let outrigger = Outrigger::new(isa, "on+verify+cpu=generic".parse()?)?;
    // With what the plain form has.
    for (name, operation, is_left) in [
        ("multiples", "widen_low", false),
        ("multiples_where_they_wrap", "widen_low", false),
        ("quotients", "widen_low", true),
        ("multiples_of_powers", "ushr", false),
        ("wrong_magic", "ushr", true),
        ("times_a_flag", "imul", false),
        ("long_squared_error", "smin", true),
        ("long_signs", "sshr", false),
    ] {
        let shape = SHAPES.iter().find(|shape| shape.0 == name).context(name)?;
        let mut ctx = Context::for_function(function(&spell(shape)));
        outrigger.optimize(&mut ctx)?;
        let (dfg, layout) = (&ctx.func.dfg, &ctx.func.layout);
        let mut insts = layout.blocks().flat_map(|block| layout.block_insts(block));
        let has = insts.any(|inst| {
            dfg.ctrl_typevar(inst).is_vector() && dfg.insts[inst].opcode().to_string().ends_with(operation)
        });
        assert_eq!(has, is_left, "{operation} in {}", ctx.func);
    }
    Ok(())
}

#[test]
fn each_shape_is_right_for_every_count() -> Result<()> {
    check_every_count(&String::from_iter(SHAPES.iter().map(spell)), "on+verify+stress")
}

#[test]
fn every_count_gives_the_same_results_traps_and_memory() -> Result<()> {
    // In the file a count is a byte, so that any will do.
    let text = include_str!("../vectorise/loops.clif").replace("i64, i8)", "i64, i16)");
    let text = text.replace("v2: i8):", "v99: i16):\nv2 = ireduce.i8 v99");
    let text = text.replace("uextend.i64 v2\n", "uextend.i64 v99\n").replace("uextend.i32 v2\n", "uextend.i32 v99\n");
    check_every_count(&text, "on+verify+fast-math")
}

fn check_every_count(text: &str, spec: &str) -> Result<()> {
    let file = ClifFile::parse("loops.clif", text)?;
    for machine in Machine::both() {
        let (mut oracle, features) =
            (Oracle::start(machine.clone())?, if machine.is_x64() { AVX2 } else { &["has_dotprod"] });
        let (isa, memory) = (isa_with(&machine, &["opt_level=speed"], features), oracle.memory() as i64);
        if !can_execute(&machine, &isa)? {
            continue;
        }
        for func in file.functions.iter().map(|function| &function.func) {
            let (text, end) = (func.to_string(), MEMORY_SIZE as i64);
            let places = |count: i64| {
                let apart = [0, 1, -1, 4, 15, 16, -16, 17, 1500][count as usize % 9];
                let at_the_end = [1, 2, 4, 8].map(|size| [end - size * count + count % 2, 1025]);
                [[1024 + count % 7, 1024 + count % 7 + apart]]
                    .into_iter()
                    .chain(at_the_end.into_iter().filter(|_| !text.contains("notrap")))
            };
            let inputs = COUNTS.flat_map(|count| {
                places(count).map(move |[a, b]| {
                    Input::new(
                        vec![DataValue::I64(memory + a), DataValue::I64(memory + b), DataValue::I16(count as i16)],
                        count as u64,
                    )
                })
            });
            let (spec, inputs) = (spec.parse()?, inputs.collect());
            oracle
                .check(&Case { isa: isa.clone(), spec, functions: vec![func.clone()], inputs, seed: 0 })
                .with_context(|| format!("{} on {machine}", func.name))?;
        }
        assert_eq!(
            ["vectorise-loop", "unroll-loop", "unroll-steps"]
                .iter()
                .filter_map(|&rule| oracle.rules.get(rule))
                .sum::<u64>(),
            file.functions.len() as u64
        );
        assert!(oracle.traps > 1000 && oracle.returns > 1000);
    }
    Ok(())
}
