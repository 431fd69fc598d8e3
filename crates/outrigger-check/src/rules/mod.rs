//! The rules that a function must keep. `code::frames` has those that need no values.

mod accesses;
mod bounds;
mod call_tables;
mod calls;
mod jumps;
mod routines;
mod stack;

use std::cell::OnceCell;

use foldhash::HashMap;
use wasmtime_environ::Inlining;

use crate::artifact::{Artifact, Content, FuncField, FuncType, Function, Part, is_early_release};
use crate::code::{BlockId, Called, Code, Exit, Learnt, Subject, Value};
use crate::facts::{FactIndex, Facts, Kind, Owner, Prover};
use crate::report::{Budget, Checked, Finding, Problem, Verdict, require, undecided};

/// Each attempt learns all the tables and signatures that the one before has made reachable.
const MAX_ATTEMPTS: usize = 24;

struct Rules<'a> {
    facts: &'a Facts<'a>,
    subject: Subject<'a>,
    index: FactIndex,
    /// The addresses that have a trap record.
    traps: &'a [u32],
    /// For a function reference, the latest block that loads from it, and so shows that it is not null.
    dereferenced: HashMap<Value, BlockId>,
    /// By block, the address of an access to null that comes before its end, or 0 if that is in a block above.
    sure_faults: OnceCell<HashMap<BlockId, u32>>,
    /// An unsafe one is kept in place of one that is undecided.
    worst: Option<Problem>,
}

/// `None` if the function is safe.
pub(crate) fn check(artifact: &Artifact, function: &Function) -> Option<Finding> {
    let problem = |guesses_tables: bool| {
        let budget = &Budget::for_bytes(function.end - function.start);
        let instance = match function.part {
            Part::Routine(_) => &artifact.routine_instance,
            _ => &artifact.instances[function.module],
        };
        let subject = Subject { artifact, function, instance, budget };
        let problem = attempts(subject, Learnt { guesses_tables, ..Learnt::default() }).err()?;
        // A proof that was cut short says nothing.
        Some(budget.spend(1).map_or_else(|spent| Problem { address: problem.address, ..spent }, |()| problem))
    };
    // Guessing the tables' lengths is quicker, but too long a guess takes data for code.
    problem(true)?;
    let problem @ Problem { verdict, reason, .. } = problem(false)?;
    let (address, settings) = (problem.address.unwrap_or(function.start), &artifact.settings);
    let instruction =
        settings.target.lifter(&artifact.text[..function.end as usize], &settings.features).disassemble(address);
    Some(Finding { verdict, function: artifact.name(function), address, instruction, reason: reason.into() })
}

fn attempts(subject: Subject, mut learnt: Learnt) -> Checked {
    if subject.artifact.settings.tunables.debug_guest {
        return Err(undecided("the code is for guest debugging, which changes it as it runs"));
    }
    let Function { terms, is_entered_by_outsiders, part, .. } = *subject.function;
    require(
        !(terms.is_private && is_entered_by_outsiders),
        "outsiders can call the function, and it has no public entry",
    )?;
    for _ in 0..MAX_ATTEMPTS {
        let code = &Code::read(subject, &learnt)?;
        let facts = &Facts::find(subject, code)?;
        refuse_code_of_other_modules(facts)?;
        refuse_use_of_a_missing_heap(facts)?;
        let traps = subject.artifact.records.traps_in(subject.function.start, subject.function.end);
        let mut rules = Rules {
            facts,
            subject,
            index: FactIndex::default(),
            traps,
            dereferenced: HashMap::default(),
            sure_faults: OnceCell::new(),
            worst: None,
        };
        if let Part::Routine(_) = part {
            require(
                !code.graph.blocks.iter().any(|block| matches!(block.exit, Exit::Table { .. } | Exit::TailCall(_))),
                "the routine jumps away",
            )?;
            rules.check_routine();
            return rules.worst.map_or(Ok(()), Err);
        }
        let has_learnt = [rules.check_jumps(&mut learnt), rules.check_calls(&mut learnt)];
        if has_learnt == [false; 2] {
            rules.check_stack();
            rules.check_requirements();
            rules.check_accesses();
            return rules.worst.map_or(Ok(()), Err);
        }
    }
    Err(undecided("too many jump tables and calls depend on each other"))
}

/// Wasmtime's own inlining crosses modules, and only the function's own context is described.
fn refuse_code_of_other_modules(facts: &Facts) -> Checked {
    if facts.subject.artifact.settings.tunables.inlining == Inlining::No {
        return Ok(());
    }
    let code = facts.code;
    let is_foreign =
        |value: Value| matches!(facts.shape(value).kind, Kind::FuncField(Owner::Function(_), FuncField::Context));
    let mut builtins =
        code.ssa.calls.iter().filter(|call| matches!(code.frames.calls[call.site as usize].called, Called::Builtin(_)));
    if code.ssa.accesses.iter().any(|access| is_foreign(access.base))
        || builtins.any(|call| is_foreign(facts.builtin_arguments(call)[0]))
    {
        return Err(undecided("code of another module has been inlined here"));
    }
    Ok(())
}

/// Such code is safe only because it is never given an object.
fn refuse_use_of_a_missing_heap(facts: &Facts) -> Checked {
    let mut fields = facts.code.ssa.accesses.iter().filter_map(|access| facts.field(access));
    if is_early_release() && fields.any(|(field, _)| field.content == Content::MissingHeap) {
        return Err(undecided("the function reads a GC heap that its module does not ask for"));
    }
    Ok(())
}

impl Rules<'_> {
    /// Whether a search for more would be wasted.
    fn is_unsafe(&self) -> bool {
        self.worst.is_some_and(|worst| worst.verdict == Verdict::Unsafe)
    }

    /// Code that cannot run breaks no rule. Wasmtime leaves some after a check that must fail.
    fn note(&mut self, checked: Checked, block: BlockId, address: u32) {
        if let Err(problem) = checked
            && self.worst.is_none_or(|worst| worst.verdict < problem.verdict)
            && !self.follows_a_fault(block, address)
            && !self.prover(block).proves_unreachable()
        {
            self.worst = Some(problem.at(address));
        }
    }

    fn prover(&self, block: BlockId) -> Prover<'_> {
        Prover::new(self.facts, Some(&self.index), block)
    }

    fn require_reference(&self, value: Value, wanted: FuncType, block: BlockId) -> Checked {
        let fits = |ty| self.subject.artifact.types.is_subtype(ty, wanted);
        let is_right = self.facts.reference_type(value, block.into(), fits).is_some_and(fits);
        require(is_right, "a value is passed on as a function reference of a type that it may not have")
    }
}
