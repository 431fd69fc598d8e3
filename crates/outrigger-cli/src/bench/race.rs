//! The measuring method.
//!
//! Long runs of the same code differ by 20% on a shared machine. So each round runs every contender once, in a random
//! order, and a figure is the median of the rounds' ratios. The control is `off` again, and shows this run's noise.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const MIN_ROUNDS: usize = 15;

/// A short call is repeated until a run takes this long.
const SHORTEST_RUN: f64 = 0.01;
const MAX_REPEATS: u32 = 1 << 24;

/// How often `off` is run again before a different output is put down to Outrigger.
const RETRIES: usize = 8;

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
    /// How far from 1 a speed-up must be to mean anything.
    pub noise: f64,
    /// False if the output varies by itself.
    pub is_checked: bool,
}

impl Standing {
    pub(super) fn per_repeat(self, repeats: u32) -> Self {
        Self { off_seconds: self.off_seconds / f64::from(repeats), ..self }
    }

    pub(super) fn is_within_noise(&self) -> bool {
        self.speedup.ln().abs() <= self.noise
    }
}

/// How often to make a call in one run. One that fails when it is repeated, say for want of memory, is repeated less.
pub(super) fn repeats_for<Output>(mut run: impl FnMut(u32) -> Result<Run<Output>>) -> Result<u32> {
    let (mut repeats, mut seconds) = (1, run(1)?.seconds);
    while seconds < SHORTEST_RUN && repeats < MAX_REPEATS {
        let Ok(longer) = run(4 * repeats) else { break };
        (repeats, seconds) = (4 * repeats, longer.seconds);
    }
    Ok(repeats)
}

/// Fails if `on`'s output differs from `off`'s, and that is always the same.
pub(super) fn race<Output: PartialEq>(
    duration: Duration,
    mut run: impl FnMut(Contender) -> Result<Run<Output>>,
) -> Result<Standing> {
    let (expected, start, mut is_checked) = (run(Contender::Off)?.output, Instant::now(), true);
    let mut rounds: Vec<[f64; 3]> = Vec::new();
    while rounds.len() < MIN_ROUNDS || start.elapsed() < duration {
        let (mut order, mut round) = (Contender::ALL, [0.0; 3]);
        fastrand::shuffle(&mut order);
        for contender in order {
            let Run { seconds, output } = run(contender)?;
            if is_checked && output != expected {
                is_checked = contender == Contender::On;
                for _ in 0..RETRIES {
                    is_checked = is_checked && run(Contender::Off)?.output == expected;
                }
                ensure!(
                    !is_checked,
                    "its output with Outrigger on differs from that with Outrigger off, which never varied"
                );
            }
            // A clock too coarse to see the run must not make a ratio infinite.
            round[contender as usize] = seconds.max(1e-9);
        }
        rounds.push(round);
    }
    let ratios = |contender: Contender| {
        rounds.iter().map(move |round| round[Contender::Off as usize] / round[contender as usize])
    };
    let control = median(ratios(Contender::Control));
    // A median's standard error is 1.86 times the median deviation, over the root of the count. This takes two.
    let spread = 3.7 * median(ratios(Contender::Control).map(|ratio| (ratio / control).ln().abs()))
        / (rounds.len() as f64).sqrt();
    Ok(Standing {
        rounds: rounds.len(),
        off_seconds: median(rounds.iter().map(|round| round[Contender::Off as usize])),
        speedup: median(ratios(Contender::On)),
        control,
        noise: spread.max(control.ln().abs()),
        is_checked,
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
        let Standing { rounds, off_seconds, speedup, control, .. } = standing.unwrap();
        assert_eq!((rounds, off_seconds, speedup, control), (MIN_ROUNDS, 2.0, 2.0, 1.0));
    }

    #[test]
    fn an_output_that_varies_by_itself_is_not_blamed_on_outrigger() {
        for first_change in 1..9 {
            let mut runs = 0..;
            let standing =
                race(Duration::ZERO, |_| Ok(Run { seconds: 1.0, output: runs.next() >= Some(first_change) }));
            assert!(!standing.unwrap().is_checked);
        }
    }

    #[test]
    fn a_speed_up_inside_the_spread_of_the_control_standing() {
        let standing = |on: f64| {
            let mut random = fastrand::Rng::with_seed(1);
            let seconds = |contender| if contender == Contender::On { on } else { 1.0 };
            let run = |contender| Ok(Run { seconds: seconds(contender) * (0.8 + 0.4 * random.f64()), output: () });
            race(Duration::ZERO, run).unwrap()
        };
        assert!(!standing(0.3).is_within_noise());
        assert!(Standing { speedup: 1.005, ..standing(1.0) }.is_within_noise());
    }

    #[test]
    fn a_short_call_is_repeated_for_as_long_as_it_succeeds() {
        let run = |most| {
            move |repeats| {
                (repeats <= most)
                    .then(|| Run { seconds: 1e-4 * f64::from(repeats), output: () })
                    .ok_or(anyhow::anyhow!("no memory"))
            }
        };
        assert_eq!([u32::MAX, 20].map(|most| repeats_for(run(most)).unwrap()), [256, 16]);
    }

    #[test]
    fn a_different_output_is_an_error() {
        let result = race(Duration::ZERO, |contender| Ok(Run { seconds: 1.0, output: contender == Contender::On }));
        assert!(result.is_err_and(|error| error.to_string().contains("with Outrigger on differs")));
    }
}
