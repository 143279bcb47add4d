//! The Jacobian `J` of the residuals `r`, gathered a block at a time into the normal equations.

use freerun_kernel::{Batch, Kernel, Trace};
use freerun_search::{LeastSquares, Linearization, Stopped};

use crate::cost::{Evaluator, UNSTABLE_COST};
use crate::parallel::{in_parallel, threads};
use crate::problem::{Part, Source};
use crate::schedule::Block;
use crate::stiffness::Watch;
use crate::system::Purpose;

/// Every lane keeps its residuals for a whole block, so more would push them out of the cache.
const MOST_LANES_IN_TASK: usize = 64;

/// How derivatives are found. The differences are for coordinates that run from zero to one, and stay there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Differentiation {
    /// Exact, from the graph, with one direction in each lane. They miss a switch or a delay moving.
    Tangents,
    /// One-sided differences this wide: the cheapest, and good to about half the digits.
    Forward(f64),
    /// Differences this far to each side. Wide ones see a switch move.
    Central(f64),
}

/// One point's lanes in a batch, and how they combine into a row of the Jacobian with its residual.
struct Probe {
    columns: Vec<Column>,
    /// The lower triangle of `[J r]' [J r]` so far.
    products: Vec<f64>,
    /// The first rows of `[J r]`, by sample and then by output.
    rows: Vec<f64>,
    samples_to_keep: usize,
}

/// The unknowns that a record depends on, and its first rows of `[J r]`.
pub type Rows = (Vec<usize>, Vec<f64>);

