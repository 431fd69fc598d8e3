//! Every instruction of the backend tier: its encoding against `llvm-mc`, and its results against Cranelift's interpreter.
//! Without the tier, the same idioms are executed as Cranelift alone lowers them.

use std::collections::BTreeSet;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::Function;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterState};
use cranelift_interpreter::step::ControlFlow;
use outrigger::Outrigger;
use outrigger_backend::aarch64::encode::{Form, Operation, Pair, Ternary, Vector, Width};
use outrigger_exec::{Machine, Outcome};
use outrigger_testkit::generate::{Input, edgy_value};
use outrigger_testkit::llvm;
use outrigger_testkit::machine_code::{AVX2, EVEX_VNNI, VNNI, isa_with};
use outrigger_testkit::oracle::Oracle;

use crate::{can_execute, function, has_backend};

#[test]
fn aarch64_words_are_those_that_llvm_assembles() -> Result<()> {
    let (mut words, mut text) = (Vec::new(), String::new());
    for registers in [[0, 1, 2], [30, 15, 16], [7, 30, 29], [21, 10, 5], [16, 8, 30]] {
        let names = registers.map(|register| register.to_string());
        let names = names.each_ref().map(String::as_str);
        for &operation in Operation::ALL {
            let has_halves = matches!(operation.form(), Form::Long | Form::Wide);
            for lane_bits in [8, 16, 32, 64].into_iter().filter(|&bits| operation.takes(bits.into())) {
                for (signed, high, shift) in
                    [(false, false, 1), (false, true, 5), (true, false, lane_bits - 1), (true, true, lane_bits)]
                {
                    let vector = Vector { operation, lane_bits, signed, high: high && has_halves, shift };
                    words.push(vector.word(registers));
                    text += &(vector.text(names) + "\n");
                }
            }
        }
        let increments = IntCC::all()
            .iter()
            .flat_map(|&condition| [false, true].map(|is_wide| Ternary::Increment { is_wide, condition }));
        let lanes = [(false, 0), (false, 1), (false, 2), (false, 3), (true, 0), (true, 1)];
        for ternary in increments.chain(lanes.map(|(is_double, lane)| Ternary::MultiplyByElement { is_double, lane })) {
            words.push(ternary.word(registers));
            text += &(ternary.text(names) + "\n");
        }
        for width in [Width::W, Width::X, Width::S, Width::D, Width::Q] {
            for (stores, steps) in
                [false, true].into_iter().flat_map(|stores| [-64, -1, 0, 1, 63].map(|steps| (stores, steps)))
            {
                let pair = Pair::new(stores, width, steps * width.bytes()).unwrap();
                words.push(pair.word(registers));
                text += &(pair.text(names) + "\n");
            }
            assert!(
                [-65 * width.bytes(), 64 * width.bytes(), 2]
                    .iter()
                    .all(|&offset| Pair::new(false, width, offset).is_none())
            );
        }
    }
    let assembled = llvm::assemble(&"aarch64".parse()?, &text)?;
    assert_eq!(assembled.len(), 4 * words.len());
    for ((ours, theirs), line) in words.iter().zip(assembled.chunks(4)).zip(text.lines()) {
        assert_eq!(ours.to_le_bytes(), theirs, "{line}");
    }
    Ok(())
}

