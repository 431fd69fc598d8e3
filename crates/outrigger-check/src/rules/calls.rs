//! A callee is what the caller takes it for, and gets the context and the pointers that it trusts.

use super::Rules;
use super::bounds::Span;
use crate::artifact::{
    Builtin, FuncField, FuncType, Function, Location, RegionKind, Signature, Structure, Terms, TypeId,
};
use crate::code::{Call, CallSite, Called, Learnt, Node, Value};
use crate::facts::{Kind, Owner};
use crate::machine::members;
use crate::report::{Checked, broken, require, undecided};

const WRONG_CONTEXT: &str = "the callee does not get its own context";

impl Rules<'_> {
    /// Gives whether an indirect call has turned out to need its signature.
    pub(super) fn check_calls(&mut self, learnt: &mut Learnt) -> bool {
        let (code, mut has_learnt) = (self.facts.code, false);
        for call in &code.ssa.calls {
            let site = &code.frames.calls[call.site as usize];
            let checked = match site.called {
                Called::Builtin(builtin) => self.check_builtin(builtin, call, site),
                Called::Function(callee) => self.check_known_callee(callee, call, site),
                Called::Indirect(_) => self.check_indirect_call(call, site, |ty, terms| {
                    has_learnt = true;
                    learnt.callee_types.insert(site.address, (ty, terms));
                }),
            };
            self.note(checked, call.block, site.address);
        }
        has_learnt
    }

    /// It tells `learn` of a callee that is not as the call was taken to have.
    fn check_indirect_call(&self, call: &Call, site: &CallSite, learn: impl FnOnce(TypeId, Terms)) -> Checked {
        if let Some(callee) = self.callee_in_table(call, site).transpose()?.or_else(|| self.constant_callee(call, site))
        {
            let signature = self.subject.signature(callee.ty, callee.terms)?;
            if site.terms != callee.terms || !site.signature.is_some_and(|assumed| std::ptr::eq(assumed, signature)) {
                learn(callee.ty, callee.terms);
                return Ok(());
            }
            return self.check_known_callee(&callee, call, site);
        }
        require(!site.keeps_record, "the tail call leaves a frame record to a callee that is not known")?;
        let ((owner, ty), public) =
            (self.callee_type(call)?, Terms::public(self.subject.artifact.settings.target.convention()));
        let signature = self.subject.signature(ty, public)?;
        if site.signature.map_or(!signature.is_plain(), |assumed| !std::ptr::eq(assumed, signature)) {
            learn(ty, public);
            return Ok(());
        }
        self.check_indirect_contexts(owner, signature, call)?;
        self.check_arguments(signature, call, site)
    }

    /// Since 52, `ref.func` writes its function's address into the context, and a call may take it from there.
    fn constant_callee(&self, call: &Call, site: &CallSite) -> Option<Function> {
        let target = self.facts.shape(call.target);
        if target.kind != Kind::Code || target.may_be_null || site.keeps_record {
            return None;
        }
        let callee = self.subject.artifact.function_at(target.range.constant()?.try_into().ok()?)?;
        callee.is_entered_by_outsiders.then_some(*callee)
    }

    fn check_known_callee(&self, callee: &Function, call: &Call, site: &CallSite) -> Checked {
        let signature = self.subject.signature(callee.ty, callee.terms)?;
        let [context, base] =
            [signature.callee_context, signature.caller_context].map(|own| call.arguments[usize::from(own)]);
        let has_its_context = match self.facts.shape(context).kind {
            Kind::FuncField(Owner::Function(import), FuncField::Context) if !callee.terms.is_private => {
                self.subject.instance.functions[import as usize].defined_in == Some(callee.module)
            }
            _ => callee.module == self.subject.function.module && self.facts.is_own_context(context),
        };
        require(has_its_context, WRONG_CONTEXT)?;
        require(
            !callee.terms.is_given_base || self.facts.is_fixed_base(base),
            "the callee does not get its memory's base",
        )?;
        self.check_arguments(signature, call, site)
    }

    fn callee_type(&self, call: &Call) -> Checked<(Owner, TypeId)> {
        let Kind::FuncField(owner, FuncField::Code) = self.facts.shape(call.target).kind else {
            return Err(broken("the target is not the code of a function reference or of an import"));
        };
        let ty = match owner {
            Owner::Function(index) => Some(FuncType::Concrete(self.subject.instance.functions[index as usize].ty)),
            Owner::Value(reference) => {
                let suffices = |ty| ty != FuncType::Any && !self.facts.is_type_loaded(reference);
                self.facts.reference_type(reference, call.block.into(), suffices)
            }
        };
        match ty {
            Some(FuncType::Concrete(ty)) => Ok((owner, ty)),
            Some(FuncType::Nothing) => Err(undecided("the callee is always null")),
            _ => Err(broken("the callee's type has not been checked")),
        }
    }

    /// The callee may be the host, which trusts the caller's context too.
    fn check_indirect_contexts(&self, owner: Owner, signature: &Signature, call: &Call) -> Checked {
        let [callee, caller] =
            [signature.callee_context, signature.caller_context].map(|own| call.arguments[usize::from(own)]);
        let is_own = |index: u32| {
            self.subject.instance.functions[index as usize].code.is_some() && self.facts.is_own_context(callee)
        };
        let sharing = |index: u32| self.subject.instance.functions[index as usize].shares_context_with;
        let is_callees = match (self.facts.shape(callee).kind, owner) {
            (Kind::FuncField(Owner::Function(given), FuncField::Context), Owner::Function(called)) => {
                sharing(given) == sharing(called)
            }
            (kind, _) => kind == Kind::FuncField(owner, FuncField::Context),
        };
        require(is_callees || matches!(owner, Owner::Function(index) if is_own(index)), WRONG_CONTEXT)?;
        require(self.facts.is_own_context(caller), "the callee does not get the caller's context")
    }

    fn check_arguments(&self, signature: &Signature, call: &Call, site: &CallSite) -> Checked {
        let room = i64::from(site.stack_arguments.end) - i64::from(site.stack_arguments.start);
        require(
            room == signature.stack_bytes.into(),
            "the callee pops another number of bytes than the caller has left it",
        )?;
        for &(location, ty) in &signature.references {
            if let Location::Register(register) = location {
                self.require_reference(call.arguments[usize::from(register)], ty, call.block)?;
            }
        }
        for register in members(signature.narrow_arguments) {
            require(
                self.facts.is_narrow(call.arguments[usize::from(register)]),
                "an argument may have more than 32 bits",
            )?;
        }
        let area = signature.result_area.map(|(register, bytes)| (call.arguments[usize::from(register)], bytes));
        if !site.is_tail {
            let is_right =
                area.is_none_or(|(address, _)| self.facts.node(address) == Node::Frame(site.stack_arguments.end));
            return require(is_right, "the callee's results would not go to the room that is left for them");
        }
        // The results go straight to this function's caller.
        let (own, types) = (self.subject.own_signature()?, &self.subject.artifact.types);
        let (promised, convention) = (self.subject.function.terms, self.subject.artifact.settings.target.convention());
        let unkept = promised.preserved & !site.terms.preserved
            | promised.homes(convention) & !site.terms.homes(convention)
            | own.narrow_results & !signature.narrow_results;
        require(unkept == 0, "the tail call's callee does not keep the function's promises")?;
        let has_room = area.is_none_or(|(address, bytes)| {
            let shape = self.facts.shape(address);
            shape.kind == Kind::Structure(Structure::Results)
                && shape.range.max == 0
                && own.result_area.is_some_and(|own| bytes <= own.1)
        });
        let gives = |&(register, wanted): &(u8, FuncType)| {
            signature.results.iter().any(|&(given_in, ty)| given_in == register && types.is_subtype(ty, wanted))
        };
        require(has_room && own.results.iter().all(gives), "the tail call's results are not those of the function")
    }

    fn check_builtin(&self, builtin: Builtin, call: &Call, site: &CallSite) -> Checked {
        let [context, first, second, third] = self.facts.builtin_arguments(call);
        require(!site.is_tail || builtin == Builtin::Trap, "the runtime is entered by a tail call")?;
        require(
            self.facts.is_own_context(context) || self.facts.shape(context).kind == Kind::OtherContext,
            WRONG_CONTEXT,
        )?;
        let span = |start, is_written| Span::for_runtime(call, start, third, is_written);
        match builtin {
            Builtin::Unknown => Err(undecided("the checker does not know this function of the runtime's")),
            Builtin::InternFuncRef => self.require_reference(first, FuncType::Any, call.block),
            Builtin::Fill => {
                self.check_span(&span(first, true)).and_then(|()| self.check_written_references(first, second, third))
            }
            Builtin::Copy => {
                self.check_span(&span(first, true))?;
                self.check_span(&span(second, false))?;
                self.check_written_references(first, second, third)
            }
            _ => Ok(()),
        }
    }

    /// Bytes may go into a table of function references only as whole entries: those of another table, or null. `from` is
    /// an address to copy from, or the byte to fill with.
    fn check_written_references(&self, to: Value, from: Value, bytes: Value) -> Checked {
        let table = |pointer: Value| match self.facts.shape(pointer).kind {
            Kind::Region { region, .. } => Some(self.subject.instance.region(region)),
            _ => None,
        };
        let Some(wanted) = table(to).and_then(|own| own.references) else { return Ok(()) };
        let given = table(from).filter(|own| own.kind == RegionKind::Table).and_then(|own| own.references);
        let is_whole = [to, from, bytes].into_iter().all(|value| self.facts.shape(value).range.zeros >= 3);
        let fits = self.facts.shape(from).is_null()
            || given.is_some_and(|given| self.subject.artifact.types.is_subtype(given.ty, wanted.ty));
        require(fits && is_whole, "bytes are copied into a table of function references")
    }
}