impl LeastSquares for Evaluator<'_> {
    fn linearize(&self, points: &[f64]) -> Result<Vec<Linearization>, Stopped> {
        let (parts, dimensions) = (&self.problem.parts, self.problem.dimensions());
        let count = points.len() / dimensions;
        let per_task = count.div_ceil(threads()).min(MOST_LANES_IN_TASK / self.lanes_per_point(&parts[0])).max(1);
        let tasks: Vec<_> = points.chunks(per_task * dimensions).collect();
        let gathered = in_parallel(tasks.len(), |task| {
            self.cancel.check()?;
            let mut sums = vec![empty(dimensions); tasks[task].len() / dimensions];
            for (part, probes) in
                parts.iter().zip(in_parallel(parts.len(), |part| self.probe(&parts[part], tasks[task], 0)))
            {
                sums.iter_mut().zip(probes?).for_each(|(sum, probe)| probe.add_to(sum, &free_axes(part)));
            }
            Ok(sums)
        });
        Ok(gathered.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn check(&self) -> Result<(), Stopped> {
        self.cancel.check()
    }
}

fn empty(dimensions: usize) -> Linearization {
    Linearization { gradient: vec![0.0; dimensions], curvature: vec![0.0; dimensions * dimensions] }
}

/// The unknowns that one record's run depends on.
fn free_axes(part: &Part) -> Vec<usize> {
    part.sources.iter().filter_map(|source| if let Source::Free(axis) = source { Some(*axis) } else { None }).collect()
}

impl Evaluator<'_> {
    /// `J' J` at one point, and the rows for each record's first `samples`.
    pub fn jacobian(&self, point: &[f64], samples: usize) -> Result<(Vec<f64>, Vec<Rows>), Stopped> {
        let (parts, mut sum, mut rows) = (&self.problem.parts, empty(point.len()), Vec::new());
        for (part, probes) in
            parts.iter().zip(in_parallel(parts.len(), |part| self.probe(&parts[part], point, samples)))
        {
            let probe = probes?.remove(0);
            probe.add_to(&mut sum, &free_axes(part));
            rows.push((free_axes(part), probe.rows));
        }
        Ok((sum.curvature, rows))
    }

    fn lanes_per_point(&self, part: &Part) -> usize {
        let directions = free_axes(part).len();
        match self.differentiation {
            Differentiation::Tangents => directions.max(1),
            Differentiation::Forward(_) => 1 + directions,
            Differentiation::Central(_) => 1 + 2 * directions,
        }
    }

    /// Each point is probed with the same step, explicit or stiff, that gives its cost.
    fn probe(&self, part: &Part, points: &[f64], kept: usize) -> Result<Vec<Probe>, Stopped> {
        let system = &*self.problem.system;
        let points: Vec<_> = points.chunks(self.problem.dimensions()).collect();
        let value = |place: usize, index| self.problem.value(part, index, |axis| points[place][axis]);
        let mut is_stiff = vec![false; points.len()];
        for place in Watch::new(system, &part.schedule, points.len()).at_start(points.len(), value) {
            is_stiff[place] = true;
        }
        let mut probes: Vec<Option<Probe>> = points.iter().map(|_| None).collect();
        for stiff_turn in [false, true] {
            let places: Vec<_> = (0..points.len()).filter(|&place| is_stiff[place] == stiff_turn).collect();
            if places.is_empty() {
                continue;
            }
            let chosen: Vec<_> = places.iter().map(|&place| points[place]).collect();
            let found = self.probe_with(stiff_turn, part, &chosen, kept)?;
            for (place, probe) in places.into_iter().zip(found) {
                is_stiff[place] |= system.has_stiff_twin() && probe.is_unstable();
                probes[place] = Some(probe);
            }
        }
        Ok(probes.into_iter().flatten().collect())
    }

    fn probe_with(&self, is_stiff: bool, part: &Part, points: &[&[f64]], kept: usize) -> Result<Vec<Probe>, Stopped> {
        let is_exact = self.differentiation == Differentiation::Tangents;
        let purpose = if is_exact { Purpose::ResidualTangents } else { Purpose::Residuals };
        let (system, kernel) = self.problem.system.kernel_or_stop(is_stiff, purpose, self.cancel)?;
        let lanes = self.lanes_per_point(part);
        let mut batch = kernel.batch(points.len() * lanes);
        let mut probes: Vec<_> = (points.iter().enumerate())
            .map(|(place, point)| {
                let columns = match is_exact {
                    true => self.seed_tangents(part, point, kernel, &mut batch, place * lanes),
                    false => self.seed_differences(part, point, &mut batch, place * lanes),
                };
                Probe { products: vec![0.0; columns.len().pow(2)], columns, rows: Vec::new(), samples_to_keep: kept }
            })
            .collect();

        let together = if part.schedule.is_shared() { batch.lanes() } else { 1 };
        let (mut batches, mut spare, mut cells) = (batch.split(together), Block::default(), Vec::new());
        let mut traces: Vec<_> = batches.iter().map(|_| Trace::default()).collect();
        let mut watch = Watch::new(system, &part.schedule, points.len());
        // With tangents, the parameters' come before the states.
        let parameters = system.equations.shape.parameters;
        let place_of = |index: usize| if is_exact && index >= parameters { index + parameters } else { index };
        for index in 0..part.schedule.blocks() {
            let mut block = &Block::default();
            for (batch, trace) in batches.iter_mut().zip(&mut traces) {
                block = part.schedule.block(index, &|index| batch.get(0, index), &mut spare);
                kernel.run_checked(batch, &block.rows, block.steps, trace, || self.cancel.check())?;
            }
            let series = |lane: usize, output| traces[lane / together].series(lane % together, output);
            probes.iter_mut().for_each(|probe| probe.gather(series, &block.sample_steps, system.outputs(), &mut cells));
            let centre =
                |point: usize, index| batches[point * lanes / together].get(point * lanes % together, place_of(index));
            for point in watch.after(block, points.len(), centre) {
                probes[point].products.fill(f64::INFINITY);
            }
            if system.has_stiff_twin() && probes.iter().all(Probe::is_unstable) {
                break;
            }
        }
        Ok(probes)
    }

    fn seed_tangents(
        &self,
        part: &Part,
        point: &[f64],
        kernel: &Kernel,
        batch: &mut Batch,
        first: usize,
    ) -> Vec<Column> {
        let (parameters, states) = (kernel.shape().parameters / 2, kernel.shape().states / 2);
        let axes = free_axes(part);
        for lane in 0..axes.len().max(1) {
            for (index, &source) in part.sources.iter().enumerate() {
                let (place, to_tangent) =
                    if index < parameters { (index, parameters) } else { (index + parameters, states) };
                batch.set(first + lane, place, self.problem.value(part, index, |axis| point[axis]));
                if let Some(&axis) = axes.get(lane).filter(|&&axis| source == Source::Free(axis)) {
                    batch.set(first + lane, place + to_tangent, self.problem.axes[axis].slope(point[axis]));
                }
            }
        }
        let tangents = (0..axes.len()).map(|lane| Column::single(first + lane, self.problem.system.outputs()));
        tangents.chain([Column::single(first, 0)]).collect()
    }

    fn seed_differences(&self, part: &Part, point: &[f64], batch: &mut Batch, first: usize) -> Vec<Column> {
        let mut next_lane = first;
        let mut add_lane = |moved: Option<(usize, f64)>| {
            let coordinate = |axis| moved.filter(|moved| moved.0 == axis).map_or(point[axis], |moved| moved.1);
            (0..part.sources.len())
                .for_each(|index| batch.set(next_lane, index, self.problem.value(part, index, coordinate)));
            next_lane += 1;
            next_lane - 1
        };
        let centre = add_lane(None);
        let differences = free_axes(part).into_iter().map(|axis| {
            let x = point[axis];
            let (ahead, behind, behind_lane) = match self.differentiation {
                Differentiation::Central(width) => ((x + width).min(1.0), (x - width).max(0.0), None),
                Differentiation::Forward(width) => {
                    (if x + width <= 1.0 { x + width } else { x - width }, x, Some(centre))
                }
                Differentiation::Tangents => unreachable!("tangents are seeded elsewhere"),
            };
            let lanes = [add_lane(Some((axis, ahead))), behind_lane.unwrap_or_else(|| add_lane(Some((axis, behind))))];
            Column { lanes, first_output: 0, subtracted: 1.0, scale: 1.0 / (ahead - behind) }
        });
        differences.chain([Column::single(centre, 0)]).collect()
    }
}

