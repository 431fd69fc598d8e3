//! Awkward functions of any size.

use std::fmt::Write;

/// Each gives a function of about this many instructions: the rest of its entry block, after any stack slots, or else a
/// wasm module whose last function it is.
pub(crate) type Shape = fn(usize) -> String;

pub(crate) const SHAPES: [(&str, Shape); 13] = [
    ("long chain", chain),
    ("shuffle tower", tower),
    ("shared graph", shared),
    ("stores on one base", stores),
    ("block parameters", parameters),
    ("loop nest", loops),
    ("loop parameters", loop_parameters),
    ("slots under ifs", slot_ifs),
    ("slot copies", slot_copies),
    ("switch", switch),
    ("stored shuffles", stored_shuffles),
    ("stored inserts", stored_inserts),
    ("wide calls", calls),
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

/// Loops that each carry 2,000 sums.
fn loop_parameters(size: usize) -> String {
    let width = (size / 2).min(2000);
    let one = |block: usize| {
        let list =
            |item: &dyn Fn(usize) -> String| Vec::from_iter((2 * width * block..).take(width).map(item)).join(", ");
        let (params, nexts) = (list(&|n| format!("v{n}: i64")), list(&|n| format!("v{}", n + width)));
        let sums =
            lines(2 * width * block..(2 * block + 1) * width, |n| format!("v{} = imul v{n}, v{}", n + width, n ^ 1));
        let (starts, last) = (list(&|_| "v0".into()), 2 * width * block + width);
        format!(
            "jump block{block}0({starts})\nblock{block}0({params}):\n{sums}brif v{last}, block{block}0({nexts}), block{block}1\nblock{block}1:"
        )
    };
    lines(1..size / width + 1, one) + "return v0"
}

fn slots(count: usize) -> String {
    lines(0..count, |n| format!("ss{n} = explicit_slot 8"))
}

/// Each local is changed under its own `if`.
fn slot_ifs(size: usize) -> String {
    let count = size / 10;
    let starts = lines(1..count, |n| format!("v{n}0 = stack_addr.i64 ss{n}\nstore notrap v0, v{n}0"));
    let changes = lines(1..count, |n| {
        let change = format!("v{n}2 = load.i64 notrap v{n}0\nv{n}3 = iadd v{n}2, v0\nstore notrap v{n}3, v{n}0");
        format!(
            "v{n}1 = load.i64 v0+{n}\nbrif v{n}1, block{n}0, block{n}1\nblock{n}0:\n{change}\njump block{n}1\nblock{n}1:"
        )
    });
    let ends = lines(1..count, |n| format!("v{n}4 = load.i64 notrap v{n}0\nstore v{n}4, v0+{n}"));
    format!("{}{starts}{changes}{ends}return v0", slots(count))
}

/// A value is handed from slot to slot.
fn slot_copies(size: usize) -> String {
    let count = size / 5;
    let copy = |step: usize| {
        let (n, before) = (count - step, if step == 1 { "v0".into() } else { format!("v{}1", count - step + 1) });
        format!(
            "v{n}0 = stack_addr.i64 ss{n}\nstore notrap {before}, v{n}0\nistore8 v0, v0+{n}\nv{n}1 = load.i64 notrap v{n}0\nstore v{n}1, v0"
        )
    };
    format!("{}{}return v0", slots(count), lines(1..count, copy))
}

/// Cases that take two parameters and fall through.
fn switch(size: usize) -> String {
    let count = size / 3;
    let targets = Vec::from_iter((1..count).map(|n| format!("block{n}(v0, v1)"))).join(", ");
    let cases = lines(1..count, |n| {
        format!(
            "block{n}(v{n}0: i64, v{n}1: i64):\nv{n}2 = iadd v{n}0, v{n}1\nstore v{n}2, v0\njump block{}(v{n}1, v{n}2)",
            n + 1
        )
    });
    format!(
        "v1 = load.i64 v0\nv2 = load.i32 v0+8\nbr_table v2, block1(v1, v0), [{targets}]\n{cases}block{count}(v3: i64, v4: i64):\nreturn v3"
    )
}

fn stored_shuffles(size: usize) -> String {
    let floor = |n: usize| {
        let mut random = fastrand::Rng::with_seed(n as u64);
        let words =
            [(); 4].map(|()| 4 * random.u8(..8)).map(|byte| format!("{byte} {} {} {}", byte + 1, byte + 2, byte + 3));
        format!(
            "v{n} = shuffle v{}, v{}, [{}]\nstore v{n}, v0+{}",
            n - 1,
            n - random.usize(2..5),
            words.join(" "),
            16 * n
        )
    };
    format!("{}{}return v0", lines(1..5, |n| format!("v{n} = load.i8x16 v0+{}", 16 * n)), lines(5..size / 2, floor))
}

fn stored_inserts(size: usize) -> String {
    let step = |n: usize| {
        let lane = format!("v{n}1 = extractlane v{}0, {}", n - 1, (5 * n + 3) % 16);
        format!("{lane}\nv{n}0 = insertlane v{}0, v{n}1, {}\nstore v{n}0, v0+{n}", n - 1, n % 16)
    };
    format!("v10 = load.i8x16 v0\n{}return v0", lines(2..size / 3, step))
}

/// One block that calls a routine for wide products again and again.
fn calls(size: usize) -> String {
    let half = |local: u8, high: bool| match high {
        true => format!("(i64.shr_u (local.get {local}) (i64.const 32))"),
        false => format!("(i64.and (local.get {local}) (i64.const 0xffffffff))"),
    };
    let product = |a, b| format!("(i64.mul {} {})", half(1, a), half(2, b));
    let routine = format!(
        "(func (param i32 i64 i64) (local i64 i64)
            (local.set 3 (i64.add (i64.shr_u {} (i64.const 32)) {})) (local.set 4 (i64.add {} {}))
            (i64.store (local.get 0) (i64.mul (local.get 1) (local.get 2)))
            (i64.store offset=8 (local.get 0) (i64.add (i64.add {} {}) {})))",
        product(false, false),
        product(true, false),
        half(3, false),
        product(false, true),
        half(3, true),
        half(4, true),
        product(true, true)
    );
    let call = |n| {
        format!(
            "(call 0 (local.get 0) (local.get 1) (i64.load offset={} (local.get 0)))
            (local.set 1 (i64.xor (i64.load (local.get 0)) (i64.load offset=8 (local.get 0))))",
            8 * n
        )
    };
    format!(
        "(module (memory 1) {routine} (func (param i32 i64) (result i64) {} (local.get 1)))",
        lines(2..size / 16, call)
    )
}
