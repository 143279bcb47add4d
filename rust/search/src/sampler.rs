//! Tempered sequential Monte Carlo in the unit box (Del Moral, Doucet and Jasra, 2006).
//!
//! The particles pass from a start that can be drawn from to the posterior. Each stage reweights them as far as
//! leaves enough effective ones, resamples, and moves them by Metropolis steps. A step's proposals are scored as
//! one batch.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::mixture::{Mixture, log_sum};
use crate::parallel::in_parallel;
use crate::{Objective, Random, Stopped};

const EFFECTIVE_SHARE: f64 = 0.5;
const MOST_STAGES: usize = 400;
/// Moves go on until the particles' correlation with where they were is down to this, or for that many steps.
const BETWEEN_STAGES: (f64, usize) = (0.2, 30);
const AT_THE_END: (f64, usize) = (0.1, 90);
const WANTED_ACCEPTANCE: f64 = 0.3;
/// However short the stride, this share of the proposals are drawn afresh, which lets particles change modes.
const FRESH_SHARE: f64 = 0.1;

pub struct Prior {
    /// For each axis, a normal's mean within the box and its standard deviation. None is uniform.
    pub axes: Vec<Option<(f64, f64)>>,
    /// The logarithm of the density at the means.
    pub log_peak: f64,
}

impl Prior {
    fn log_density(&self, point: &[f64]) -> f64 {
        let each = self.axes.iter().zip(point).map(|(normal, &x)| match normal {
            _ if !(0.0..=1.0).contains(&x) => f64::NEG_INFINITY,
            Some((mean, spread)) => -0.5 * ((x - mean) / spread).powi(2),
            None => 0.0,
        });
        self.log_peak + each.sum::<f64>()
    }

    fn draw(&self, random: &mut Random) -> Vec<f64> {
        let coordinate = |normal: &Option<(f64, f64)>| loop {
            let uniform = random.random::<f64>();
            let (x, chance) = match *normal {
                None => (uniform, 1.0),
                Some((mean, spread)) if spread > 0.5 => (uniform, (-0.5 * ((uniform - mean) / spread).powi(2)).exp()),
                Some((mean, spread)) => (mean + spread * random.sample::<f64, _>(StandardNormal), 1.0),
            };
            if (0.0..=1.0).contains(&x) && random.random::<f64>() < chance {
                break x;
            }
        };
        self.axes.iter().map(coordinate).collect()
    }
}

/// The objective's cost is minus the log likelihood.
pub struct Sampler<'a> {
    pub objective: &'a (dyn Objective + Sync),
    pub prior: Prior,
    /// What the particles are first drawn from, in place of the prior.
    pub start: Option<Mixture>,
}

#[derive(Clone, Default)]
pub struct Sample {
    /// Equally weighted, end to end. There are none if every particle failed, or the stages ran out.
    pub points: Vec<f64>,
    /// The log prior plus the log likelihood of each.
    pub log_posteriors: Vec<f64>,
    pub log_evidence: f64,
    /// The effective share of the first particles, had they been weighted straight to the posterior.
    pub overlap: f64,
    pub stages: usize,
    pub evaluations: usize,
    /// In the last step.
    pub acceptance: f64,
}

#[derive(Clone)]
struct Particle {
    point: Vec<f64>,
    log_start: f64,
    /// Of the posterior, unnormalised, over the start.
    log_ratio: f64,
}

