//! The terms that a model may have.

use freerun_kernel::Function;

/// A signal, some samples ago. The signals are the outputs, the inputs, and then each output's one-step error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    pub signal: usize,
    pub lag: usize,
}

/// A product in one output's equation.
///
/// One that has that output itself at lag zero as a factor belongs to the denominator: solving
/// `y = a + b y` gives `y = a / (1 - b)`.
#[derive(Clone, Debug)]
pub struct Term {
    pub output: usize,
    /// Counting the library's lags, and then its user's functions.
    pub factors: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Library {
    pub outputs: usize,
    pub inputs: usize,
    pub lags: Vec<Lag>,
    /// The user's own terms, with an argument for each of `lags`.
    pub functions: Option<Function>,
    pub terms: Vec<Term>,
}

impl Library {
    /// How many rows at the start of a record are only history.
    pub fn lead(&self) -> usize {
        self.lags.iter().map(|lag| lag.lag).max().unwrap_or(0)
    }

    /// A record's row has the outputs, the inputs, each output's weight, and whether each is fed back as measured.
    pub fn row_size(&self) -> usize {
        3 * self.outputs + self.inputs
    }

    pub(crate) fn weight_place(&self, output: usize) -> usize {
        self.outputs + self.inputs + output
    }

    pub(crate) fn is_present_output(&self, factor: usize) -> bool {
        self.lags.get(factor).is_some_and(|lag| lag.lag == 0 && lag.signal < self.outputs)
    }

    /// For each signal, the longest lag that some terms read.
    pub(crate) fn reach(&self, terms: &[usize]) -> Vec<usize> {
        let mut reach = vec![0; 2 * self.outputs + self.inputs];
        let mut note = |Lag { signal, lag }| reach[signal] = lag.max(reach[signal]);
        for &factor in terms.iter().flat_map(|&term| &self.terms[term].factors) {
            match (self.lags.get(factor), &self.functions) {
                (Some(&lag), _) => note(lag),
                (None, Some(functions)) => {
                    functions.arguments_of(factor - self.lags.len()).for_each(|argument| note(self.lags[argument]));
                }
                (None, None) => unreachable!("a factor is a lag or a function"),
            }
        }
        reach
    }
}
