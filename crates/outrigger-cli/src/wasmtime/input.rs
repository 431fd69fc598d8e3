//! Gives every run of a program the same standard input.
//!
//! Ours may be a pipe that is never closed, so it is read only while a first run takes it, and kept in a file.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::process::ChildStdin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use tempfile::NamedTempFile;

const PIECE_BYTES: usize = 1 << 16;

/// How soon the end of a run is noticed while no input comes.
const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Input {
    recorded: NamedTempFile,
    pieces: Mutex<Receiver<io::Result<Vec<u8>>>>,
}

impl Input {
    pub(crate) fn new() -> io::Result<Self> {
        let (sender, pieces) = mpsc::sync_channel(0);
        if io::stdin().is_terminal() {
            eprintln!("Standard input is a terminal, so the programs get none. For a filter, add `< FILE`.");
        } else {
            thread::spawn(move || read_pieces(&sender));
        }
        Ok(Self { recorded: NamedTempFile::new()?, pieces: Mutex::new(pieces) })
    }

    /// All that any first run has been given.
    pub(super) fn recorded(&self) -> io::Result<File> {
        self.recorded.reopen()
    }

    /// Gives a first run what has been recorded, and then records more for as long as it reads.
    pub(super) fn feed(&self, mut program: ChildStdin, has_ended: &AtomicBool) -> io::Result<()> {
        // A program may end without reading it all.
        if io::copy(&mut self.recorded()?, &mut program).is_err() {
            return Ok(());
        }
        let pieces = self.pieces.lock().expect("feeding does not panic");
        while !has_ended.load(Ordering::Relaxed) {
            let piece = match pieces.recv_timeout(POLL) {
                Ok(piece) => piece?,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            self.recorded.as_file().write_all(&piece)?;
            if program.write_all(&piece).is_err() {
                break;
            }
        }
        Ok(())
    }
}

/// Stays one piece ahead of the runs.
fn read_pieces(sender: &SyncSender<io::Result<Vec<u8>>>) {
    let mut buffer = vec![0; PIECE_BYTES];
    loop {
        let piece = io::stdin().read(&mut buffer).map(|length| buffer[..length].to_vec());
        if piece.as_ref().is_ok_and(Vec::is_empty) || sender.send(piece).is_err() {
            return;
        }
    }
}
