//! Reads each module once, however many threads compile it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use outrigger::ModuleInfo;
use wasmtime_environ::wasmparser::ValidatorId;
use wasmtime_environ::{ModuleTranslation, StaticModuleIndex, Tunables};

/// No two compilations share a validator, so this never names another module's code.
type Key = (ValidatorId, StaticModuleIndex);

/// The first thread that needs a module reads it.
type Shared = OnceLock<Arc<ModuleInfo>>;

/// The modules that some thread is working on. Nothing tells us when a compilation ends, so the threads own them.
#[derive(Default)]
pub(crate) struct Modules(Mutex<HashMap<Key, Weak<Shared>>>);

thread_local! {
    /// The module of this thread's latest function. Wasmtime hands out functions in runs, module by module.
    static LATEST: RefCell<Option<(Key, Arc<Shared>)>> = const { RefCell::new(None) };
}

impl Modules {
    pub(crate) fn known(&self, translation: &ModuleTranslation, tunables: &Tunables) -> Arc<ModuleInfo> {
        let key = (translation.get_types().as_ref().id(), translation.module_index());
        let shared = LATEST.with_borrow_mut(|latest| {
            latest.take_if(|(other, _)| *other != key);
            latest.get_or_insert_with(|| (key, self.shared(key))).1.clone()
        });
        let read = || {
            log::debug!(target: "outrigger", "reading module {}", key.1.as_u32());
            Arc::new(crate::describe::module(translation, tunables))
        };
        shared.get_or_init(read).clone()
    }

    fn shared(&self, key: Key) -> Arc<Shared> {
        let mut modules = self.0.lock().unwrap();
        modules.retain(|_, module| module.strong_count() > 0);
        let shared = modules.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        modules.insert(key, Arc::downgrade(&shared));
        shared
    }
}
