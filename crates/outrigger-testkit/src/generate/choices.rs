//! A fuzzer's bytes as a series of choices.

use arbitrary::Unstructured;

const PASSES: [&str; 24] = [
    "profile",
    "calls",
    "inline",
    "conventions",
    "branches",
    "vectorise",
    "frames",
    "peephole",
    "layout",
    "regalloc",
    "chains",
    "order",
    "halves",
    "shuffles",
    "pairs",
    "memory",
    "counters",
    "reductions",
    "wide",
    "idioms",
    "loops",
    "slots",
    "nans",
    "revectorise",
];

/// When the bytes run out, every choice is the first one.
pub(crate) struct Choices<'a, 'data>(pub &'a mut Unstructured<'data>);

impl Choices<'_, '_> {
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0.choose_index(limit).unwrap_or(0)
    }

    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.0.arbitrary().unwrap_or(0)
    }

    /// Leaves the order, reverses it, or shuffles it.
    pub(crate) fn permute<T>(&mut self, items: &mut [T]) {
        match self.below(3) {
            0 => {}
            1 => items.reverse(),
            _ => (1..items.len()).for_each(|index| items.swap(index, self.below(index + 1))),
        }
    }

    /// Words of a SPEC that choose passes, limits and verdicts on profit, and so must not change a result.
    pub(crate) fn exact_options(&mut self) -> Vec<String> {
        let options = [
            (2, "stress".into()),
            (5, "small-limits".into()),
            (4, format!("chaos={}", 1 + self.below(255))),
            (4, format!("max-width={}", self.below(18))),
            (8, format!("min-depth={}", self.below(10))),
        ];
        let mut words: Vec<String> =
            options.into_iter().filter(|(odds, _)| self.one_in(*odds)).map(|(_, word)| word).collect();
        for _ in 0..self.pick(&[0, 0, 0, 0, 1, 1, 3, 12]) {
            words.push(format!("no-{}", self.pick(&PASSES)));
        }
        words
    }
}
