//! Reads the file that a command is given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_FILE_MIB: u64 = 256;

/// `-` is standard input.
pub fn read_input(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = || -> io::Result<usize> {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        source.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes)
    };
    let size = read().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= MAX_FILE_MIB << 20, "{} is larger than the limit of {MAX_FILE_MIB} MiB", path.display());
    Ok(bytes)
}
