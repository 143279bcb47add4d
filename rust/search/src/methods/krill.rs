//! Krill herd (Gandomi and Alavi 2012). Its formulas add up distances, so it works in the unit box.
//!
//! A generation takes two batches: the food's position, and then the herd that has moved towards it.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::differential::other_than;
use super::{Context, Optimizer};
use crate::{Bounds, Population};

/// Keeps the direction between two krill finite when they coincide.
const TINY: f64 = 1e-30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The paper's `N_max`, `V_f`, `D_max` and `C_t`.
    pub induced_speed: f64,
    pub foraging_speed: f64,
    pub diffusion_speed: f64,
    pub time_scale: f64,
    /// At the start, and at the end.
    pub inertia: (f64, f64),
    pub crossover: bool,
    pub mutation: bool,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    settings: Settings,
    herd: Population,
    /// Each krill's best place so far.
    bests: Population,
    /// The induced and foraging motions together, which can share a sum because they share an inertia.
    motion: Vec<f64>,
    /// Present once it has been evaluated for this generation.
    food: Option<Population>,
}

/// The herd in the unit box, with its costs as the formulas need them.
struct Scene {
    /// A column for each axis, so that distances are found for many krill at once.
    columns: Vec<Vec<f64>>,
    /// A failure counts as the worst real cost.
    costs: Vec<f64>,
    worst: f64,
    /// From the best cost ever to the herd's worst.
    span: f64,
}

impl Scene {
    fn new(herd: &Population, best: f64, bounds: &Bounds) -> Self {
        let column = |axis: usize| (0..herd.size()).map(|krill| bounds.share(axis, herd.member(krill)[axis])).collect();
        let worst =
            herd.costs.iter().copied().chain([best]).filter(|cost| cost.is_finite()).reduce(f64::max).unwrap_or(0.0);
        let costs = herd.costs.iter().map(|cost| cost.min(worst)).collect();
        Self { columns: (0..herd.dimensions).map(column).collect(), costs, worst, span: worst - best.min(worst) }
    }

    /// How much better `cost` is than the krill's own.
    fn gap(&self, krill: usize, cost: f64) -> f64 {
        if self.span > 0.0 { (self.costs[krill] - cost.min(self.worst)) / self.span } else { 0.0 }
    }

    /// Adds `strength` times the cost gap, along the unit direction to one of `targets`.
    fn pull(
        &self,
        krill: usize,
        (targets, target): (&Population, usize),
        strength: f64,
        bounds: &Bounds,
        sum: &mut [f64],
    ) {
        let offset = |axis: usize| bounds.share(axis, targets.member(target)[axis]) - self.columns[axis][krill];
        let distance = (0..sum.len()).map(|axis| offset(axis).powi(2)).sum::<f64>().sqrt();
        let weight = strength * self.gap(krill, targets.costs[target]) / (distance + TINY);
        sum.iter_mut().enumerate().for_each(|(axis, sum)| *sum += weight * offset(axis));
    }

    /// The same for every neighbour: those within a fifth of the krill's mean distance to the herd.
    fn pull_of_neighbours(&self, krill: usize, strength: f64, distances: &mut [f64], sum: &mut [f64]) {
        distances.fill(0.0);
        for column in &self.columns {
            let own = column[krill];
            distances.iter_mut().zip(column).for_each(|(square, other)| *square += (other - own) * (other - own));
        }
        distances.iter_mut().for_each(|square| *square = square.sqrt());
        let sensing = distances.iter().sum::<f64>() / (5.0 * distances.len() as f64);
        for (other, distance) in distances.iter().enumerate().filter(|(_, distance)| **distance < sensing) {
            let weight = strength * self.gap(krill, self.costs[other]) / (distance + TINY);
            sum.iter_mut()
                .zip(&self.columns)
                .for_each(|(sum, column)| *sum += weight * (column[other] - column[krill]));
        }
    }

