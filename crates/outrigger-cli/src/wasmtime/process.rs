//! Runs a process in bounded memory, however much it prints.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::Input;

/// A longer line is taken in pieces, which overlap by more than a line of the driver's.
const MAX_LINE: usize = 1 << 16;
const OVERLAP: usize = 1 << 13;

/// How much of the end of standard error is kept for a message.
const LAST_WORDS: usize = 4000;

#[derive(Clone, Copy)]
pub(crate) enum Streams<'a> {
    /// Output is hashed, and the process is killed after `limit`. A first run records the input that later ones get.
    Hidden { limit: Duration, input: &'a Input, is_first: bool },
    /// The user's own, or with standard output sent to standard error.
    Shown { diverts_output: bool },
}

pub(crate) struct Finished {
    pub status: ExitStatus,
    pub elapsed: Duration,
    pub output_hash: u64,
    /// The sum of the words `ns=N` on standard error.
    pub stated_nanoseconds: Option<u64>,
    /// What followed the token, on each line that had it.
    pub report: Vec<u8>,
    pub last_words: String,
    pub advice: String,
}

#[derive(Default)]
struct Errors {
    stated_nanoseconds: Option<u64>,
    report: Vec<u8>,
    last_words: Vec<u8>,
}

pub(super) fn run(command: &mut Command, token: &str, streams: Streams) -> Result<Finished> {
    match streams {
        Streams::Hidden { is_first: true, .. } => command.stdin(Stdio::piped()).stdout(Stdio::piped()),
        Streams::Hidden { input, .. } => command.stdin(input.recorded()?).stdout(Stdio::piped()),
        Streams::Shown { diverts_output: true } => command.stdout(io::stderr()),
        Streams::Shown { diverts_output: false } => command,
    };
    let start = Instant::now();
    let mut child = command
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (Streams::Hidden { input, .. }, Some(pipe)) = (streams, child.stdin.take()) else {
        return wait(child, start, token, streams);
    };
    let has_ended = AtomicBool::new(false);
    thread::scope(|scope| {
        let feeding = scope.spawn(|| input.feed(pipe, &has_ended));
        let finished = wait(child, start, token, streams);
        has_ended.store(true, Ordering::Relaxed);
        feeding.join().expect("feeding does not panic").context("cannot read standard input")?;
        finished
    })
}

fn wait(mut child: Child, start: Instant, token: &str, streams: Streams) -> Result<Finished> {
    let (output, errors, token) = (child.stdout.take(), child.stderr.take().expect("it is piped"), token.to_string());
    let (sender, receiver) = mpsc::channel();
    let hashing = thread::spawn(|| output.map_or(Ok(0), hash));
    let are_shown = matches!(streams, Streams::Shown { .. });
    thread::spawn(move || sender.send(read_errors(errors, token.as_bytes(), are_shown)));
    let limit = if let Streams::Hidden { limit, .. } = streams { limit } else { Duration::MAX };
    let Ok(errors) = receiver.recv_timeout(limit) else {
        child.kill().and_then(|()| child.wait())?;
        bail!("it was stopped after {} seconds; --timeout allows more", limit.as_secs_f64());
    };
    let (status, elapsed, Errors { stated_nanoseconds, report, last_words }) =
        (child.wait()?, start.elapsed(), errors?);
    let (output_hash, last_words) =
        (hashing.join().expect("hashing does not panic")?, String::from_utf8_lossy(&last_words).trim().into());
    Ok(Finished { status, elapsed, output_hash, stated_nanoseconds, report, last_words, advice: String::new() })
}

/// In pieces of one size, so that how the bytes arrive makes no difference.
fn hash(mut output: impl Read) -> io::Result<u64> {
    let (mut hasher, mut piece) = (DefaultHasher::new(), Vec::new());
    while output.by_ref().take(MAX_LINE as u64).read_to_end(&mut piece)? > 0 {
        hasher.write(&piece);
        piece.clear();
    }
    Ok(hasher.finish())
}

fn read_errors(errors: impl Read, token: &[u8], are_shown: bool) -> io::Result<Errors> {
    let mut found = Errors::default();
    split_errors(errors, token, |own, report| {
        found.report.extend(report);
        let stated = own
            .split(u8::is_ascii_whitespace)
            .filter_map(|word| str::from_utf8(word.strip_prefix(b"ns=")?).ok()?.parse().ok());
        found.stated_nanoseconds = stated.chain(found.stated_nanoseconds).reduce(u64::saturating_add);
        found.last_words.extend(own);
        found.last_words.drain(..found.last_words.len().saturating_sub(LAST_WORDS));
        if are_shown { io::stderr().write_all(own) } else { Ok(()) }
    })?;
    Ok(found)
}

/// Gives `each` every line in two parts: the program's own, and the report that follows `token`. Either may be empty.
pub(crate) fn split_errors(
    errors: impl Read,
    token: &[u8],
    mut each: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    loop {
        let is_end = errors.by_ref().take((MAX_LINE - line.len()) as u64).read_until(b'\n', &mut line)? == 0;
        let is_cut = line.len() == MAX_LINE && !line.ends_with(b"\n");
        match line.windows(token.len()).position(|window| window == token) {
            _ if is_cut => each(&line[..MAX_LINE - OVERLAP], &[])?,
            Some(start) => each(&line[..start], line[start + token.len()..].trim_ascii_end())?,
            None => each(&line, &[])?,
        }
        if is_end {
            return Ok(());
        }
        line.drain(..if is_cut { MAX_LINE - OVERLAP } else { line.len() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Errors {
        read_errors(text.as_bytes(), b"TOKEN", false).unwrap()
    }

    #[test]
    fn only_whole_ns_words_count_as_times() {
        assert_eq!(
            read("warming up\r\nns=1500000000\r\ncolumns=80 ns=500000000").stated_nanoseconds,
            Some(2_000_000_000)
        );
        assert_eq!(read("tokens=12 ns=soon").stated_nanoseconds, None);
    }

    #[test]
    fn the_report_is_found_after_an_unfinished_line_of_any_length() {
        for length in (MAX_LINE - 12..MAX_LINE + 2).chain([0, 3 * MAX_LINE]) {
            let found = read(&format!("{}TOKEN12\nTOKEN34\n", "x".repeat(length)));
            assert_eq!((&found.report[..], found.last_words.len()), (&b"1234"[..], length.min(LAST_WORDS)));
        }
    }
}
