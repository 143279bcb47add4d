//! JADE (Zhang and Sanderson 2009): differential evolution that learns its own two rates.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::differential::{cross_over, other_than};
use super::{Context, Optimizer};
use crate::{Population, Random};

#[derive(Clone, Debug)]
pub struct Jade {
    pub population: usize,
    /// The share of the population that trials are drawn towards: the paper's `p`.
    pub greediness: f64,
    /// How fast the mean rates follow the successful ones: the paper's `c`.
    pub adaptation: f64,
    /// Whether beaten parents are kept as a source of differences.
    pub archive: bool,
}

impl Jade {
    pub(super) fn start(&self, population: Population) -> State {
        let mean = Rates { scale: 0.5, crossover: 0.5 };
        State { settings: self.clone(), population, archive: Vec::new(), mean, drawn: Vec::new() }
    }
}

#[derive(Clone, Copy)]
struct Rates {
    scale: f64,
    crossover: f64,
}

impl Rates {
    fn draw_around(self, random: &mut Random) -> Self {
        let crossover = (self.crossover + 0.1 * random.sample::<f64, _>(StandardNormal)).clamp(0.0, 1.0);
        loop {
            // The ratio of two normal numbers is a Cauchy number, and cheaper than a tangent.
            let cauchy = random.sample::<f64, _>(StandardNormal) / random.sample::<f64, _>(StandardNormal);
            let scale = self.scale + 0.1 * cauchy;
            if scale > 0.0 {
                return Self { scale: scale.min(1.0), crossover };
            }
        }
    }
}

pub(super) struct State {
    settings: Jade,
    population: Population,
    /// Beaten parents, end to end.
    archive: Vec<f64>,
    mean: Rates,
    /// The rates behind each trial.
    drawn: Vec<Rates>,
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, Context { bounds, random }: &mut Context) {
        let population = &self.population;
        let (size, dimensions) = (population.size(), population.dimensions);
        let leaders =
            population.leaders(((self.settings.greediness * size as f64).ceil() as usize).clamp(1, size));
        self.drawn.clear();
        for index in 0..size {
            let rates = self.mean.draw_around(random);
            let leader = population.member(leaders[other_than(&[], leaders.len(), random)]);
            let first = other_than(&[index], size, random);
            let second = other_than(&[index, first], size + self.archive.len() / dimensions, random);
            let second = match second.checked_sub(size) {
                Some(archived) => &self.archive[archived * dimensions..][..dimensions],
                None => population.member(second),
            };
            let (parent, first) = (population.member(index), population.member(first));
            let start = points.len();
            points.extend(
                (0..dimensions)
                    .map(|j| parent[j] + rates.scale * (leader[j] - parent[j] + first[j] - second[j])),
            );
            bounds.pull_back(&mut points[start..], parent);
            cross_over(&mut points[start..], parent, rates.crossover, random);
            self.drawn.push(rates);
        }
    }

    fn tell(&mut self, trials: &Population, context: &mut Context) {
        let (mut successes, mut crossovers, mut scales, mut squared_scales) = (0.0, 0.0, 0.0, 0.0);
        for (index, rates) in self.drawn.iter().enumerate() {
            if trials.costs[index] < self.population.costs[index] {
                if self.settings.archive {
                    self.archive.extend_from_slice(self.population.member(index));
                }
                self.population.adopt(index, trials);
                successes += 1.0;
                crossovers += rates.crossover;
                scales += rates.scale;
                squared_scales += rates.scale * rates.scale;
            }
        }
        let dimensions = self.population.dimensions;
        while self.archive.len() > self.population.points.len() {
            let last = self.archive.len() - dimensions;
            let dropped = other_than(&[], self.archive.len() / dimensions, context.random);
            self.archive.copy_within(last.., dropped * dimensions);
            self.archive.truncate(last);
        }
        if successes > 0.0 {
            let rate = self.settings.adaptation;
            self.mean.crossover += rate * (crossovers / successes - self.mean.crossover);
            self.mean.scale += rate * (squared_scales / scales - self.mean.scale);
        }
    }

    fn population(&self) -> &Population {
        &self.population
    }
}
