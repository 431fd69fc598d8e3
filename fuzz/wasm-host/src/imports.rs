//! What a generated module may import, and the two ways to call it.

use std::ffi::c_void;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use wasmtime::{
    Caller, Extern, ExternType, Func, Global, Instance, Memory, Module, Ref, Result, Store, Table, Val, format_err,
};

/// The store counts the checks of the epoch.
pub type Host = Store<u64>;

/// A module with imports gets two instances. They share what they import, and the second's `peer` calls the first.
pub fn instantiate(store: &mut Host, module: &Module, is_async: bool) -> Result<Vec<Instance>> {
    let mut imports = Vec::new();
    for import in module.imports() {
        imports.push(match import.ty() {
            ExternType::Func(_) => function(store, import.name(), is_async).into(),
            ExternType::Memory(ty) => Memory::new(&mut *store, ty)?.into(),
            ExternType::Table(ty) => Table::new(&mut *store, ty, Ref::Func(None))?.into(),
            ExternType::Global(ty) => {
                let zero = Val::default_for_ty(ty.content()).ok_or_else(|| format_err!("a global has no default"))?;
                Extern::from(Global::new(&mut *store, ty, zero)?)
            }
            ExternType::Tag(_) => return Err(format_err!("the host has no tags")),
        });
    }
    let new = |store: &mut Host, imports: &[Extern]| match is_async {
        true => finish(Instance::new_async(store, module, imports)),
        false => Instance::new(store, module, imports),
    };
    let first = new(store, &imports)?;
    let Some(peer) = module.imports().position(|import| import.name() == "peer") else { return Ok(vec![first]) };
    imports[peer] = first.get_export(&mut *store, "callback").ok_or_else(|| format_err!("there is no callback"))?;
    Ok(vec![first, new(store, &imports)?])
}

fn function(store: &mut Host, name: &str, is_async: bool) -> Func {
    let mix = |word: u64| word.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    match (name, is_async) {
        ("reenter", false) => Func::wrap(store, |mut caller: Caller<u64>, word: u64| {
            let callback = caller.get_export("callback").and_then(Extern::into_func).expect("it is generated");
            callback.typed::<u64, u64>(&caller)?.call(&mut caller, word)
        }),
        ("collect", false) => Func::wrap(store, |mut caller: Caller<u64>, word: u64| caller.gc(None).map(|()| word)),
        ("unwind", false) => {
            let outermost = outermost_frame();
            Func::wrap(store, move |word: u64| word + u64::from(outermost_frame() == outermost))
        }
        (_, false) => Func::wrap(store, mix),
        // The guest's stack is switched away from, and back to.
        (_, true) => Func::wrap_async(store, move |_, (word,): (u64,)| {
            let mut has_waited = false;
            Box::new(std::future::poll_fn(move |_| match std::mem::replace(&mut has_waited, true) {
                true => Poll::Ready(mix(word)),
                false => Poll::Pending,
            }))
        }),
    }
}

/// The address of the last frame that the system's unwinder reaches.
fn outermost_frame() -> usize {
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, &mut usize) -> i32, last: &mut usize) -> i32;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    extern "C" fn visit(frame: *mut c_void, last: &mut usize) -> i32 {
        // SAFETY: the unwinder has just given us the frame.
        *last = Some(unsafe { _Unwind_GetIP(frame) }).filter(|&address| address != 0).unwrap_or(*last);
        0
    }
    let mut last = 0;
    // SAFETY: it only reads this thread's stack.
    unsafe { _Unwind_Backtrace(visit, &mut last) };
    last
}

pub fn call(store: &mut Host, func: Func, arguments: &[Val], results: &mut [Val], is_async: bool) -> Result<()> {
    if is_async { finish(func.call_async(store, arguments, results)) } else { func.call(store, arguments, results) }
}

/// Nothing here waits for an event, so polling again is enough.
fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}
