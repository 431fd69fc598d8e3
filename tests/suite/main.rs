//! The tests that need no Wasmtime. They are one program, so that Cranelift is linked once.

mod chain_code;
mod embedding;
mod file_tests;
mod generated;
mod large_functions;
mod shuffle_code;
mod spec;

use cranelift_codegen::ir::Function;

fn function(text: &str) -> Function {
    cranelift_reader::parse_functions(text).unwrap_or_else(|error| panic!("{error}\n{text}")).remove(0)
}
