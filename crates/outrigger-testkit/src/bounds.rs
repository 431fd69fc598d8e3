//! Bounds on a compilation's steps and memory. Passing one is a finding.
//!
//! A step is an allocation, which is exact and the same on every machine. A compilation that never ends cannot return
//! an error, so a watchdog ends the process, and says what was being compiled.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};

/// With the passes on, a compilation may take so many times what Cranelift alone takes, and so much besides.
const FACTOR: Usage = Usage { steps: 60, bytes: 8 };
const ALLOWANCE: Usage = Usage { steps: 300_000, bytes: 16 << 20 };

/// The watchdog looks this often, and gives up after this many looks or at this many bytes.
const INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVALS: u32 = 1200;
const MAX_BYTES: isize = 1 << 30;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub steps: usize,
    /// The most that were in use at once.
    pub bytes: usize,
}

impl Usage {
    pub fn check_against(self, off: Self) -> Result<()> {
        let is_bounded = self.steps <= FACTOR.steps * off.steps + ALLOWANCE.steps
            && self.bytes <= FACTOR.bytes * off.bytes + ALLOWANCE.bytes;
        ensure!(is_bounded, "compiling took {self:?}, against {off:?} with the passes off");
        Ok(())
    }
}

/// Only their own thread writes these. They are atomic so that its watchdog can read them.
struct Counters {
    steps: AtomicIsize,
    bytes: AtomicIsize,
    peak: AtomicIsize,
}

thread_local! {
    static COUNTERS: Counters =
        const { Counters { steps: AtomicIsize::new(0), bytes: AtomicIsize::new(0), peak: AtomicIsize::new(0) } };
}

fn count(steps: isize, growth: isize) {
    COUNTERS.with(|counters| {
        let bytes = counters.bytes.load(Relaxed) + growth;
        counters.steps.store(counters.steps.load(Relaxed) + steps, Relaxed);
        counters.bytes.store(bytes, Relaxed);
        counters.peak.store(counters.peak.load(Relaxed).max(bytes), Relaxed);
    });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes unchanged to the system's allocator, and counting allocates nothing.
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(1, size as isize - layout.size() as isize);
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What `work` takes on this thread.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    COUNTERS.with(|counters| {
        let (steps, bytes) = (counters.steps.load(Relaxed), counters.bytes.load(Relaxed));
        counters.peak.store(bytes, Relaxed);
        let result = work();
        let (steps, bytes) = (counters.steps.load(Relaxed) - steps, counters.peak.load(Relaxed) - bytes);
        (result, Usage { steps: steps as usize, bytes: bytes as usize })
    })
}

/// Runs `work`, and aborts if it seems endless.
pub fn watch<T>(subject: &(dyn Display + Sync), work: impl FnOnce() -> T) -> T {
    COUNTERS.with(|counters| {
        let (bytes, (finished, until_finished)) = (counters.bytes.load(Relaxed), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut problem = "never ended";
                for _ in 0..MAX_INTERVALS {
                    if until_finished.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                        return;
                    } else if counters.bytes.load(Relaxed) - bytes > MAX_BYTES {
                        problem = "took all memory";
                        break;
                    }
                }
                _ = writeln!(std::io::stderr(), "{subject}\nfinding: this case {problem}");
                std::process::abort();
            });
            let _dropped_on_any_exit = finished;
            work()
        })
    })
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn too_many_steps_or_bytes_are_a_finding() {
        let boxes = |count: usize| measure(|| (0..count).for_each(|number| drop(black_box(Box::new(number))))).1;
        let block = |bytes: usize| measure(|| drop(black_box(vec![0u8; bytes]))).1;
        assert_eq!((boxes(1000).steps, boxes(1000).bytes, block(5000).bytes), (1000, 8, 5000));
        assert!(boxes(2000).check_against(boxes(1000)).is_ok());
        assert!(boxes(1_000_000).check_against(boxes(1000)).is_err());
        assert!(block(1 << 26).check_against(block(1 << 20)).is_err());
    }
}
