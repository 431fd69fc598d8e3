//! What calls need to know of a module's function types.

use std::collections::HashMap;

use wasmparser::{AbstractHeapType, CompositeInnerType, FuncType, HeapType, Result, TypeSectionReader, ValType};

use crate::model::call_graph::Arity;

#[derive(Clone, Copy, Default)]
pub(super) struct Type {
    pub arity: Arity,
    /// The first type that is the same, if this one has only numbers and vectors, and stands alone with no subtype or
    /// supertype. A function passes the check of such a type only if it has the same class.
    pub class: Option<u32>,
}

#[derive(Default)]
pub(super) struct Types {
    all: Vec<Type>,
    /// A continuation takes two registers, and runs on a stack of its own.
    pub has_continuations: bool,
}

impl Types {
    pub(super) fn read(&mut self, section: TypeSectionReader) -> Result<()> {
        let mut classes = HashMap::<FuncType, u32>::new();
        for group in section {
            let group = group?;
            let is_alone = group.types().len() == 1;
            for ty in group.into_types() {
                let is_plain = is_alone && ty.is_final && ty.supertype_idx.is_none() && !ty.composite_type.shared;
                let mut described = Type::default();
                match ty.composite_type.inner {
                    CompositeInnerType::Func(func) => {
                        let values = || func.params().iter().chain(func.results());
                        self.has_continuations |= values().any(is_continuation);
                        described.arity = arity(&func);
                        if is_plain && !values().any(ValType::is_reference_type) {
                            described.class = Some(*classes.entry(func).or_insert(self.all.len() as u32));
                        }
                    }
                    CompositeInnerType::Cont(_) => self.has_continuations = true,
                    _ => {}
                }
                self.all.push(described);
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, index: u32) -> Type {
        self.all.get(index as usize).copied().unwrap_or_default()
    }

    pub(super) fn count(&self) -> u32 {
        self.all.len() as u32
    }
}

fn is_continuation(value: &ValType) -> bool {
    let heap = value.as_reference_type().map(|reference| reference.heap_type());
    matches!(heap, Some(HeapType::Abstract { ty: AbstractHeapType::Cont | AbstractHeapType::NoCont, .. }))
}

fn arity(func: &FuncType) -> Arity {
    let is_float = |value: &&ValType| matches!(value, ValType::F32 | ValType::F64 | ValType::V128);
    let floats = func.params().iter().filter(is_float).count();
    Arity { integers: func.params().len() - floats, floats, results: func.results().len() }
}
