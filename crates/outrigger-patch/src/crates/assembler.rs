//! The edits that add our encodings to `cranelift-assembler-x64-meta`.

use crate::Error;
use crate::series::Series;
use crate::tree::{Edit, Tree};

const LIST: &str = "src/instructions.rs";

const EDITS: &[Edit] = &[
    Edit { file: LIST, find: "\nmod abs;\n", replace: "$0mod outrigger;\n" },
    Edit { file: LIST, find: "    all.extend(xor::list());\n", replace: "$0    all.extend(outrigger::list());\n" },
];

pub(super) const OVERLAY: &str = include_str!("../../overlay/assembler/outrigger.rs");

pub(super) fn apply(tree: &mut Tree, _: &Series) -> Result<(), Error> {
    tree.add("src/instructions/outrigger.rs", OVERLAY);
    EDITS.iter().try_for_each(|edit| tree.edit(edit))
}
