//! Reads each module once, however many threads compile it, and keeps what was translated or compiled before its turn.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use outrigger::ModuleInfo;
use outrigger::cranelift_codegen::ir::{Function, UserExternalName};
use wasmtime_environ::wasmparser::ValidatorId;
use wasmtime_environ::{ModuleTranslation, StaticModuleIndex, Tunables};

use crate::caller::Translated;
use crate::describe::{self, Compilation};
use crate::hook::Compiled;

/// No two compilations share a validator, so this never names another module's code.
type Key = (ValidatorId, StaticModuleIndex);

/// The first thread that needs a module reads it.
type Shared = OnceLock<Arc<Known>>;

pub(crate) struct Known {
    pub info: ModuleInfo,
    early: Mutex<HashMap<UserExternalName, Arc<OnceLock<Early>>>>,
    /// A function is wanted at most twice: to be compiled, and to be inlined. The first of those leaves a copy here.
    translations: Mutex<HashMap<UserExternalName, Translation>>,
}

enum Translation {
    /// It is still to be compiled.
    Inlined(Box<Translated>),
    /// With a copy, if it is small enough that a caller may ask for one.
    Compiled(Option<Box<Function>>),
}

/// A function whose callers wait for it. The first thread that needs it compiles it.
#[derive(Default)]
pub(crate) struct Early {
    pub clobbers: Option<u64>,
    /// Until Wasmtime asks for it. One that has failed is compiled again then, for its error.
    pub done: Mutex<Option<(Translated, Compiled)>>,
}

impl Known {
    pub(crate) fn early(&self, name: &UserExternalName) -> Arc<OnceLock<Early>> {
        self.early.lock().unwrap().entry(name.clone()).or_default().clone()
    }

    /// A function for a caller to inline. Outrigger asks once for each.
    pub(crate) fn callee(
        &self,
        name: &UserExternalName,
        translate: impl FnOnce() -> Option<Translated>,
    ) -> Option<Function> {
        let kept = match self.translations.lock().unwrap().get_mut(name) {
            Some(Translation::Compiled(kept)) => Some(kept.take()),
            _ => None,
        };
        match kept {
            Some(Some(func)) => Some(*func),
            Some(None) => Some(translate()?.func),
            None => {
                let translated = translate()?;
                let (func, copy) = (translated.func.clone(), Translation::Inlined(Box::new(translated)));
                self.translations.lock().unwrap().entry(name.clone()).or_insert(copy);
                Some(func)
            }
        }
    }

    /// A function to compile, if it has been translated for a caller.
    pub(crate) fn take_translation(&self, name: &UserExternalName) -> Option<Translated> {
        match self.translations.lock().unwrap().insert(name.clone(), Translation::Compiled(None))? {
            Translation::Inlined(translated) => Some(*translated),
            Translation::Compiled(_) => None,
        }
    }

    /// For a function that has been translated to be compiled.
    pub(crate) fn keep_for_callers(&self, name: &UserExternalName, func: &Function) {
        if self.info.is_likely_to_be_inlined(name) {
            let copy = Translation::Compiled(Some(Box::new(func.clone())));
            self.translations.lock().unwrap().insert(name.clone(), copy);
        }
    }
}

/// The modules that some thread is working on. Nothing tells us when a compilation ends, so the threads own them. If one
/// is dropped too soon, its early functions are compiled again, to the same code.
#[derive(Default)]
pub(crate) struct Modules {
    compilation: Compilation,
    open: Mutex<HashMap<Key, Weak<Shared>>>,
}

thread_local! {
    /// The module of this thread's latest function. Wasmtime hands out functions in runs, module by module.
    static LATEST: RefCell<Option<(Key, Arc<Shared>)>> = const { RefCell::new(None) };
}

impl Modules {
    pub(crate) fn new(compilation: Compilation) -> Self {
        Self { compilation, open: Mutex::default() }
    }

    pub(crate) fn known(&self, translation: &ModuleTranslation, tunables: &Tunables) -> Arc<Known> {
        let key = (translation.get_types().as_ref().id(), translation.module_index());
        let shared = LATEST.with_borrow_mut(|latest| {
            latest.take_if(|(other, _)| *other != key);
            latest.get_or_insert_with(|| (key, self.shared(key))).1.clone()
        });
        let read = || {
            log::debug!(target: "outrigger", "reading module {}", key.1.as_u32());
            let info = describe::module(translation, tunables, self.compilation);
            Arc::new(Known { info, early: Mutex::default(), translations: Mutex::default() })
        };
        shared.get_or_init(read).clone()
    }

    fn shared(&self, key: Key) -> Arc<Shared> {
        let mut modules = self.open.lock().unwrap();
        modules.retain(|_, module| module.strong_count() > 0);
        let shared = modules.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        modules.insert(key, Arc::downgrade(&shared));
        shared
    }
}