/// An instruction's mnemonic, the types of three parameters, the result's type, and CLIF that computes `v99`.
struct Idiom(String, [&'static str; 4], String);

impl Idiom {
    fn function(&self) -> Function {
        let Self(_, [a, b, c, result], body) = self;
        let body = body.replace("; ", "\n");
        function(&format!(
            "function %f({a}, {b}, {c}) -> {result} system_v {{\nblock0(v0: {a}, v1: {b}, v2: {c}):\n{body}\nreturn v99\n}}"
        ))
    }
}

const TYPES: [&str; 4] = ["i8x16", "i16x8", "i32x4", "i64x2"];

fn difference(sign: &str) -> String {
    format!("v3 = {sign}max v1, v2; v4 = {sign}min v1, v2; v5 = isub v3, v4")
}

/// `v{result}` from `v{source}`, by way of the two values before it.
fn pair_sums(sign: &str, source: u32, result: u32) -> String {
    let (low, high) = (result - 2, result - 1);
    format!(
        "v{low} = {sign}widen_low v{source}; v{high} = {sign}widen_high v{source}; v{result} = iadd_pairwise v{low}, v{high}"
    )
}

/// `v12` and `v22`.
fn products(sign: &str) -> String {
    let half =
        |half, v| format!("v{v}0 = {sign}widen_{half} v1; v{v}1 = {sign}widen_{half} v2; v{v}2 = imul v{v}0, v{v}1");
    format!("{}; {}", half("low", 1), half("high", 2))
}

fn rotate(bits: u32, up: u32) -> String {
    format!("v3 = iconst.i32 {up}; v4 = iconst.i32 {}; v5 = ishl v1, v3; v6 = ushr v1, v4; v99 = bor v5, v6", bits - up)
}

fn sum_of_lanes(source: u32, lanes: u32) -> String {
    let steps = (source..source + lanes.ilog2()).map(|v| format!("v{} = iadd_pairwise v{v}, v{v}; ", v + 1));
    format!("{}v99 = extractlane v{}, 0", steps.collect::<String>(), source + lanes.ilog2())
}

fn aarch64_idioms() -> Vec<Idiom> {
    let mut idioms = Vec::new();
    let mut add = |name: String, types, body: String| idioms.push(Idiom(name, types, body));
    for ((index, ty), s) in TYPES.into_iter().enumerate().flat_map(|ty| [(ty, "u"), (ty, "s")]) {
        let (bits, same) = (8 << index, [ty; 4]);
        for amount in [1, bits - 1] {
            add(format!("{s}sra"), same, format!("v3 = iconst.i32 {amount}; v4 = {s}shr v1, v3; v99 = iadd v4, v0"));
            add("sri".into(), same, rotate(bits, amount));
        }
        let Some(&wide) = TYPES.get(index + 1) else { continue };
        let (long, scalar) = ([wide, ty, ty, wide], |ty: &'static str| ty.split('x').next().unwrap());
        add(format!("{s}abd"), same, difference(s).replace("v5", "v99"));
        add(format!("{s}aba"), same, format!("{}; v99 = iadd v0, v5", difference(s)));
        add("addv".into(), [ty, ty, ty, scalar(ty)], sum_of_lanes(2, 128 / bits));
        // CLIF has no pairwise addition of 64-bit lanes.
        if bits < 32 {
            add(format!("{s}adalp"), long, format!("{}; v99 = iadd v0, v5", pair_sums(s, 1, 5)));
            add(
                format!("{s}addlv"),
                [ty, ty, ty, scalar(wide)],
                format!("{}; {}", pair_sums(s, 1, 5), sum_of_lanes(5, 64 / bits)),
            );
        }
        for (join, sum, product) in [("iadd", "add", "mla"), ("isub", "sub", "mls")] {
            add(product.into(), same, format!("v3 = imul v1, v2; v99 = {join} v0, v3"));
            for (half, two) in [("low", ""), ("high", "2")] {
                let widened = format!("v3 = {s}widen_{half} v1; v4 = {s}widen_{half} v2");
                add(format!("{s}{product}l{two}"), long, format!("{widened}; v5 = imul v3, v4; v99 = {join} v0, v5"));
                add(format!("{s}{sum}l{two}"), long, format!("{widened}; v99 = {join} v3, v4"));
                add(format!("{s}{sum}w{two}"), long, format!("{widened}; v99 = {join} v0, v3"));
                let spelt = match join {
                    "iadd" => format!("{}; v6 = uwiden_{half} v5", difference(s)),
                    _ => format!("{widened}; v5 = isub v3, v4; v6 = iabs v5"),
                };
                add(format!("{s}abal{two}"), long, format!("{spelt}; v99 = iadd v0, v6"));
                add(format!("{s}abdl{two}"), long, spelt.replace("v6", "v99"));
            }
        }
    }
    for s in ["u", "s"] {
        let dot = format!(
            "{}; {}; {}; v40 = iadd_pairwise v32, v35",
            products(s),
            pair_sums(s, 12, 32),
            pair_sums(s, 22, 35)
        );
        let types = ["i32x4", "i8x16", "i8x16", "i32x4"];
        add(format!("{s}dot"), types, format!("{dot}; v99 = iadd v0, v40"));
        add(format!("{s}dot"), types, dot.replace("v40", "v99"));
    }
    idioms
}

/// `v0` by `v1`, with a stage for each bit of `top`.
fn shift_lanes(opcode: &str, top: u32) -> String {
    let (mut body, mut rest) = (format!("v3 = iconst.i32 {top}"), 0);
    for bit in 0..top.count_ones() {
        let (tens, result) = (bit + 1, if top >> bit == 1 { 99 } else { 10 * bit + 15 });
        body += &format!(
            "; v{tens}0 = iconst.i32 {}; v{tens}1 = ishl v1, v{tens}0; v{tens}2 = sshr v{tens}1, v3",
            top - bit
        );
        body += &format!("; v{tens}3 = iconst.i32 {}; v{tens}4 = {opcode} v{rest}, v{tens}3", 1 << bit);
        body += &format!("; v{result} = bitselect v{tens}2, v{tens}4, v{rest}");
        rest = result;
    }
    body
}

/// Each with the features that it needs.
fn x64_idioms() -> Vec<(Idiom, &'static [&'static str])> {
    let byte_sums = |source| {
        let moved = "v13 = bitcast.i64x2 little v12; v14 = iconst.i32 32; v15 = ishl v13, v14; v16 = iadd v13, v15";
        let body = format!(
            "{}; {}; {}; {moved}; v99 = ushr v16, v14",
            difference("u"),
            pair_sums("u", source, 9),
            pair_sums("u", 9, 12)
        );
        move |name: &str| Idiom(name.into(), ["i8x16", "i8x16", "i8x16", "i64x2"], body.clone())
    };
    let dot = || {
        let body = format!("{}; v30 = iadd_pairwise v12, v22; v99 = iadd v0, v30", products("s"));
        Idiom("vpdpwssd".into(), ["i32x4", "i16x8", "i16x8", "i32x4"], body)
    };
    let mut idioms = vec![(dot(), VNNI), (dot(), EVEX_VNNI)];
    for make in [byte_sums(5), byte_sums(1)] {
        idioms.extend([(make("psadbw"), &[][..]), (make("vpsadbw"), AVX2)]);
    }
    for (name, ty, bits) in [("vprold", "i32x4", 32), ("vprolq", "i64x2", 64)] {
        idioms.extend([1, 13, bits - 1].map(|up| (Idiom(name.into(), [ty; 4], rotate(bits, up)), EVEX_VNNI)));
    }
    for (name, opcode, ty) in [
        ("vpsllvd", "ishl", "i32x4"),
        ("vpsrlvd", "ushr", "i32x4"),
        ("vpsravd", "sshr", "i32x4"),
        ("vpsllvq", "ishl", "i64x2"),
        ("vpsrlvq", "ushr", "i64x2"),
    ] {
        idioms.push((Idiom(name.into(), [ty; 4], shift_lanes(opcode, if ty == "i32x4" { 31 } else { 63 })), AVX2));
    }
    for (name, sign, ty) in
        [("vpmulhw", "s", "i16x8"), ("vpmulhuw", "u", "i16x8"), ("vpblendw", "s", "i32x4"), ("vpblendw", "u", "i32x4")]
    {
        let size = if ty == "i16x8" { 2 } else { 4 };
        let mask = String::from_iter((0..32).filter(|byte| byte & size != 0).map(|byte| format!("{byte} ")));
        let gather =
            format!("v30 = bitcast.i8x16 little v12; v31 = bitcast.i8x16 little v22; v99 = shuffle v30, v31, [{mask}]");
        idioms.push((Idiom(name.into(), [ty, ty, ty, "i8x16"], format!("{}; {gather}", products(sign))), AVX2));
    }
    let low_products = "v3 = iconst.i32 32; v4 = ishl v0, v3; v5 = ushr v4, v3; v6 = ushr v1, v3; v99 = imul v5, v6";
    idioms.push((Idiom("vpmuludq".into(), ["i64x2"; 4], low_products.into()), AVX2));
    let logic = [
        "v3 = bxor v0, v1; v99 = bxor v3, v2",
        "v3 = bnot v1; v4 = bor v3, v2; v99 = band v0, v4",
        "v3 = band v0, v1; v4 = bor v0, v1; v5 = band v4, v2; v99 = bor v3, v5",
        "v99 = bitselect v1, v2, v0",
    ];
    for (ty, body) in TYPES.into_iter().zip(logic) {
        idioms.push((Idiom("vpternlogd".into(), [ty; 4], body.into()), EVEX_VNNI));
    }
    idioms
}

/// The lines of LLVM's disassembly of `func` that have this mnemonic.
fn emitted(machine: &Machine, isa: &OwnedTargetIsa, func: &Function, mnemonic: &str) -> Result<Vec<String>> {
    let mut ctx = Context::for_function(func.clone());
    let code = Outrigger::new(isa.clone(), "backend".parse()?)?.compile(&mut ctx)?.code_buffer();
    let lines = llvm::disassemble(machine, code)?;
    Ok(lines.into_iter().filter(|line| line.split_whitespace().any(|word| word == mnemonic)).collect())
}

fn check_idiom(oracle: &mut Oracle, machine: &Machine, features: &[&str], idiom: &Idiom) -> Result<()> {
    let (func, isa) = (idiom.function(), isa_with(machine, &[], features));
    assert!(!has_backend() || emitted(machine, &isa, &func, &idiom.0)?.len() == 1, "no {}: {func}", idiom.0);
    if !can_execute(machine, &isa)? {
        return Ok(());
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut arguments =
        || func.signature.params.iter().map(|param| edgy_value(&mut random, param.value_type)).collect();
    let inputs: Vec<Input> = (0..12).map(|_| Input::new(arguments(), 0)).collect();
    let behaviours = oracle.run(&isa, &"backend".parse()?, std::slice::from_ref(&func), &inputs)?.0;
    for (behaviour, input) in behaviours.iter().zip(&inputs) {
        let expected = interpret(&func, &input.arguments)?;
        let agrees = matches!(&behaviour.outcome, Outcome::Returned(results) if *results == expected);
        assert!(agrees, "{func}{:x?} gives {:x?}, not {expected:x?}", input.arguments, behaviour.outcome);
    }
    Ok(())
}

fn interpret(func: &Function, arguments: &[DataValue]) -> Result<Vec<DataValue>> {
    let mut functions = FunctionStore::default();
    functions.add("%f".into(), func);
    match Interpreter::new(InterpreterState::default().with_function_store(functions)).call_by_name("%f", arguments)? {
        ControlFlow::Return(results) => Ok(results.into_vec()),
        other => anyhow::bail!("the interpreter ended with {other:?}"),
    }
}

#[test]
fn aarch64_instructions_agree_with_the_interpreter() -> Result<()> {
    let machine: Machine = "aarch64".parse()?;
    let mut oracle = Oracle::start(machine.clone())?;
    aarch64_idioms().iter().try_for_each(|idiom| check_idiom(&mut oracle, &machine, &["has_dotprod"], idiom))
}

#[test]
fn x64_instructions_agree_with_the_interpreter() -> Result<()> {
    let machine: Machine = "x86_64".parse()?;
    let mut oracle = Oracle::start(machine.clone())?;
    x64_idioms().iter().try_for_each(|(idiom, features)| check_idiom(&mut oracle, &machine, features, idiom))
}

#[test]
fn no_instruction_is_used_without_its_flag() -> Result<()> {
    let [x64, aarch64] = Machine::both();
    for (idiom, features) in x64_idioms().iter().filter(|(_, features)| !features.is_empty()) {
        let fewer = if *features == AVX2 { &[] } else { AVX2 };
        assert_eq!(emitted(&x64, &isa_with(&x64, &[], fewer), &idiom.function(), &idiom.0)?, [""; 0]);
    }
    for idiom in aarch64_idioms().iter().filter(|idiom| idiom.0.ends_with("dot")) {
        assert_eq!(emitted(&aarch64, &isa_with(&aarch64, &[], &[]), &idiom.function(), &idiom.0)?, [""; 0]);
    }
    Ok(())
}

/// Cranelift's assembler makes these bytes from our table, so LLVM must read back what Cranelift says that it wrote.
#[test]
fn x64_bytes_are_what_llvm_reads_them_as() -> Result<()> {
    const COPIES: u32 = 14;
    let machine: Machine = "x86_64".parse()?;
    for (Idiom(name, [a, b, c, _], body), features) in
        if crate::can_check_backend() { x64_idioms() } else { Vec::new() }
    {
        // All the results are live at once, which spreads them over the registers. The offsets cross EVEX's short form.
        let (mut text, mut stores) = (String::new(), String::new());
        for copy in 1..=COPIES {
            let loads =
                format!("v0 = load.{a} P+{0}0; v1 = load.{b} P+{0}1; v2 = load.{c} P+{1}", 400 + copy, 208 * copy);
            let renamed = format!("{loads}; {body}; ").replace(" v", &format!(" v{}", 100 + copy)).replacen(
                "v",
                &format!("v{}", 100 + copy),
                1,
            );
            text += &renamed.replace("; ", "\n").replace('P', "v0");
            stores += &format!("store v{}99, v0+{}\n", 100 + copy, 16 * copy);
        }
        let func = function(&format!("function %f(i64) system_v {{\nblock0(v0: i64):\n{text}{stores}return\n}}"));
        let (isa, mut ctx) = (isa_with(&machine, &[], features), Context::for_function(func.clone()));
        ctx.set_disasm(true);
        let written = Outrigger::new(isa.clone(), "backend".parse()?)?.compile(&mut ctx)?.vcode.clone().unwrap();
        let written: String = written.split_inclusive('\n').filter(|line| line.trim().starts_with(&name)).collect();
        // Left to itself, LLVM exchanges operands to reach a shorter prefix.
        let written = written.replace("vpsadbw", "{vex3} vpsadbw").replace("vpmul", "{vex3} vpmul");
        let expected = llvm::disassemble(&machine, &llvm::assemble(&machine, &written)?)?;
        let read = emitted(&machine, &isa, &func, &name)?;
        let plain = |lines: &[String]| lines.iter().map(|line| line.replace("{vex} ", "")).collect::<Vec<_>>();
        assert_eq!(plain(&read), plain(&expected));
        let results: BTreeSet<&str> =
            read.iter().filter_map(|line| line.split(" #").next()?.rsplit('%').next()).collect();
        assert!(read.len() == COPIES as usize && results.len() > 8, "{read:#?}");
    }
    Ok(())
}
