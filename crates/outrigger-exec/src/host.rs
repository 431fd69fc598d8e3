//! The child process that executes programs. `host/host.c` describes the protocol.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::TrapCode;
use target_lexicon::{Architecture, HOST, OperatingSystem};

use crate::trampoline::SLOT;
use crate::{Machine, Program};

/// The size of the memory at `Host::memory`: a whole number of pages on every target.
pub const MEMORY_SIZE: usize = 1 << 16;

/// How much is unmapped on each side of it: enough for any 32-bit index and offset, as under Wasmtime.
pub const GUARD_SIZE: u64 = 1 << 33;

/// A call that uses more processor time than this is taken to be endless.
const CALL_SECONDS: u32 = 10;

/// Memory crosses the pipes in pieces of this size, and only those that matter.
const CHUNK: usize = 1024;

const MAX_CODE_MIB: usize = 64;
const MAX_VALUES: usize = 4000;
const LOAD: u64 = 1;
const CALL: u64 = 2;

#[derive(Clone, Debug)]
pub enum Outcome {
    Returned(Vec<DataValue>),
    Trapped(TrapCode),
}

pub struct Host {
    child: Child,
    requests: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
    code: u64,
    memory: u64,
    routines: HashMap<String, u64>,
}

impl Host {
    /// Builds the host for `machine` and starts it, under qemu if it is not native.
    pub fn start(machine: &Machine) -> Result<Self> {
        ensure!(HOST.operating_system == OperatingSystem::Linux, "running CLIF needs Linux");
        ensure!(
            matches!(machine.triple().architecture, Architecture::X86_64 | Architecture::Aarch64(_)),
            "only x86_64 and aarch64 code can be run, not {machine}"
        );
        let folder = tempfile::tempdir()?;
        let (source, executable) = (folder.path().join("host.c"), folder.path().join("host"));
        fs::write(&source, include_str!("../host/host.c"))?;
        let (compiler, package) = match machine.is_native() {
            true => ("cc".into(), "gcc".into()),
            false => (format!("{machine}-linux-gnu-gcc"), format!("gcc-{machine}-linux-gnu").replace('_', "-")),
        };
        let sizes = [
            ("MEMORY_SIZE", MEMORY_SIZE as u64),
            ("GUARD_SIZE", GUARD_SIZE),
            ("CHUNK", CHUNK as u64),
            ("CALL_SECONDS", CALL_SECONDS.into()),
        ];
        let built = Command::new(&compiler)
            .args(sizes.map(|(name, size)| format!("-D{name}={size}ull")))
            .arg("-O1")
            .args((!machine.is_native()).then_some("-static"))
            .args([source.as_os_str(), "-lm".as_ref(), "-o".as_ref(), executable.as_os_str()])
            .output()
            .with_context(|| format!("cannot run {compiler}, which Debian has in the package {package}"))?;
        ensure!(built.status.success(), "{compiler} failed:\n{}", String::from_utf8_lossy(&built.stderr));

        let emulator = format!("qemu-{machine}");
        let mut command = if machine.is_native() { Command::new(&executable) } else { Command::new(&emulator) };
        if !machine.is_native() {
            command.args(["-cpu", if machine.is_x64() { "max" } else { "max,pauth-impdef=on" }]).arg(&executable);
        }
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| match machine.is_native() {
            true => format!("cannot run {}", executable.display()),
            false => format!("cannot run {emulator}, which Debian has in the package qemu-user"),
        })?;
        let requests = BufWriter::with_capacity(MEMORY_SIZE, child.stdin.take().expect("stdin is piped"));
        let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let mut host = Self { child, requests, replies, code: 0, memory: 0, routines: HashMap::new() };
        host.greet().with_context(|| format!("the {machine} process did not start"))?;
        Ok(host)
    }

    fn greet(&mut self) -> Result<()> {
        (self.code, self.memory) = (self.receive_word()?, self.receive_word()?);
        while let length @ 1.. = self.receive_word()? {
            let mut name = vec![0; length as usize];
            self.replies.read_exact(&mut name)?;
            let address = self.receive_word()?;
            self.routines.insert(format!("%{}", String::from_utf8(name)?), address);
        }
        Ok(())
    }

    /// The address of `MEMORY_SIZE` bytes that functions may use.
    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// Whether the process has ended, which a function that overwrites its memory can cause.
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn load(&mut self, program: &Program) -> Result<()> {
        let image = program.link(self.code, &self.routines)?;
        ensure!(image.len() <= MAX_CODE_MIB << 20, "the code is larger than the limit of {MAX_CODE_MIB} MiB");
        self.send_word(LOAD)?;
        self.send_word(program.enforces_bti.into())?;
        Ok(self.send_bytes(&image)?)
    }

    /// Calls a function of the loaded `program`. `memory`, which is empty or has `MEMORY_SIZE` bytes, is copied to the
    /// host's and back afterwards.
    pub fn call(
        &mut self,
        program: &Program,
        name: &str,
        arguments: &[DataValue],
        memory: &mut [u8],
    ) -> Result<Outcome> {
        let (function, trampoline, signature) = program.entry(name)?;
        let values = arguments.len().max(signature.returns.len());
        ensure!(values <= MAX_VALUES, "{name} takes or gives more than the limit of {MAX_VALUES} values");
        let fits = |(argument, param): (&DataValue, &cranelift_codegen::ir::AbiParam)| {
            argument.ty().bytes() == param.value_type.bytes() && param.value_type.bytes() as usize <= SLOT
        };
        ensure!(
            arguments.len() == signature.params.len() && arguments.iter().zip(&signature.params).all(fits),
            "the arguments do not fit {name}{signature}"
        );
        let mut buffer = vec![0; (1 + values) * SLOT];
        buffer[..8].copy_from_slice(&(self.code + function as u64).to_le_bytes());
        for (argument, slot) in arguments.iter().zip(buffer.chunks_mut(SLOT).skip(1)) {
            argument.write_to_slice_le(slot);
        }

        let exchanged = self.exchange(trampoline, &mut buffer, memory);
        let (signal, pc) =
            exchanged.inspect_err(|_| self.stop()).context("the function crashed the process that ran it")?;
        match (signal, program.trap_at(pc.wrapping_sub(self.code) as usize)) {
            (0, _) => {
                let slots = signature.returns.iter().zip(buffer.chunks(SLOT).skip(1));
                Ok(Outcome::Returned(
                    slots.map(|(ret, slot)| DataValue::read_from_slice_le(slot, ret.value_type)).collect(),
                ))
            }
            (u64::MAX, _) => bail!("the function had not returned after {CALL_SECONDS} seconds"),
            (_, Some(code)) => Ok(Outcome::Trapped(code)),
            (_, None) => bail!("the function got signal {signal} at an instruction that should not trap"),
        }
    }

    fn exchange(&mut self, entry: usize, buffer: &mut [u8], memory: &mut [u8]) -> io::Result<(u64, u64)> {
        self.send_word(CALL)?;
        self.send_word(entry as u64)?;
        self.send_bytes(buffer)?;
        self.send_word(memory.len() as u64)?;
        for (index, chunk) in memory.chunks(CHUNK).enumerate().filter(|(_, chunk)| **chunk != [0; CHUNK]) {
            self.send_word((index * CHUNK) as u64)?;
            self.requests.write_all(chunk)?;
        }
        self.send_word(memory.len() as u64)?;
        self.requests.flush()?;
        let stopped = (self.receive_word()?, self.receive_word()?);
        self.replies.read_exact(buffer)?;
        while let Some(chunk) = memory.get_mut(self.receive_word()? as usize..).and_then(|rest| rest.get_mut(..CHUNK)) {
            self.replies.read_exact(chunk)?;
        }
        Ok(stopped)
    }

    fn send_word(&mut self, word: u64) -> io::Result<()> {
        self.requests.write_all(&word.to_le_bytes())
    }

    fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.send_word(bytes.len() as u64)?;
        self.requests.write_all(bytes)
    }

    fn receive_word(&mut self) -> io::Result<u64> {
        let mut word = [0; 8];
        self.replies.read_exact(&mut word)?;
        Ok(u64::from_le_bytes(word))
    }

    fn stop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.stop();
    }
}
