//! What is known of a function's values.
//!
//! `shapes` gives each value a kind and a range that hold everywhere, even under speculation. That decides nearly every
//! access. For the rest, `relations` reads the branches and selects, and `prover` and `references` reason from them.

mod edges;
mod guards;
mod index;
mod linear;
mod loops;
mod prover;
mod ranges;
mod references;
mod relations;
mod shapes;
mod sums;
mod twins;

use std::cell::OnceCell;

pub(crate) use self::edges::Place;
pub(crate) use self::index::FactIndex;
pub(crate) use self::linear::Linear;
pub(crate) use self::prover::Prover;
pub(crate) use self::relations::{Relation, RelationKind};
pub(crate) use self::shapes::{Kind, Owner, Shape};
use crate::code::{Code, Node, Subject, Value};
use crate::report::Checked;

pub(crate) struct Facts<'a> {
    pub subject: Subject<'a>,
    pub code: &'a Code<'a>,
    shapes: Vec<Shape>,
    /// The function references whose type is ever loaded.
    type_loads: foldhash::HashSet<Value>,
    /// By value, how many unknowns it is a sum of. It is found on first use.
    term_counts: OnceCell<Vec<u8>>,
}

impl<'a> Facts<'a> {
    pub(crate) fn find(subject: Subject<'a>, code: &'a Code<'a>) -> Checked<Self> {
        let mut this =
            Self { subject, code, shapes: Vec::new(), type_loads: Default::default(), term_counts: OnceCell::new() };
        this.find_shapes()?;
        for shape in &this.shapes {
            if let Kind::FuncField(Owner::Value(reference), crate::artifact::FuncField::Type) = shape.kind {
                this.type_loads.insert(reference);
            }
        }
        Ok(this)
    }

    pub(crate) fn node(&self, value: Value) -> Node {
        self.code.ssa.node(value)
    }

    pub(crate) fn shape(&self, value: Value) -> &Shape {
        &self.shapes[value as usize]
    }
}
