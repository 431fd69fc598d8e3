//! What `drivers/common.h` is to the C programs: inputs, a checksum, and the two lines of output.
//!
//! Rust's standard library for WASI is not among the packages, so as wasm the programs call WASI themselves.

pub struct Run {
    random: u64,
    checksum: u64,
    started: u64,
}

impl Run {
    pub fn random(&mut self) -> u64 {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        self.random
    }

    pub fn mix(&mut self, word: u64) {
        self.checksum = (self.checksum ^ word).wrapping_mul(0x100_0000_01b3);
        self.checksum ^= self.checksum >> 29;
    }

    pub fn noise(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| (self.random() >> 32) as u8).collect()
    }

    pub fn mix_bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.mix(byte.into()));
    }

    /// The ordinary programs take a second input if they are given any argument.
    pub fn has_second_input(&self) -> bool {
        system::arguments() > 1
    }

    /// The timed part runs from here to the end.
    pub fn start(&mut self) {
        self.started = system::now();
    }
}

pub fn run(program: fn(&mut Run)) {
    let mut run = Run { random: 0x9e37_79b9_7f4a_7c15, checksum: 0, started: 0 };
    program(&mut run);
    system::print(2, &format!("ns={}\n", system::now() - run.started));
    system::print(1, &format!("{:016x}\n", run.checksum));
}

/// Makes `program` the entry point of a `no_main` binary.
#[macro_export]
macro_rules! main {
    ($program:expr) => {
        #[cfg_attr(target_family = "wasm", unsafe(export_name = "_start"))]
        #[cfg_attr(not(target_family = "wasm"), unsafe(export_name = "main"))]
        extern "C" fn entry() -> $crate::Status {
            $crate::run($program);
            Default::default()
        }
    };
}

pub use system::Status;

#[cfg(target_family = "wasm")]
mod system {
    pub type Status = ();

    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    unsafe extern "C" {
        safe fn clock_time_get(clock: u32, precision: u64, time: &mut u64) -> u32;
        safe fn args_sizes_get(count: &mut usize, bytes: &mut usize) -> u32;
        fn fd_write(file: u32, pieces: &[usize; 2], count: usize, written: &mut usize) -> u32;
    }

    pub fn arguments() -> usize {
        let mut count = 0;
        assert_eq!(args_sizes_get(&mut count, &mut 0), 0);
        count
    }

    pub fn now() -> u64 {
        const MONOTONIC: u32 = 1;
        let mut time = 0;
        assert_eq!(clock_time_get(MONOTONIC, 1, &mut time), 0);
        time
    }

    pub fn print(file: u32, text: &str) {
        // SAFETY: the one piece is `text`.
        assert_eq!(unsafe { fd_write(file, &[text.as_ptr() as usize, text.len()], 1, &mut 0) }, 0);
    }
}

#[cfg(not(target_family = "wasm"))]
mod system {
    pub type Status = i32;

    pub fn arguments() -> usize {
        std::env::args().count()
    }

    pub fn now() -> u64 {
        std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
    }

    pub fn print(file: u32, text: &str) {
        if file == 1 { print!("{text}") } else { eprint!("{text}") }
    }
}
