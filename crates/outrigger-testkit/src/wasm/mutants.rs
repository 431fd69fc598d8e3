//! Functions of real programs, mutated, in a module of their own. They come from the folders that `OUTRIGGER_CORPORA`
//! lists. What they call returns zeros, their addresses are brought into one page, and their loops are counted.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, ExportKind, ExportSection, Function, FunctionSection, GlobalSection, GlobalType,
    Instruction, MemorySection, MemoryType, Module, TypeSection, ValType,
};
use wasmtime_environ::wasmparser::{self, FuncType, FunctionBody, Operator, Parser, Payload, TypeRef};

use crate::corpora;
use crate::generate::Choices;

pub(super) const FUNCTIONS: usize = 3;
const BODY_BYTES: std::ops::Range<usize> = 40..700;

/// The globals: the turns that loops may still take, and the one that stands for all of the program's.
const TURNS: u32 = 0;
const STACK_POINTER: u32 = 1;

#[derive(Default)]
struct Program {
    types: Vec<FuncType>,
    /// The type of each function, imports first.
    functions: Vec<u32>,
    bodies: Vec<(usize, FunctionBody<'static>)>,
}

static PROGRAMS: LazyLock<Vec<Program>> = LazyLock::new(|| {
    let read = |path| Program::read(std::fs::read(path).ok()?.leak()).ok();
    corpora::files([], "wasm").into_iter().filter_map(read).filter(|program| !program.bodies.is_empty()).collect()
});

impl Program {
    fn read(wasm: &'static [u8]) -> Result<Self> {
        let (mut this, mut next) = (Self::default(), 0);
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::TypeSection(types) => {
                    this.types = types.into_iter_err_on_gc_types().collect::<Result<_, _>>()?
                }
                Payload::ImportSection(imports) => {
                    let types = imports.into_imports().flatten().map(|import| import.ty);
                    this.functions
                        .extend(types.filter_map(|ty| if let TypeRef::Func(ty) = ty { Some(ty) } else { None }));
                    next = this.functions.len();
                }
                Payload::FunctionSection(functions) => this.functions.extend(functions.into_iter().flatten()),
                Payload::GlobalSection(globals) => {
                    let is_word = |global: wasmparser::Global| global.ty.content_type == wasmparser::ValType::I32;
                    ensure!(globals.into_iter().flatten().all(is_word), "one global cannot stand for these");
                }
                Payload::CodeSectionEntry(body) => {
                    if BODY_BYTES.contains(&body.range().len()) {
                        this.bodies.push((next, body));
                    }
                    next += 1;
                }
                _ => {}
            }
        }
        Ok(this)
    }
}

struct Mutator<'a, 'data> {
    choices: Choices<'a, 'data>,
    program: &'static Program,
    /// For each type that is called, the function that stands for all its callees.
    stubs: BTreeMap<u32, u32>,
}

pub(super) fn module(mut choices: Choices) -> Result<Vec<u8>> {
    ensure!(!PROGRAMS.is_empty(), "OUTRIGGER_CORPORA lists no folder of wasm programs: use `cargo xtask`");
    let program = &PROGRAMS[choices.below(PROGRAMS.len())];
    let mut mutator = Mutator { choices, program, stubs: BTreeMap::new() };
    let (mut functions, mut code, mut exports) = (FunctionSection::new(), CodeSection::new(), ExportSection::new());
    for index in 0..FUNCTIONS as u32 {
        let (function, body) = &program.bodies[mutator.choices.below(program.bodies.len())];
        functions.function(program.functions[*function]);
        code.function(&mutator.mutate(body)?);
        exports.export(&format!("f{index}"), ExportKind::Func, index);
    }
    let mut stubs = Vec::from_iter(mutator.stubs);
    stubs.sort_by_key(|&(_, function)| function);
    for (ty, _) in stubs {
        let signature = RoundtripReencoder.func_type(program.types[ty as usize].clone())?;
        let mut stub = Function::new_with_locals_types(signature.results().iter().copied());
        let zeros = (signature.params().len() as u32..).take(signature.results().len());
        zeros.for_each(|local| _ = stub.instruction(&Instruction::LocalGet(local)));
        functions.function(ty);
        code.function(stub.instruction(&Instruction::End));
    }
    let (mut types, mut memories, mut globals) = (TypeSection::new(), MemorySection::new(), GlobalSection::new());
    for ty in &program.types {
        types.ty().func_type(&RoundtripReencoder.func_type(ty.clone())?);
    }
    memories.memory(MemoryType { minimum: 1, maximum: Some(1), memory64: false, shared: false, page_size_log2: None });
    for start in [3000, 60_000] {
        globals
            .global(GlobalType { val_type: ValType::I32, mutable: true, shared: false }, &ConstExpr::i32_const(start));
    }
    exports.export("memory", ExportKind::Memory, 0).export("stack", ExportKind::Global, STACK_POINTER);
    let mut module = Module::new();
    module.section(&types).section(&functions).section(&memories).section(&globals).section(&exports).section(&code);
    Ok(module.finish())
}