    /// The herd's centre, weighted by the inverse of each cost. Costs that are not all positive are shifted.
    fn food(&self) -> impl Iterator<Item = f64> {
        let least = self.costs.iter().copied().fold(self.worst, f64::min);
        let floor = if least > 0.0 { least } else { 0.01 * self.span + TINY };
        let weights: Vec<_> = self.costs.iter().map(|cost| floor / (cost - least + floor)).collect();
        let total: f64 = weights.iter().sum();
        self.columns
            .iter()
            .map(move |column| column.iter().zip(&weights).map(|(x, weight)| x * weight).sum::<f64>() / total)
    }
}

impl State {
    pub(super) fn new(settings: Settings, first: Population, _: &mut Context) -> Self {
        Self { settings, motion: vec![0.0; first.points.len()], bests: first.clone(), herd: first, food: None }
    }

    /// Adds the pulls on one krill to what remains of its motion.
    fn steer(&mut self, scene: &Scene, [krill, best]: [usize; 2], distances: &mut [f64], context: &mut Context) {
        let Settings { induced_speed, foraging_speed, inertia: (first, last), .. } = self.settings;
        let (bounds, progress) = (context.bounds, context.progress);
        let motion = &mut self.motion[krill * bounds.dimensions()..][..bounds.dimensions()];
        motion.iter_mut().for_each(|speed| *speed *= first + (last - first) * progress);
        scene.pull_of_neighbours(krill, induced_speed, distances, motion);
        scene.pull(
            krill,
            (&self.bests, best),
            induced_speed * 2.0 * (context.random.random::<f64>() + progress),
            bounds,
            motion,
        );
        self.food
            .iter()
            .for_each(|food| scene.pull(krill, (food, 0), foraging_speed * 2.0 * (1.0 - progress), bounds, motion));
        scene.pull(krill, (&self.bests, krill), foraging_speed, bounds, motion);
    }
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, context: &mut Context) {
        let (bounds, size, best) = (context.bounds, self.herd.size(), self.bests.best());
        let scene = Scene::new(&self.herd, self.bests.costs[best], bounds);
        if self.food.is_none() {
            return points.extend(scene.food().enumerate().map(|(axis, share)| bounds.at(axis, share)));
        }
        let Settings { diffusion_speed, time_scale, crossover, mutation, .. } = self.settings;
        let (dimensions, mut distances) = (bounds.dimensions(), vec![0.0; size]);
        for krill in 0..size {
            self.steer(&scene, [krill, best], &mut distances, context);
            let (random, behind) = (&mut *context.random, scene.gap(krill, self.bests.costs[best]));
            let [mate, first, second] = [(); 3].map(|()| other_than(&[krill], size, random));
            let mutation_scale: f64 = random.random();
            for (axis, column) in scene.columns.iter().enumerate() {
                let leader = bounds.share(axis, self.bests.member(best)[axis]);
                let mut x = column[krill];
                if crossover && random.random::<f64>() < 0.2 * behind {
                    x = column[mate];
                }
                if mutation && behind > 0.0 && random.random::<f64>() < 0.05 / behind {
                    x = leader + mutation_scale * (column[first] - column[second]);
                }
                let diffusion = diffusion_speed * (1.0 - context.progress) * random.random_range(-1.0..1.0);
                x += time_scale * dimensions as f64 * (self.motion[krill * dimensions + axis] + diffusion);
                // One that strays comes back to somewhere between the bound and the best krill.
                let wall = x.clamp(0.0, 1.0);
                points
                    .push(bounds.at(axis, if wall == x { x } else { wall + random.random::<f64>() * (leader - wall) }));
            }
        }
    }

    fn tell(&mut self, trials: &Population, _: &mut Context) -> bool {
        if self.food.take().is_none() {
            self.food = Some(trials.clone());
            return false;
        }
        self.herd.clone_from(trials);
        self.bests.adopt_better(trials);
        true
    }

    fn population(&self) -> &Population {
        &self.herd
    }

    fn only_compares(&self) -> bool {
        false
    }
}
