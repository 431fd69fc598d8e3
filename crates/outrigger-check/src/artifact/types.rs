//! Function types, and where Wasmtime's calling convention puts their values.

use wasmtime_environ::{EngineOrModuleTypeIndex, ModuleTypes, WasmHeapTopType, WasmHeapType, WasmValType};

use crate::machine::{Convention, Register};

/// Wasm allows no longer chain of supertypes.
const MAX_SUPERTYPES: usize = 64;
const VECTOR_REGISTERS: usize = 8;

pub(crate) type TypeId = u32;

pub(super) fn id(index: EngineOrModuleTypeIndex) -> TypeId {
    index.unwrap_module_type_index().as_u32()
}

/// What a function reference refers to, unless it is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FuncType {
    Nothing,
    Concrete(TypeId),
    Any,
}

impl FuncType {
    /// `None` for a reference to something else. Those are indices into the GC heap, which nothing trusts.
    pub(super) fn of(heap: WasmHeapType) -> Option<Self> {
        match heap {
            WasmHeapType::NoFunc => Some(Self::Nothing),
            WasmHeapType::ConcreteFunc(index) => Some(Self::Concrete(id(index))),
            WasmHeapType::Func => Some(Self::Any),
            _ => None,
        }
    }
}

/// A continuation is a pointer that the checker knows nothing of.
pub(super) fn is_continuation(heap: WasmHeapType) -> bool {
    heap.top() == WasmHeapTopType::Cont
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Location {
    Register(Register),
    /// From the start of the arguments on the stack, or of the area for results.
    Stack(u32),
}

/// Of the parameters and results, only function references are listed. The others may hold any bits.
pub(crate) struct Signature {
    pub callee_context: Register,
    pub caller_context: Register,
    pub references: Vec<(Location, FuncType)>,
    /// The callee pops these.
    pub stack_bytes: u32,
    pub results: Vec<(Register, FuncType)>,
    /// Where the address of the results that fit no register is passed, and their size.
    pub result_area: Option<(Register, u32)>,
}

impl Signature {
    /// Whether a call can be followed without knowing this.
    pub(crate) fn is_plain(&self) -> bool {
        let are_in_registers = self.references.iter().all(|(place, _)| matches!(place, Location::Register(_)));
        are_in_registers && self.results.is_empty() && self.result_area.is_none()
    }

    fn new(params: &[WasmValType], results: &[WasmValType], convention: &Convention) -> Option<Self> {
        let (results, area_bytes) = assign(results, convention.results)?;
        let (result_area, registers) = match convention.result_area {
            _ if area_bytes == 0 => (None, convention.arguments),
            Some(register) => (Some(register), convention.arguments),
            None => (Some(convention.arguments[0]), &convention.arguments[1..]),
        };
        let (references, stack_bytes) = assign(params, &registers[2..])?;
        let in_register =
            |(place, ty)| if let Location::Register(register) = place { Some((register, ty)) } else { None };
        Some(Self {
            callee_context: registers[0],
            caller_context: registers[1],
            references,
            stack_bytes,
            results: results.into_iter().map(in_register).collect::<Option<_>>()?,
            result_area: result_area.map(|register| (register, area_bytes)),
        })
    }
}

/// The places of the function references among `values`, and the bytes that all take on the stack.
fn assign(values: &[WasmValType], registers: &[Register]) -> Option<(Vec<(Location, FuncType)>, u32)> {
    let (mut references, mut registers, mut vectors, mut stack_bytes) = (Vec::new(), registers.iter(), 0, 0u32);
    for &value in values {
        let mut push = |bytes: u32| {
            let offset = stack_bytes.next_multiple_of(bytes);
            stack_bytes = offset + bytes;
            Location::Stack(offset)
        };
        if let WasmValType::F32 | WasmValType::F64 | WasmValType::V128 = value {
            vectors += 1;
            if vectors > VECTOR_REGISTERS {
                push(if value == WasmValType::V128 { 16 } else { 8 });
            }
            continue;
        }
        let place = registers.next().map_or_else(|| push(8), |&register| Location::Register(register));
        if let WasmValType::Ref(reference) = value {
            if is_continuation(reference.heap_type) {
                return None;
            }
            references.extend(FuncType::of(reference.heap_type).map(|ty| (place, ty)));
        }
    }
    Some((references, stack_bytes.next_multiple_of(16)))
}

pub(crate) struct Types {
    supertypes: Vec<Option<TypeId>>,
    signatures: Vec<Option<Signature>>,
}

impl Types {
    pub(super) fn new(types: &ModuleTypes, convention: &Convention) -> Self {
        let (mut supertypes, mut signatures) = (Vec::new(), Vec::new());
        for (_, ty) in types.wasm_types() {
            supertypes.push(ty.supertype.map(id));
            signatures.push(ty.as_func().and_then(|func| Signature::new(func.params(), func.results(), convention)));
        }
        Self { supertypes, signatures }
    }

    pub(crate) fn count(&self) -> usize {
        self.supertypes.len()
    }

    /// `None` unless it is a function's type whose values can be followed.
    pub(crate) fn signature(&self, ty: TypeId) -> Option<&Signature> {
        self.signatures.get(ty as usize)?.as_ref()
    }

    fn with_supertypes(&self, ty: TypeId) -> impl Iterator<Item = TypeId> {
        std::iter::successors(Some(ty), |&ty| *self.supertypes.get(ty as usize)?).take(MAX_SUPERTYPES)
    }

    pub(crate) fn is_subtype(&self, ty: FuncType, of: FuncType) -> bool {
        match (ty, of) {
            (FuncType::Nothing, _) | (_, FuncType::Any) => true,
            (FuncType::Concrete(ty), FuncType::Concrete(of)) => self.with_supertypes(ty).any(|own| own == of),
            _ => false,
        }
    }

    /// The least type that both are subtypes of.
    pub(crate) fn join(&self, a: FuncType, b: FuncType) -> FuncType {
        match a {
            _ if self.is_subtype(a, b) => b,
            FuncType::Concrete(ty) => {
                let mut candidates = self.with_supertypes(ty).map(FuncType::Concrete);
                candidates.find(|&candidate| self.is_subtype(b, candidate)).unwrap_or(FuncType::Any)
            }
            _ => FuncType::Any,
        }
    }
}
