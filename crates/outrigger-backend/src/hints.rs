//! What the library tells a patched Cranelift about one function. Without hints it lowers as an unpatched one does.
//!
//! They travel inside the function, so Cranelift hashes, clones and clears them with it. Each switch is an alias region
//! that no access uses, which also survives printing. The frequencies are a shuffle mask that no instruction uses.

use alloc::vec::Vec;

use cranelift_codegen::ir::{AliasRegionData, Block, FuncRef, Function};

/// Far from the small numbers that embedders use. If one takes it anyway, the switch is simply not set.
const FIRST_REGION: u32 = 0xfeed_0a00;

const MEMORY32: (u32, &str) = (5, "outrigger memory32");

const FREQUENCIES: [u8; 4] = *b"freq";
const CALLEES: [u8; 4] = *b"call";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hints {
    /// Select our instructions.
    pub selects: bool,
    /// Lower the instructions that take a carry, which the function cannot do without.
    pub limbs: bool,
    /// Pair loads and stores, under the two promises that follow.
    pub pairs: bool,
    pub linear_memory: bool,
    pub relaxed_traps: bool,
    /// Place blocks by their frequencies.
    pub places: bool,
    /// Use our register allocator.
    pub allocates: bool,
    /// Check it with regalloc2's checker too, and panic if it is wrong.
    pub verifies: bool,
    /// Shrink-wrap the frame, and shorten its prologue and epilogue.
    pub wraps_frame: bool,
    /// Select scalar instructions, and run the peepholes before and after allocation.
    pub peepholes: bool,
    /// Shrink the limits that only huge functions meet, for tests.
    pub small_limits: bool,
    pub blocks: BlockHints,
}

/// The blocks in the order to lower them. Each is its number, its frequency, a count, and its edges' likelihoods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlockHints(Vec<u8>);

pub struct BlockHint<'a> {
    pub block: Block,
    /// How often it runs for one call.
    pub frequency: f32,
    edges: &'a [[u8; 4]],
}

impl BlockHint<'_> {
    /// How often the edge at this index in its branch is taken.
    pub fn edge_frequency(&self, index: usize) -> f32 {
        self.frequency * self.edges.get(index).map_or(1.0, |&bytes| f32::from_le_bytes(bytes))
    }
}

impl BlockHints {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, block: Block, frequency: f32, likelihoods: impl ExactSizeIterator<Item = f32>) {
        let words = [block.as_u32(), frequency.to_bits(), likelihoods.len() as u32].into_iter();
        words.chain(likelihoods.map(f32::to_bits)).for_each(|word| self.0.extend_from_slice(&word.to_le_bytes()));
    }

    pub fn iter(&self) -> impl Iterator<Item = BlockHint<'_>> {
        let mut words = self.0.as_chunks().0;
        core::iter::from_fn(move || {
            let (&[block, frequency, count], rest) = words.split_first_chunk()?;
            let edges;
            (edges, words) = rest.split_at_checked(u32::from_le_bytes(count) as usize)?;
            Some(BlockHint {
                block: Block::with_number(u32::from_le_bytes(block))?,
                frequency: f32::from_le_bytes(frequency),
                edges,
            })
        })
    }
}

impl Hints {
    fn switches(&mut self) -> impl Iterator<Item = ((u32, &'static str), &mut bool)> {
        let switches = [
            ("outrigger backend", &mut self.selects),
            ("outrigger limbs", &mut self.limbs),
            ("outrigger pairs", &mut self.pairs),
            ("outrigger linear-memory", &mut self.linear_memory),
            ("outrigger relaxed-traps", &mut self.relaxed_traps),
            ("outrigger layout", &mut self.places),
            ("outrigger regalloc", &mut self.allocates),
            ("outrigger verify", &mut self.verifies),
            ("outrigger frames", &mut self.wraps_frame),
            ("outrigger peephole", &mut self.peepholes),
            ("outrigger small-limits", &mut self.small_limits),
        ];
        // The one left out is `MEMORY32`.
        (0..5).chain(6..).zip(switches).map(|(number, (name, switch))| ((number, name), switch))
    }

    pub fn attach(mut self, func: &mut Function) {
        self.switches().filter(|(_, is_on)| **is_on).for_each(|(switch, _)| set(func, switch));
        if !self.blocks.is_empty() {
            attach_bytes(func, FREQUENCIES, &self.blocks.0);
        }
    }

    /// Without the blocks.
    pub fn switches_of(func: &Function) -> Self {
        let mut this = Self::default();
        this.switches().for_each(|(switch, is_on)| *is_on = is_set(func, switch));
        this
    }

    pub fn of(func: &Function) -> Self {
        let mut this = Self::switches_of(func);
        if this.changes_emission() {
            this.blocks.0 = attached_bytes(func, FREQUENCIES).unwrap_or_default().to_vec();
        }
        this
    }

    pub fn changes_emission(&self) -> bool {
        self.places || self.allocates || self.wraps_frame || self.peepholes
    }
}

/// `tag` must be text. No real mask starts with that, since a lane's number is below 32.
pub fn attach_bytes(func: &mut Function, tag: [u8; 4], bytes: &[u8]) {
    func.dfg.immediates.push([&tag[..], bytes].concat().into());
}

/// The last that were attached with this tag.
pub fn attached_bytes(func: &Function, tag: [u8; 4]) -> Option<&[u8]> {
    func.dfg.immediates.values().rev().find_map(|mask| mask.as_slice().strip_prefix(&tag))
}

/// For the CLIF tier, from an embedder that knows it of some functions only.
pub fn promise_memory32(func: &mut Function) {
    set(func, MEMORY32);
}

pub fn has_memory32(func: &Function) -> bool {
    is_set(func, MEMORY32)
}

/// Promises that the callees that `is_own` picks never read their second parameter.
pub fn promise_unread_parameter(func: &mut Function, is_own: impl Fn(&Function, FuncRef) -> bool) {
    let flags: Vec<u8> = func.dfg.ext_funcs.keys().map(|callee| is_own(func, callee).into()).collect();
    attach_bytes(func, CALLEES, &flags);
}

/// By callee, whether that promise was made.
pub fn unread_parameters(func: &Function) -> &[u8] {
    attached_bytes(func, CALLEES).unwrap_or_default()
}

fn set(func: &mut Function, (number, name): (u32, &'static str)) {
    func.dfg.alias_regions.insert(AliasRegionData { user_id: FIRST_REGION + number, description: name.into() });
}

fn is_set(func: &Function, (number, name): (u32, &str)) -> bool {
    let regions = &func.dfg.alias_regions;
    regions.get(FIRST_REGION + number).is_some_and(|region| regions[region].description == name)
}
