//! Rolls an unrolled turn up again.

use std::collections::{BTreeMap, HashMap};

use smallvec::SmallVec;

use super::graph::{Graph, Id, Op};
use super::model::{Counted, Stream, StreamAccess};
use super::refusals::STRIDED;
use crate::model::rules::Refusal;

/// Numbers the expressions of a turn, so that two are equal if they differ only in which element they work on.
pub(super) struct Shapes<'a> {
    graph: &'a Graph,
    streams: &'a [Stream],
    elements: i64,
    direction: i64,
    known: HashMap<(Op, SmallVec<[usize; 3]>), usize>,
}

impl<'a> Shapes<'a> {
    pub(super) fn new(graph: &'a Graph, counted: &'a Counted, elements: i64, direction: i64) -> Self {
        Self { graph, streams: &counted.streams, elements, direction, known: HashMap::new() }
    }

    /// The first of each run of roots that do the same to neighbouring elements. `describe` gives a root's node, the
    /// place that it is stored to, and whether it is subtracted.
    pub(super) fn roll_up<T: Copy>(
        &mut self,
        roots: &[T],
        describe: impl Fn(&T) -> (Id, Option<StreamAccess>, bool),
    ) -> Result<Vec<T>, Refusal> {
        if self.elements == 1 {
            return Ok(roots.to_vec());
        }
        let mut groups = BTreeMap::<(usize, bool), Vec<(i64, T)>>::new();
        for root in roots {
            let (id, stored, is_negated) = describe(root);
            let (shape, element) = self.shape(id, stored).ok_or(STRIDED)?;
            groups.entry((shape, is_negated)).or_default().push((element, *root));
        }
        let mut firsts = Vec::new();
        for mut group in groups.into_values() {
            group.sort_by_key(|member| member.0);
            while let Some(&(first, root)) = group.first() {
                for element in first..first + self.elements {
                    group.remove(group.iter().position(|member| member.0 == element).ok_or(STRIDED)?);
                }
                firsts.push(root);
            }
        }
        Ok(firsts)
    }

    /// The number of the expression as it would be for element 0, and the element that it is for.
    fn shape(&mut self, root: Id, stored: Option<StreamAccess>) -> Option<(usize, i64)> {
        let (graph, elements, nodes) = (self.graph, self.elements, self.graph.reach([root]));
        let loads = nodes.iter().filter_map(|&id| if let Op::Load(place) = graph[id].op { Some(place) } else { None });
        let anchor = stored.or(loads.min_by_key(|place| (place.stream, place.offset)))?;
        // From one element to the next. An opposed stream has them the other way round.
        let stride = |place: StreamAccess| self.streams[place.stream].step * self.direction / elements;
        let element = stride(anchor).signum() * anchor.offset.div_euclid(stride(anchor).abs());
        let moved =
            |place: StreamAccess| Op::Load(StreamAccess { offset: place.offset - element * stride(place), ..place });
        let mut number = |op: Op, mut operands: SmallVec<[usize; 3]>| {
            if op.is_commutative() {
                operands.sort_unstable();
            }
            let next = self.known.len();
            *self.known.entry((op, operands)).or_insert(next)
        };
        let mut numbers = HashMap::new();
        for id in nodes {
            let op = match graph[id].op.clone() {
                Op::Load(place) => moved(place),
                Op::FilteredLoad(_) => return None,
                Op::Counter(_, step) if step % elements != 0 => return None,
                Op::Counter(form, step) => {
                    Op::Counter(form.offset((step / elements).wrapping_mul(-element * self.direction)), step)
                }
                op => op,
            };
            numbers.insert(id, number(op, graph[id].operands.iter().map(|operand| numbers[operand]).collect()));
        }
        Some((stored.map_or(numbers[&root], |place| number(moved(place), [numbers[&root]][..].into())), element))
    }
}
