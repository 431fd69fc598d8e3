//! The measuring method.
//!
//! Long runs of the same code differ by 20% on a shared machine. So each round runs every contender once, in a random
//! order, and a figure is the median of the rounds' ratios. The control is `off` again, and shows this run's noise.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const MIN_ROUNDS: usize = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contender {
    Off,
    Control,
    On,
}

impl Contender {
    pub(super) const ALL: [Self; 3] = [Self::Off, Self::Control, Self::On];
}

pub(super) struct Run<Output> {
    pub seconds: f64,
    pub output: Output,
}

pub(super) struct Standing {
    pub rounds: usize,
    pub off_seconds: f64,
    pub speedup: f64,
    pub control: f64,
}

/// Fails as soon as a contender's output differs from `off`'s.
pub(super) fn race<Output: PartialEq>(
    duration: Duration,
    mut run: impl FnMut(Contender) -> Result<Run<Output>>,
) -> Result<Standing> {
    let expected = run(Contender::Off)?.output;
    ensure!(
        run(Contender::Control)?.output == expected,
        "its output differs from run to run with Outrigger off, so it cannot be checked"
    );
    let start = Instant::now();
    let mut rounds: Vec<[f64; 3]> = Vec::new();
    while rounds.len() < MIN_ROUNDS || start.elapsed() < duration {
        let (mut order, mut round) = (Contender::ALL, [0.0; 3]);
        fastrand::shuffle(&mut order);
        for contender in order {
            let Run { seconds, output } = run(contender)?;
            let setting = if contender == Contender::On { "on" } else { "off" };
            ensure!(
                output == expected,
                "its output with Outrigger {setting} differs from its first with Outrigger off"
            );
            // A clock too coarse to see the run must not make a ratio infinite.
            round[contender as usize] = seconds.max(1e-9);
        }
        rounds.push(round);
    }
    let ratio = |contender: Contender| {
        median(rounds.iter().map(|round| round[Contender::Off as usize] / round[contender as usize]))
    };
    Ok(Standing {
        rounds: rounds.len(),
        off_seconds: median(rounds.iter().map(|round| round[Contender::Off as usize])),
        speedup: ratio(Contender::On),
        control: ratio(Contender::Control),
    })
}

/// The median seconds that `work` takes for `off` and for `on`, taken in turns.
pub(super) fn time_both(rounds: usize, mut work: impl FnMut(Contender) -> Result<()>) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (contender, times) in [Contender::Off, Contender::On].into_iter().zip(&mut times) {
            let start = Instant::now();
            work(contender)?;
            times.push(start.elapsed().as_secs_f64());
        }
    }
    Ok(times.map(median))
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_does_not_move_the_figures() {
        let mut runs = 0;
        let standing = race(Duration::ZERO, |contender| {
            runs += 1;
            let seconds = if contender == Contender::On { 1.0 } else { 2.0 };
            Ok(Run { seconds: if runs == 10 { 100.0 } else { seconds }, output: () })
        });
        let Standing { rounds, off_seconds, speedup, control } = standing.unwrap();
        assert_eq!((rounds, off_seconds, speedup, control), (MIN_ROUNDS, 2.0, 2.0, 1.0));
    }

    #[test]
    fn a_different_output_is_an_error() {
        let result = race(Duration::ZERO, |contender| Ok(Run { seconds: 1.0, output: contender == Contender::On }));
        assert!(result.is_err_and(|error| error.to_string().contains("with Outrigger on differs")));
    }
}
