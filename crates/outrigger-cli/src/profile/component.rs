//! Trains a WASI component: runs a command once, or serves HTTP until it is interrupted.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outrigger_wasm::Binary;
use outrigger_wasm::profile::{Recording, Totals, with_reports};
use signal_hook::consts::TERM_SIGNALS;

use crate::wasmtime::{Wasmtime, split_errors};

/// How soon an interruption is noticed.
const POLL: Duration = Duration::from_millis(20);

/// How `wasmtime serve` starts the lines that give its two addresses.
const SHUTDOWN: &str = "Listening for shutdown on tcp://";
const SERVING: &str = "Serving HTTP on ";

pub(super) struct Training<'a> {
    pub file: &'a Path,
    pub binary: &'a Binary,
    pub wasmtime: &'a Wasmtime<'a>,
    pub diverts_output: bool,
}

impl Training<'_> {
    pub(super) fn run_command(&self, exit_status: u8) -> Result<Vec<Recording>> {
        let mut command = self.wasmtime.run_command(self.file);
        command.arg(self.counting_copy()?).args(&self.wasmtime.options.arguments);
        let mut child = self.start(&mut command)?;
        let recordings = self.collect(child.stderr.take().expect("it is piped"), |own| io::stderr().write_all(own));
        let (status, recordings, name) = (child.wait()?, recordings?, &self.binary.name);
        if status.code() != Some(exit_status.into()) {
            return Err(super::bad_status(name, status, !recordings.is_empty(), ""));
        }
        ensure!(!recordings.is_empty(), "{name} reported no counts, so nothing was written: see --instrument");
        Ok(recordings)
    }

    pub(super) fn serve(&self, port: u16) -> Result<Vec<Recording>> {
        let (options, name) = (self.wasmtime.options, &self.binary.name);
        ensure!(options.arguments.is_empty(), "{name} is an HTTP service, which takes no arguments");
        let mut command = self.wasmtime.command_with_options("serve");
        command.args(["--no-logging-prefix", "--shutdown-addr=127.0.0.1:0"]);
        if !options.has_argument("--addr") {
            command.arg(format!("--addr=127.0.0.1:{port}"));
        }
        command.arg(self.counting_copy()?).stdin(Stdio::null());

        let interrupted = Arc::new(AtomicBool::new(false));
        for &signal in TERM_SIGNALS {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        let mut child = self.start(&mut command)?;
        let (errors, shutdown) = (child.stderr.take().expect("it is piped"), OnceLock::new());
        let show = |own: &[u8]| {
            let text = String::from_utf8_lossy(own);
            match (text.strip_prefix(SHUTDOWN), text.strip_prefix(SERVING)) {
                // The component can print the same, but only later.
                (Some(address), _) if shutdown.set(address.trim_end().trim_end_matches('/').to_owned()).is_ok() => {
                    Ok(())
                }
                (_, Some(url)) => {
                    writeln!(io::stderr(), "{SERVING}{} . Send it typical requests, then press Ctrl-C", url.trim_end())
                }
                _ => io::stderr().write_all(own),
            }
        };
        let (status, recordings) = thread::scope(|scope| {
            let collecting = scope.spawn(|| self.collect(errors, show));
            (wait_for_server(&mut child, &interrupted, &shutdown), collecting.join().expect("it does not panic"))
        });
        let (status, recordings) = (status?, recordings?);
        ensure!(interrupted.load(Ordering::Relaxed), "the server ended with {status}, so nothing was written");
        ensure!(!recordings.is_empty(), "{name} finished no request, so nothing was written");
        Ok(recordings)
    }

    fn counting_copy(&self) -> Result<std::path::PathBuf> {
        let counting = with_reports(self.binary, &self.wasmtime.token);
        self.wasmtime
            .write("counting.wasm", counting.with_context(|| format!("cannot instrument {}", self.binary.name))?)
    }

    fn start(&self, command: &mut Command) -> Result<Child> {
        if self.diverts_output {
            command.stdout(io::stderr());
        }
        let child = command.stderr(Stdio::piped()).spawn();
        child.with_context(|| format!("cannot run {}", self.wasmtime.program.display())).context(super::ANY_WASMTIME)
    }

    /// Reads standard error to its end, and has `show` pass on what is no report.
    fn collect(&self, errors: impl io::Read, mut show: impl FnMut(&[u8]) -> io::Result<()>) -> Result<Vec<Recording>> {
        let mut totals = Totals::new(self.binary)?;
        split_errors(errors, self.wasmtime.token.as_bytes(), |own, report| {
            totals.add(report).map_err(io::Error::other)?;
            show(own)
        })?;
        Ok(totals.recordings())
    }
}

/// The first interruption lets the requests in progress finish, and a second one does not.
fn wait_for_server(
    server: &mut Child,
    interrupted: &AtomicBool,
    shutdown: &OnceLock<String>,
) -> io::Result<ExitStatus> {
    let mut was_asked = false;
    loop {
        if let Some(status) = server.try_wait()? {
            interrupted.fetch_or(was_asked, Ordering::Relaxed);
            return Ok(status);
        }
        if interrupted.swap(false, Ordering::Relaxed) {
            match shutdown.get() {
                // A terminal's Ctrl-C reaches the server too, which may have stopped listening.
                Some(address) if !was_asked => _ = TcpStream::connect(address),
                _ => server.kill()?,
            }
            was_asked = true;
        }
        thread::sleep(POLL);
    }
}