impl Mutator<'_, '_> {
    fn stub(&mut self, ty: u32) -> Instruction<'static> {
        let next = (FUNCTIONS + self.stubs.len()) as u32;
        Instruction::Call(*self.stubs.entry(ty).or_insert(next))
    }

    fn mutate(&mut self, body: &FunctionBody<'static>) -> Result<Function> {
        use Instruction::*;
        let mut function = self.new_function_with_parsed_locals(body)?;
        let operators: Vec<Operator> = body.get_operators_reader()?.into_iter().collect::<Result<_, _>>()?;
        let places: Vec<usize> = (0..self.choices.below(12)).map(|_| self.choices.below(operators.len())).collect();
        for (place, operator) in operators.into_iter().enumerate() {
            let written = match self.instruction(operator)? {
                Call(callee) => vec![self.stub(self.program.functions[callee as usize])],
                CallIndirect { type_index, .. } => vec![Drop, self.stub(type_index)],
                GlobalGet(_) => vec![GlobalGet(STACK_POINTER)],
                GlobalSet(_) => vec![GlobalSet(STACK_POINTER)],
                // Linkers put data after a megabyte of stack.
                I32Const(address @ 0x10_0000..0x20_0000) => vec![I32Const(address & 0x3fff)],
                header @ Loop(_) => {
                    let count = [GlobalGet(TURNS), I32Const(1), I32Sub, GlobalSet(TURNS)];
                    let check = [GlobalGet(TURNS), I32Const(0), I32LtS, If(BlockType::Empty), Unreachable, End];
                    [header].into_iter().chain(count).chain(check).collect()
                }
                other if places.contains(&place) => vec![self.change(other)],
                other => vec![other],
            };
            written.iter().for_each(|instruction| _ = function.instruction(instruction));
        }
        Ok(function)
    }

    /// Another instruction of the same type.
    fn change<'a>(&mut self, instruction: Instruction<'a>) -> Instruction<'a> {
        use Instruction::*;
        let bit = self.choices.below(6);
        let alike: [&[Instruction]; 5] = [
            &[
                I32Add, I32Sub, I32Mul, I32And, I32Or, I32Xor, I32Shl, I32ShrU, I32ShrS, I32Rotl, I32LtU, I32Eq, I32Ne,
                I32GtS,
            ],
            &[I64Add, I64Sub, I64Mul, I64And, I64Or, I64Xor, I64Shl, I64ShrU, I64ShrS, I64Rotl],
            &[I64LtU, I64GtU, I64Eq, I64Ne, I64LtS],
            &[I32x4Add, I16x8Add, I32x4Mul, V128And, V128Or, V128Xor, I8x16MaxU, I8x16SubSatU, I16x8Sub],
            &[I32x4Shl, I32x4ShrU, I64x2ShrU, I16x8ShrS],
        ];
        let is_same = |other: &Instruction| std::mem::discriminant(other) == std::mem::discriminant(&instruction);
        match instruction {
            I32Const(bits) => I32Const(bits ^ 1 << bit),
            I64Const(bits) => I64Const(bits ^ 1 << (11 * bit)),
            I32Load(place) | I32Load8U(place) => I32Load16S(wasm_encoder::MemArg { align: 0, ..place }),
            I32Store(place) => I32Store8(wasm_encoder::MemArg { align: 0, offset: place.offset ^ 1 << bit, ..place }),
            _ => match alike.into_iter().find(|group| group.iter().any(is_same)) {
                Some(group) => group[self.choices.below(group.len())].clone(),
                None => instruction,
            },
        }
    }
}

impl Reencode for Mutator<'_, '_> {
    type Error = std::convert::Infallible;

    fn mem_arg(&mut self, place: wasmparser::MemArg) -> Result<wasm_encoder::MemArg, wasm_encoder::reencode::Error> {
        Ok(wasm_encoder::MemArg { offset: place.offset & 0x3fff, align: place.align.into(), memory_index: 0 })
    }
}
