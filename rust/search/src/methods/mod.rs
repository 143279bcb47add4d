//! The optimisers. Each has settings, which start it, and a state, which asks for points and is told costs.

mod cmaes;
mod de;
mod differential;
mod jade;
mod krill;
mod lshade;
mod pbest;
mod pso;
mod qpso;
mod sade;

use serde::{Deserialize, Serialize};

use crate::{Bounds, Population, Random};

/// What the driver lends an optimiser.
pub(crate) struct Context<'a> {
    pub bounds: &'a Bounds,
    pub random: &'a mut Random,
    /// How far through the run this generation is, from zero to one.
    pub progress: f64,
    /// How many generations the run is expected to last.
    pub generations: usize,
}

pub(crate) trait Optimizer {
    /// Appends the next points to evaluate, all within the bounds.
    fn ask(&mut self, points: &mut Vec<f64>, context: &mut Context);

    /// Takes the costs of the points last asked for, and says whether that completes a generation.
    fn tell(&mut self, trials: &Population, context: &mut Context) -> bool;

    fn population(&self) -> &Population;

    /// Whether a trial's cost matters only if it is no more than that of its counterpart in the population.
    /// Its evaluation can then be abandoned, and the run comes out the same.
    fn only_compares(&self) -> bool;
}

/// Lists the optimisers once. Each module has `Settings`, and a `State` with `new(settings, first, context)`.
macro_rules! methods {
    ($($name:ident in $module:ident),*) => {
        $(pub use $module::Settings as $name;)*

        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Method {
            $($name($name)),*
        }

        #[derive(Serialize, Deserialize)]
        pub(crate) enum State {
            $($name($module::State)),*
        }

        impl Method {
            pub(crate) fn start(&self, first: Population, context: &mut Context) -> State {
                match self {
                    $(Self::$name(settings) => State::$name($module::State::new(settings.clone(), first, context))),*
                }
            }
        }

        impl State {
            pub fn optimizer(&self) -> &dyn Optimizer {
                match self {
                    $(Self::$name(state) => state),*
                }
            }

            pub fn optimizer_mut(&mut self) -> &mut dyn Optimizer {
                match self {
                    $(Self::$name(state) => state),*
                }
            }
        }
    };
}

methods!(De in de, Jade in jade, Sade in sade, Lshade in lshade, Pso in pso, Qpso in qpso, KrillHerd in krill, Cmaes in cmaes);

pub use differential::Strategy;
