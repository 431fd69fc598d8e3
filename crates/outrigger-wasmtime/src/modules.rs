//! Reads each module once, however many threads compile it, and keeps the functions that were compiled before their turn.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use outrigger::ModuleInfo;
use outrigger::cranelift_codegen::ir::UserExternalName;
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
            Arc::new(Known { info: describe::module(translation, tunables, self.compilation), early: Mutex::default() })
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
