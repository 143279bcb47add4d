//! What must hold for every optimiser, and for the descent.

use std::cell::Cell;

use freerun_search::methods::*;
use freerun_search::*;

/// A cost of one point. With `abandons` it answers anything over a ceiling with barely more than the ceiling.
struct Function {
    cost: fn(&[f64]) -> f64,
    abandons: bool,
    abandoned: Cell<usize>,
}

const DIMENSIONS: usize = 4;

impl Objective for Function {
    fn costs(&self, points: &[f64], ceilings: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        assert!(points.iter().all(|x| (-3.0..=5.0).contains(x)), "a point is out of bounds");
        let mut costs: Vec<_> = points.chunks(DIMENSIONS).map(self.cost).collect();
        for (cost, ceiling) in costs.iter_mut().zip(ceilings.filter(|_| self.abandons).unwrap_or(&[])) {
            if *cost > *ceiling {
                *cost = ceiling.next_up();
                self.abandoned.set(self.abandoned.get() + 1);
            }
        }
        Ok(costs)
    }
}

fn methods() -> Vec<Method> {
    let strategies = [Strategy::Rand1, Strategy::Best1, Strategy::CurrentToBest1, Strategy::Best2, Strategy::Rand2];
    let mut methods: Vec<_> = strategies.map(|strategy| Method::De(De { strategy, scale: 0.6, crossover: 0.9 })).into();
    methods.extend([
        Method::Jade(Jade { greediness: 0.05, adaptation: 0.1, archive: true }),
        Method::Sade(Sade { learning_period: 50, redraw_period: 5, adaptation_period: 25 }),
        Method::Lshade(Lshade { greediness: 0.11, memory: 6, archive: 2.6 }),
        Method::Pso(Pso { inertia: (0.9, 0.4), midpoint: 0.25, cognitive: 2.0, social: 2.0, speed_limit: 0.2 }),
        Method::Qpso(Qpso { contraction: (1.0, 0.5) }),
        Method::Cmaes(Cmaes { step: 0.3 }),
        Method::KrillHerd(KrillHerd {
            induced_speed: 0.01,
            foraging_speed: 0.02,
            diffusion_speed: 0.005,
            time_scale: 0.5,
            inertia: (0.9, 0.1),
            crossover: true,
            mutation: true,
        }),
    ]);
    methods
}

fn search(method: &Method, cost: fn(&[f64]) -> f64, abandons: bool, runs: usize) -> (Search, usize) {
    let stopping = Stopping { generations: Some(300), evaluations: None, tolerance: None, patience: None };
    let mut search = Search::new(method.clone(), 30, Bounds::cube(DIMENSIONS, -3.0, 5.0), stopping, &[], 7, runs);
    let function = Function { cost, abandons, abandoned: Cell::new(0) };
    while search.advance(&function).unwrap() {}
    (search, function.abandoned.get())
}

fn bowl(x: &[f64]) -> f64 {
    x.iter().map(|x| (x - 1.0).powi(2)).sum()
}

#[test]
fn abandoning_trials_changes_no_run_and_no_recorded_mean() {
    for method in methods() {
        let ((full, _), (cut, abandoned)) = (search(&method, bowl, false, 1), search(&method, bowl, true, 1));
        assert_eq!(full.runs()[0].history, cut.runs()[0].history, "{method:?}");
        assert_eq!(abandoned == 0, matches!(method, Method::Cmaes(_) | Method::KrillHerd(_)), "{method:?}");
    }
}

#[test]
fn a_run_does_not_depend_on_those_packed_with_it() {
    for method in methods() {
        let (alone, packed) = (search(&method, bowl, true, 1).0, search(&method, bowl, true, 3).0);
        assert_eq!(alone.runs()[0].history, packed.runs()[0].history, "{method:?}");
        assert_ne!(packed.runs()[0].history, packed.runs()[1].history, "{method:?}");
    }
}

#[test]
fn failures_and_extreme_costs_never_derail_a_run() {
    let costs: [fn(&[f64]) -> f64; 3] = [
        |x| if x[0] < 0.0 { f64::NAN } else { bowl(x) },
        |x| if x[0] < 0.0 { f64::NEG_INFINITY } else { bowl(x) - 100.0 },
        |x| if x[0] < 0.0 { f64::MAX } else { bowl(x) },
    ];
    for (method, cost) in methods().iter().flat_map(|method| costs.map(|cost| (method, cost))) {
        let (search, _) = search(method, cost, false, 1);
        assert!(bowl(&search.runs()[0].best_point) < 0.05, "{method:?}: {:?}", search.runs()[0].best_point);
    }
    for method in methods() {
        let (search, _) = search(&method, |_| f64::NAN, false, 1);
        assert_eq!(search.runs()[0].failures, search.runs()[0].evaluations);
    }
}

/// Rosenbrock's valley, as the residuals `10 (y - x^2)` and `1 - x`.
struct Valley;

impl Objective for Valley {
    fn costs(&self, points: &[f64], _: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        Ok(points.chunks(2).map(|p| 100.0 * (p[1] - p[0] * p[0]).powi(2) + (1.0 - p[0]).powi(2)).collect())
    }
}

impl LeastSquares for Valley {
    fn linearize(&self, points: &[f64]) -> Result<Vec<Linearization>, Stopped> {
        let local = |p: &[f64]| {
            let residual = 10.0 * (p[1] - p[0] * p[0]);
            let derivative = -20.0 * p[0];
            let curvature = vec![derivative * derivative + 1.0, 10.0 * derivative, 10.0 * derivative, 100.0];
            Linearization { gradient: vec![derivative * residual + p[0] - 1.0, 10.0 * residual], curvature }
        };
        Ok(points.chunks(2).map(local).collect())
    }
}

#[test]
fn descents_reach_the_minimum_or_the_bound_in_its_way() {
    for (upper, expected) in [(2.0, [1.0, 1.0]), (0.5, [0.5, 0.25])] {
        let ends =
            descend(&Valley, &Bounds::cube(2, -2.0, upper), &[-1.2, 0.5, 0.0, -2.0, 0.5, 0.5], 100, 1e-14).unwrap();
        for end in ends {
            let error = (end.point[0] - expected[0]).hypot(end.point[1] - expected[1]);
            assert!(end.converged && error < 1e-7 && end.evaluations < 250, "{end:?}");
        }
    }
}

/// The valley, stopped after some factorisations.
struct Impatient(std::cell::Cell<usize>);

impl Objective for Impatient {
    fn costs(&self, points: &[f64], ceilings: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        Valley.costs(points, ceilings)
    }
}

impl LeastSquares for Impatient {
    fn linearize(&self, points: &[f64]) -> Result<Vec<Linearization>, Stopped> {
        Valley.linearize(points)
    }

    fn check(&self) -> Result<(), Stopped> {
        self.0.set(self.0.get().checked_sub(1).ok_or(Stopped)?);
        Ok(())
    }
}

#[test]
fn descents_stopped_in_their_linear_algebra_keep_what_they_had_gained() {
    let bounds = Bounds::cube(2, -2.0, 2.0);
    let mut descents = freerun_search::begin_descents(&Valley, &bounds, &[-1.2, 0.5]).unwrap();
    let first_cost = descents[0].cost;
    let outcome = freerun_search::continue_descents(&Impatient(35.into()), &bounds, &mut descents, 100, 1e-14);
    let end = &descents[0];
    assert_eq!(outcome, Err(Stopped));
    assert!(!end.converged && end.cost < first_cost, "{end:?}");
    assert_eq!(Valley.costs(&end.point, None), Ok(vec![end.cost]));
}
