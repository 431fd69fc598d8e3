//! The edits by which the crate `wasmtime` shows each finished artifact to the checker.

use crate::Error;
use crate::series::Series;
use crate::tree::{Edit, Tree};

const COMPILE: &str = "src/compile.rs";

const CHECK_THEN_RETURN: &str = "#[cfg(feature = \"cranelift\")]
    wasmtime_cranelift::check_if_asked(&compiler.isa_flags(), result.as_ref())?;
    $0";

const EDITS: [Edit; 6] = [
    Edit { file: "src/lib.rs", find: "#![deny(missing_docs)]", replace: "#![allow(warnings)]" },
    Edit { file: COMPILE, find: "fn build_module_artifacts<T: FinishedObject", replace: "$0 + AsRef<[u8]>" },
    Edit { file: COMPILE, find: "fn build_component_artifacts<T: FinishedObject", replace: "$0 + AsRef<[u8]>" },
    Edit { file: COMPILE, find: "Ok((result, Some((info, index, types))))", replace: CHECK_THEN_RETURN },
    Edit { file: COMPILE, find: "Ok((result, Some(artifacts)))", replace: CHECK_THEN_RETURN },
    Edit {
        file: "src/compile/runtime.rs",
        find: "impl FinishedObject for MmapVecWrapper {",
        replace: "impl AsRef<[u8]> for MmapVecWrapper { fn as_ref(&self) -> &[u8] { &self.0 } }\n\n$0",
    },
];

pub(super) fn apply(tree: &mut Tree, _: &Series) -> Result<(), Error> {
    EDITS.iter().try_for_each(|edit| tree.edit(edit))
}
