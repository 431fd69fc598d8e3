//! Tests and casts in a hierarchy of GC types.

use crate::generate::Choices;

const TYPES: [&str; 6] = ["$shape", "$round", "$disc", "$ring", "$square", "$stranger"];

/// `$make` gives a value of each type, an `i31` or null.
pub(super) const DECLARATIONS: &str = "(rec (type $shape (sub (struct))) (type $round (sub $shape (struct)))
  (type $disc (sub final $round (struct))) (type $ring (sub $round (struct))) (type $square (sub $shape (struct)))
  (type $stranger (sub (struct))))
(func $make (param i32) (result anyref)
  (block (block (block (block (block (block (block (block (br_table 0 1 2 3 4 5 6 7 (local.get 0)))
    (return (struct.new $shape))) (return (struct.new $round))) (return (struct.new $disc))) (return (struct.new $ring)))
    (return (struct.new $square))) (return (struct.new $stranger))) (return (ref.i31 (i32.const 1))))
  (ref.null any))";

pub(super) fn statement(choices: &mut Choices) -> String {
    let wanted = format!("(ref {} {})", choices.pick(&["", "null"]), choices.pick(&TYPES));
    let value = "(call $make (i32.and (i32.add (local.get $turn3) (local.get $q)) (i32.const 7)))";
    let test = match choices.one_in(6) {
        true => format!("(ref.is_null (ref.cast {wanted} {value}))"),
        false => format!("(ref.test {wanted} {value})"),
    };
    format!(
        "(; $shape ;) (local.set $turn3 (i32.const 8))
  (loop (local.set $x2 (i64.add (i64.shl (local.get $x2) (i64.const 1)) (i64.extend_i32_u {test})))
    (br_if 0 (local.tee $turn3 (i32.sub (local.get $turn3) (i32.const 1)))))"
    )
}
