//! Function types, and where Wasmtime's calling convention puts their values.

use wasmtime_environ::{EngineOrModuleTypeIndex, ModuleTypes, WasmHeapTopType, WasmHeapType, WasmValType};

use crate::machine::{Convention, Register, Registers, bit};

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

/// Of the parameters and results, only function references and narrow numbers are listed. The others may hold any bits.
pub(crate) struct Signature {
    pub callee_context: Register,
    /// A private convention has the base there, if anything.
    pub caller_context: Register,
    pub references: Vec<(Location, FuncType)>,
    /// The callee pops these.
    pub stack_bytes: u32,
    pub results: Vec<(Register, FuncType)>,
    /// Where the address of the results that fit no register is passed, and their size.
    pub result_area: Option<(Register, u32)>,
    /// Those that have 32 bits and zeros above them. Only a private convention promises that.
    pub narrow_arguments: Registers,
    pub narrow_results: Registers,
    pub all_results: Registers,
}

type Placed = Vec<(Location, WasmValType)>;

impl Signature {
    /// Whether a call can be followed without knowing this.
    pub(crate) fn is_plain(&self) -> bool {
        let are_in_registers = self.references.iter().all(|(place, _)| matches!(place, Location::Register(_)));
        are_in_registers && self.results.is_empty() && self.result_area.is_none()
    }

    fn new(params: &[WasmValType], results: &[WasmValType], convention: &Convention, is_private: bool) -> Option<Self> {
        let (results, area_bytes) = assign(results, convention.results)?;
        let (result_area, registers) = match convention.result_area {
            _ if area_bytes == 0 => (None, convention.arguments),
            Some(register) => (Some(register), convention.arguments),
            None => (Some(convention.arguments[0]), &convention.arguments[1..]),
        };
        let (mut arguments, mut stack_bytes) = assign(params, &registers[2..])?;
        let mut contexts = [registers[0], registers[1]];
        if is_private {
            contexts = [convention.private_context, convention.private_base];
            let is_in_the_way = |&(place, _): &(Location, _)| contexts.map(Location::Register).contains(&place);
            if result_area.is_some() || results.iter().any(is_in_the_way) {
                return None;
            }
            stack_bytes -= take_off_stack(&mut arguments, convention.private_arguments);
        }
        let in_register =
            |(place, ty)| if let Location::Register(register) = place { Some((register, ty)) } else { None };
        let mut all_results = 0;
        for &(place, _) in &results {
            if let Location::Register(register) = place {
                all_results |= bit(register);
            }
        }
        let [narrow_arguments, narrow_results] =
            [&arguments, &results].map(|own| if is_private { narrow(own) } else { 0 });
        Some(Self {
            callee_context: contexts[0],
            caller_context: contexts[1],
            references: references(&arguments).collect(),
            stack_bytes,
            results: references(&results).map(in_register).collect::<Option<_>>()?,
            result_area: result_area.map(|register| (register, area_bytes)),
            narrow_arguments,
            narrow_results,
            all_results,
        })
    }
}

fn is_vector(value: WasmValType) -> bool {
    matches!(value, WasmValType::F32 | WasmValType::F64 | WasmValType::V128)
}

fn references(values: &Placed) -> impl Iterator<Item = (Location, FuncType)> {
    values.iter().filter_map(|&(place, value)| match value {
        WasmValType::Ref(reference) => Some((place, FuncType::of(reference.heap_type)?)),
        _ => None,
    })
}

fn narrow(values: &Placed) -> Registers {
    let mut registers = 0;
    for &(place, value) in values {
        let is_in_gc_heap = matches!(value, WasmValType::Ref(reference) if FuncType::of(reference.heap_type).is_none());
        if let Location::Register(register) = place
            && (value == WasmValType::I32 || is_in_gc_heap)
        {
            registers |= bit(register);
        }
    }
    registers
}

/// The places of all `values` but those in vector registers, and the bytes that they take on the stack.
fn assign(values: &[WasmValType], registers: &[Register]) -> Option<(Placed, u32)> {
    let (mut placed, mut registers, mut vectors, mut stack_bytes) = (Vec::new(), registers.iter(), 0, 0u32);
    for &value in values {
        if matches!(value, WasmValType::Ref(reference) if is_continuation(reference.heap_type)) {
            return None;
        }
        vectors += usize::from(is_vector(value));
        if is_vector(value) && vectors <= VECTOR_REGISTERS {
            continue;
        }
        let register = if is_vector(value) { None } else { registers.next() };
        let place = register.map(|&register| Location::Register(register)).unwrap_or_else(|| {
            let bytes = if value == WasmValType::V128 { 16 } else { 8 };
            let offset = stack_bytes.next_multiple_of(bytes);
            stack_bytes = offset + bytes;
            Location::Stack(offset)
        });
        placed.push((place, value));
    }
    Some((placed, stack_bytes.next_multiple_of(16)))
}

/// Moves the stack's first arguments to `registers`, while they are integers, and in pairs unless none is left. Gives the
/// bytes that this frees.
fn take_off_stack(arguments: &mut Placed, registers: &[Register]) -> u32 {
    let on_stack = Vec::from_iter(arguments.iter_mut().filter(|(place, _)| matches!(place, Location::Stack(_))));
    let possible = on_stack.iter().take(registers.len()).take_while(|(_, value)| !is_vector(*value)).count();
    let moved = if possible == on_stack.len() { possible } else { possible / 2 * 2 };
    let freed = (8 * moved as u32).next_multiple_of(16);
    for (position, (place, _)) in on_stack.into_iter().enumerate() {
        *place = match *place {
            Location::Stack(offset) if position >= moved => Location::Stack(offset - freed),
            _ => Location::Register(registers[position]),
        };
    }
    freed
}

pub(crate) struct Types {
    supertypes: Vec<Option<TypeId>>,
    /// By Wasmtime's convention, and by the private one.
    signatures: Vec<[Option<Signature>; 2]>,
    /// That of the runtime's `memory_copy` and `memory_fill`.
    pub routine: Signature,
}

impl Types {
    pub(super) fn new(types: &ModuleTypes, convention: &Convention) -> Self {
        let (mut supertypes, mut signatures) = (Vec::new(), Vec::new());
        for (_, ty) in types.wasm_types() {
            supertypes.push(ty.supertype.map(id));
            let signature =
                |is_private| Signature::new(ty.as_func()?.params(), ty.as_func()?.results(), convention, is_private);
            signatures.push([false, true].map(signature));
        }
        let routine = Signature::new(&[], &[], convention, false).expect("it has no reference");
        Self { supertypes, signatures, routine }
    }

    pub(crate) fn count(&self) -> usize {
        self.supertypes.len()
    }

    /// `None` unless it is a function's type whose values can be followed.
    pub(crate) fn signature(&self, ty: TypeId, is_private: bool) -> Option<&Signature> {
        self.signatures.get(ty as usize)?[usize::from(is_private)].as_ref()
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
