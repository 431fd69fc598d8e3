//! Butterflies on neighbouring elements, whose results are stored side by side or added up.

use crate::generate::Choices;

const COUNT: usize = 8;

pub(super) fn locals() -> String {
    (0..2 * COUNT).map(|index| format!("(local $row{index} i32)")).collect()
}

pub(super) fn statement(choices: &mut Choices) -> String {
    let (load, size) = choices.pick(&[("load8_u", 1), ("load16_s", 2), ("load", 4)]);
    let [source, target] = [(); 2].map(|()| choices.pick(&["(local.get $q)", "(local.get $p)"]));
    let mut text = String::new();
    for index in 0..COUNT {
        text += &format!("(local.set $row{index} (i32.{load} offset={} {source}))", index * size);
    }
    // The rounds go back and forth between the two halves of the locals.
    let (mut from, mut to) = (0, COUNT);
    for span in [1, 2, 4].into_iter().take(1 + choices.below(3)) {
        for index in 0..COUNT {
            let (own, partner) = (from + index, from + (index ^ span));
            let operation = if index & span == 0 { "add" } else { "sub" };
            text += &format!(
                "(local.set $row{} (i32.{operation} (local.get $row{partner}) (local.get $row{own})))",
                to + index
            );
        }
        (from, to) = (to, from);
    }
    let finish = choices.pick(&["i32.shr_s", "i32.mul", "i32.shr_u"]);
    let result = |index: usize| format!("({finish} (local.get $row{}) (i32.const 3))", from + index);
    if choices.one_in(2) {
        let sum = (1..COUNT).fold(result(0), |sum, index| format!("(i32.add {sum} {})", result(index)));
        return format!("{text} (local.set $x0 (i64.extend_i32_u {sum}))");
    }
    let ((store, size), mut order) =
        (choices.pick(&[("store16", 2), ("store", 4), ("store8", 1)]), Vec::from_iter(0..COUNT));
    choices.permute(&mut order);
    for index in order {
        text += &format!("(i32.{store} offset={} {target} {})", index * size, result(index));
    }
    text
}
