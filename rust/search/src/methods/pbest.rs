//! The "current-to-pbest" scheme with an archive, which JADE and L-SHADE differ only in steering.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::Context;
use super::differential::{Rates, add_difference, cross_over, normal, other_than};
use crate::{Population, Random};

impl Rates {
    /// A Cauchy scale, drawn again unless positive, and a normal crossover, both at most one.
    #[inline]
    pub(super) fn draw_around(self, random: &mut Random) -> Self {
        let crossover = (self.crossover + 0.1 * normal(random)).clamp(0.0, 1.0);
        loop {
            // The slope to a random point in a half disc is a Cauchy number, and cheaper than a tangent.
            let (across, up) = (random.random::<f32>(), 2.0 * random.random::<f32>() - 1.0);
            let scale = self.scale + 0.1 * f64::from(up / across);
            if across * across + up * up <= 1.0 && scale > 0.0 {
                return Self { scale: scale.min(1.0), crossover };
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Pool {
    pub population: Population,
    /// Beaten parents, end to end.
    archive: Vec<f64>,
    /// The rates behind each trial.
    drawn: Vec<Rates>,
}

impl Pool {
    pub fn new(population: Population) -> Self {
        Self { population, archive: Vec::new(), drawn: Vec::new() }
    }

    /// Appends each member's trial, which heads for a random one of the `leaders` best.
    pub fn ask(
        &mut self,
        leaders: usize,
        draw: impl Fn(&mut Random) -> Rates,
        points: &mut Vec<f64>,
        context: &mut Context,
    ) {
        let (population, random) = (&self.population, &mut *context.random);
        let (size, dimensions) = (population.size(), population.dimensions);
        let (leaders, donors) = (population.leaders(leaders.clamp(1, size)), size + self.archive.len() / dimensions);
        points.extend_from_slice(&population.points);
        self.drawn.clear();
        for (index, mutant) in points.chunks_exact_mut(dimensions).enumerate() {
            let (rates, parent) = (draw(random), population.member(index));
            let leader = leaders[other_than(&[], leaders.len(), random)];
            let first = other_than(&[index], size, random);
            let second = other_than(&[index, first], donors, random);
            let (source, place) =
                if second < size { (&population.points, second) } else { (&self.archive, second - size) };
            add_difference(mutant, rates.scale, population.member(leader), parent);
            add_difference(mutant, rates.scale, population.member(first), &source[place * dimensions..]);
            context.bounds.pull_back(mutant, parent);
            cross_over(mutant, parent, rates.crossover, random);
            self.drawn.push(rates);
        }
    }

    /// Replaces and archives each beaten parent. Gives the rates of each success, with how much it gained.
    pub fn select(&mut self, trials: &Population, ties_win: bool) -> Vec<(Rates, f64)> {
        let mut successes = Vec::with_capacity(trials.size());
        for (index, &rates) in self.drawn.iter().enumerate() {
            let (cost, parent_cost) = (trials.costs[index], self.population.costs[index]);
            if cost < parent_cost {
                self.archive.extend_from_slice(self.population.member(index));
                successes.push((rates, parent_cost - cost));
            }
            if cost < parent_cost || ties_win && cost == parent_cost {
                self.population.adopt(index, trials);
            }
        }
        successes
    }

    /// Drops members of the archive at random until at most `size` remain.
    pub fn trim_archive(&mut self, size: usize, random: &mut Random) {
        let dimensions = self.population.dimensions;
        let mut count = self.archive.len() / dimensions;
        while count > size && size > 0 {
            let dropped = other_than(&[], count, random);
            count -= 1;
            self.archive.copy_within(count * dimensions..(count + 1) * dimensions, dropped * dimensions);
        }
        self.archive.truncate(size * dimensions);
    }
}

/// The weighted Lehmer mean of `(value, weight)` pairs, which leans towards the larger values.
pub fn lehmer_mean(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (top, bottom) =
        pairs.fold((0.0, 0.0), |(top, bottom), (x, weight)| (top + weight * x * x, bottom + weight * x));
    top / bottom
}
