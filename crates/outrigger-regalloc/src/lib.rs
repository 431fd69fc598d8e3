//! A register allocator that knows how often each block runs, and a checker of what it makes. Not a stable interface.
//!
//! It reads a `regalloc2::Function` and gives a `regalloc2::Output`.
//!
//! | Step | Decides |
//! |---|---|
//! | `program` | Nothing: it reads the function into flat tables |
//! | `liveness`, `ranges` | What is live where, and how far off its next use is |
//! | `webs` | Which phis and operands share a spill slot and a preferred register |
//! | `colouring` | That register, hottest web first |
//! | `scan` | What each register holds at each instruction, evicting the furthest next use |
//! | `edges` | The moves that reconcile a join's predecessors with it |
//! | `output` | Where each web is stored, and in which slot |
//! | `recolouring` | Which hot moves go, by exchanging two registers around them |
//! | `labels` | Nothing: it says where a debugger finds each labelled value |
//! | `check` | Whether all that is right. It shares nothing with the steps above |

pub mod api;
pub mod check;
mod colouring;
mod edges;
pub mod labels;
mod liveness;
mod moves;
mod output;
mod program;
mod ranges;
mod recolouring;
mod registers;
mod scan;
pub mod second_opinion;
mod table;
mod webs;

include!(concat!(env!("OUT_DIR"), "/sources.rs"));