impl Sampler<'_> {
    /// Independent runs, each with a random stream of its own.
    pub fn sample(&self, particles: usize, runs: usize, seed: u64) -> Result<Vec<Sample>, Stopped> {
        let run = |stream: usize| {
            let mut random = Random::seed_from_u64(seed);
            random.set_stream(stream as u64);
            self.run(particles, &mut random)
        };
        in_parallel(runs, run).into_iter().collect()
    }

    fn run(&self, count: usize, random: &mut Random) -> Result<Sample, Stopped> {
        let mut sample = Sample::default();
        let draw = |_| if let Some(start) = &self.start { start.draw(random) } else { self.prior.draw(random) };
        let mut particles = self.scored((0..count).map(draw).collect(), &mut sample)?;
        sample.overlap = effective_count(&log_weights(&particles, 1.0)) / count as f64;
        let (mut left, mut stride, mut proposals) = (1.0, 1.0, [None, None]);
        while left > 0.0 {
            if sample.stages == MOST_STAGES || particles.iter().all(|particle| !particle.log_ratio.is_finite()) {
                return Ok(Sample { log_evidence: f64::NEG_INFINITY, ..sample });
            }
            let step = longest_step(&particles, left);
            let weights = log_weights(&particles, step);
            sample.log_evidence += log_sum(&weights) - (count as f64).ln();
            (particles, left, sample.stages) =
                (resampled(&particles, &weights, random), left - step, sample.stages + 1);

            // Each half moves by a mixture fitted to the other, since one fitted to itself would bias the evidence.
            let (first, second) = particles.split_at(count / 2);
            for (proposal, others) in proposals.iter_mut().zip([second, first]) {
                let mut points: Vec<_> = others.iter().map(|particle| particle.point.as_slice()).collect();
                points.dedup();
                *proposal = Mixture::fitted(points).or(proposal.take()).or_else(|| self.start.clone());
            }
            let [Some(first), Some(second)] = &proposals else { continue };
            let ((enough, most), mut correlation) = (if left > 0.0 { BETWEEN_STAGES } else { AT_THE_END }, 1.0);
            for _ in 0..most {
                correlation *= self.shake(&mut particles, [first, second], 1.0 - left, stride, random, &mut sample)?;
                stride = (stride * (2.0 * (sample.acceptance - WANTED_ACCEPTANCE)).exp()).clamp(1e-4, 1.0);
                if correlation < enough {
                    break;
                }
            }
        }
        sample.log_posteriors = particles.iter().map(|particle| particle.log_start + particle.log_ratio).collect();
        sample.points = particles.into_iter().flat_map(|particle| particle.point).collect();
        Ok(sample)
    }

    /// One Metropolis step for every particle. Gives their correlation with where they were.
    fn shake(
        &self,
        particles: &mut [Particle],
        proposals: [&Mixture; 2],
        power: f64,
        stride: f64,
        random: &mut Random,
        sample: &mut Sample,
    ) -> Result<f64, Stopped> {
        let count = particles.len();
        let proposal = |place: usize| proposals[usize::from(place >= count / 2)];
        let strides: Vec<_> = (0..count).map(|_| if random.random_bool(FRESH_SHARE) { 1.0 } else { stride }).collect();
        let points = (0..count).map(|place| proposal(place).step(&particles[place].point, strides[place], random));
        let (mut accepted, mut forgotten) = (0.0, 0.0);
        for (place, trial) in self.scored(points.collect(), sample)?.into_iter().enumerate() {
            let merit = |p: &Particle| p.log_start + power * p.log_ratio - proposal(place).log_density(&p.point);
            if random.random::<f64>().ln() < merit(&trial) - merit(&particles[place]) {
                particles[place] = trial;
                accepted += 1.0;
                forgotten += 1.0 - (1.0 - strides[place].powi(2)).sqrt();
            }
        }
        sample.acceptance = accepted / count as f64;
        Ok(1.0 - forgotten / count as f64)
    }

    /// A point outside the box is not run.
    fn scored(&self, points: Vec<Vec<f64>>, sample: &mut Sample) -> Result<Vec<Particle>, Stopped> {
        let inside = points.iter().filter(|point| self.prior.log_density(point).is_finite());
        let costs = self.objective.costs(&inside.flatten().copied().collect::<Vec<_>>(), None)?;
        sample.evaluations += costs.len();
        let mut costs = costs.into_iter();
        let particle = |point: Vec<f64>| {
            let log_prior = self.prior.log_density(&point);
            let log_start = self.start.as_ref().map_or(log_prior, |start| start.log_density(&point));
            let cost = log_prior.is_finite().then(|| costs.next()).flatten().filter(|cost| cost.is_finite());
            Particle {
                log_start,
                log_ratio: cost.map_or(f64::NEG_INFINITY, |cost| log_prior - log_start - cost),
                point,
            }
        };
        Ok(points.into_iter().map(particle).collect())
    }
}

fn log_weights(particles: &[Particle], step: f64) -> Vec<f64> {
    particles.iter().map(|particle| step * particle.log_ratio).collect()
}

fn effective_count(logs: &[f64]) -> f64 {
    let total = log_sum(logs);
    if total.is_finite() { 1.0 / logs.iter().map(|log| (2.0 * (log - total)).exp()).sum::<f64>() } else { 0.0 }
}

/// How much further the power can rise, with enough of the particles that have not failed still effective.
fn longest_step(particles: &[Particle], left: f64) -> f64 {
    let alive = particles.iter().filter(|particle| particle.log_ratio.is_finite()).count() as f64;
    let is_safe = |step| effective_count(&log_weights(particles, step)) >= EFFECTIVE_SHARE * alive;
    if is_safe(left) {
        return left;
    }
    let (mut safe, mut too_far) = (1e-100 * left, left);
    for _ in 0..16 {
        let middle = (safe * too_far).sqrt();
        *(if is_safe(middle) { &mut safe } else { &mut too_far }) = middle;
    }
    safe
}

/// Systematically, so that copies stay side by side.
fn resampled(particles: &[Particle], logs: &[f64], random: &mut Random) -> Vec<Particle> {
    let (total, mut due, mut copies) = (log_sum(logs), random.random::<f64>(), Vec::new());
    for (particle, log) in particles.iter().zip(logs) {
        due += (log - total).exp() * particles.len() as f64;
        copies.resize(due as usize, particle.clone());
    }
    // Rounding can leave one too few or too many.
    copies.resize(particles.len(), copies[copies.len() - 1].clone());
    copies
}