/// A column of `[J r]`: `scale * (one lane - subtracted * another)`.
struct Column {
    lanes: [usize; 2],
    first_output: usize,
    subtracted: f64,
    scale: f64,
}

impl Column {
    fn single(lane: usize, first_output: usize) -> Self {
        Self { lanes: [lane; 2], first_output, subtracted: 0.0, scale: 1.0 }
    }
}

impl Probe {
    fn is_unstable(&self) -> bool {
        !self.products.last().is_some_and(|cost| *cost <= UNSTABLE_COST)
    }

    fn gather<S: Fn(usize) -> f64>(
        &mut self,
        series: impl Fn(usize, usize) -> S,
        steps: &[usize],
        outputs: usize,
        cells: &mut Vec<f64>,
    ) {
        cells.clear();
        for (column, output) in self.columns.iter().flat_map(|column| (0..outputs).map(move |output| (column, output)))
        {
            let [ahead, behind] = column.lanes.map(|lane| series(lane, column.first_output + output));
            let Column { scale, subtracted, .. } = *column;
            cells.extend(steps.iter().map(move |&step| scale * (ahead(step) - subtracted * behind(step))));
        }
        let kept = steps.len().min(self.samples_to_keep);
        for first in (0..kept).flat_map(|step| (0..outputs).map(move |output| output * steps.len() + step)) {
            self.rows.extend(cells[first..].iter().step_by(outputs * steps.len()));
        }
        self.samples_to_keep -= kept;
        freerun_kernel::vectors::add_column_products(cells, self.columns.len(), &mut self.products);
    }

    /// A direction in which the run fails says nothing, and is left out.
    fn add_to(&self, sum: &mut Linearization, axes: &[usize]) {
        let (count, dimensions) = (self.columns.len(), sum.gradient.len());
        let product = |a: usize, b: usize| self.products[a.max(b) * count + a.min(b)];
        let usable = || axes.iter().enumerate().filter(|&(a, _)| (product(a, a) + product(a, count - 1)).is_finite());
        for (a, &row) in usable() {
            sum.gradient[row] += product(a, count - 1);
            usable().for_each(|(b, &column)| sum.curvature[row * dimensions + column] += product(a, b));
        }
    }
}
