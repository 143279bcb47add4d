//! Mixtures of Gaussians, which the sampler starts from and proposes its moves with.

use nalgebra::DMatrix;
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::Random;

/// Each part is given a twin with this share of its weight and this many times its spread, to cover the tails.
const TAIL_SHARE: f64 = 0.1;
const TAIL_WIDTH: f64 = 2.0;
const REASSIGNMENTS: usize = 3;

#[derive(Clone)]
pub struct Gaussian {
    mean: Vec<f64>,
    /// The covariance's lower Cholesky factor, and that factor's inverse.
    factor: DMatrix<f64>,
    inverse: DMatrix<f64>,
    log_peak: f64,
}

impl Gaussian {
    /// None unless the covariance is positive definite.
    pub fn new(mean: Vec<f64>, covariance: &[f64]) -> Option<Self> {
        let size = mean.len();
        Self::from_factor(mean, DMatrix::from_row_slice(size, size, covariance).cholesky()?.unpack())
    }

    fn from_factor(mean: Vec<f64>, factor: DMatrix<f64>) -> Option<Self> {
        let inverse = factor.solve_lower_triangular(&DMatrix::identity(mean.len(), mean.len()))?;
        let log_peak = -factor.diagonal().iter().map(|size| (size * std::f64::consts::TAU.sqrt()).ln()).sum::<f64>();
        log_peak.is_finite().then_some(Self { mean, factor, inverse, log_peak })
    }

    /// None for too few points to trust.
    fn fitted(points: &[&[f64]]) -> Option<Self> {
        let (count, size) = (points.len(), points.first()?.len());
        let mean: Vec<_> = (0..size).map(|axis| points.iter().map(|p| p[axis]).sum::<f64>() / count as f64).collect();
        let centred = DMatrix::from_fn(count, size, |row, axis| points[row][axis] - mean[axis]);
        let covariance = (count > 3 * (size + 2)).then(|| centred.tr_mul(&centred) / (count - size - 2) as f64)?;
        Self::new(mean, covariance.as_slice())
    }

    fn log_density(&self, point: &[f64]) -> f64 {
        let standard = |row| (0..=row).map(|axis| self.inverse[(row, axis)] * (point[axis] - self.mean[axis])).sum();
        self.log_peak - 0.5 * (0..point.len()).map(standard).map(|z: f64| z * z).sum::<f64>()
    }

    /// A move that leaves this Gaussian as it is. A `stride` of one forgets where it came from.
    fn step(&self, from: &[f64], stride: f64, random: &mut Random) -> Vec<f64> {
        let (kept, mut noise) = ((1.0 - stride * stride).sqrt(), Vec::with_capacity(from.len()));
        let moved = |row: usize| {
            noise.push(stride * random.sample::<f64, _>(StandardNormal));
            let jump: f64 = noise.iter().enumerate().map(|(axis, z)| self.factor[(row, axis)] * z).sum();
            self.mean[row] + kept * (from[row] - self.mean[row]) + jump
        };
        (0..from.len()).map(moved).collect()
    }
}

/// Each part has the logarithm of its weight.
#[derive(Clone)]
pub struct Mixture(Vec<(f64, Gaussian)>);

impl Mixture {
    /// The weights sum to one.
    pub fn new(parts: impl IntoIterator<Item = (f64, Gaussian)>) -> Self {
        let with_twin = |(weight, part): (f64, Gaussian)| {
            let twin = Gaussian::from_factor(part.mean.clone(), &part.factor * TAIL_WIDTH).expect("as the part is");
            [((weight * (1.0 - TAIL_SHARE)).ln(), part), ((weight * TAIL_SHARE).ln(), twin)]
        };
        Self(parts.into_iter().flat_map(with_twin).collect())
    }

    /// Splits the points again and again while that pays, so as to follow separate modes and curved ridges.
    pub(crate) fn fitted(points: Vec<&[f64]>) -> Option<Self> {
        let (total, mut parts) = (points.len() as f64, Vec::new());
        let mut open = vec![(Gaussian::fitted(&points)?, points)];
        while let Some(cluster) = open.pop() {
            match split(&cluster) {
                Some(halves) => open.extend(halves),
                None => parts.push((cluster.1.len() as f64 / total, cluster.0)),
            }
        }
        Some(Self::new(parts))
    }

    fn shares(&self, point: &[f64]) -> Vec<f64> {
        self.0.iter().map(|(weight, part)| weight + part.log_density(point)).collect()
    }

    pub(crate) fn log_density(&self, point: &[f64]) -> f64 {
        log_sum(&self.shares(point))
    }

    pub(crate) fn draw(&self, random: &mut Random) -> Vec<f64> {
        let part = &self.0[pick(&self.0.iter().map(|part| part.0).collect::<Vec<_>>(), random)].1;
        part.step(&part.mean, 1.0, random)
    }

    /// A move that is reversible with respect to the mixture.
    pub(crate) fn step(&self, from: &[f64], stride: f64, random: &mut Random) -> Vec<f64> {
        if stride < 1.0 {
            self.0[pick(&self.shares(from), random)].1.step(from, stride, random)
        } else {
            self.draw(random)
        }
    }
}

type Cluster<'a> = (Gaussian, Vec<&'a [f64]>);

/// The best of the cuts across each axis, improved, if it gains more than its new parameters would by chance.
fn split<'a>((whole, points): &Cluster<'a>) -> Option<[Cluster<'a>; 2]> {
    let cut = |is_first: &dyn Fn(&[f64]) -> bool| {
        let (first, second): (Vec<_>, Vec<_>) = points.iter().partition(|point| is_first(point));
        Some([(Gaussian::fitted(&first)?, first), (Gaussian::fitted(&second)?, second)])
    };
    let gain = |halves: &[Cluster; 2]| -> f64 {
        let counted = halves.iter().map(|(half, own)| (half, own.len() as f64));
        counted.map(|(half, n)| n * (half.log_peak - whole.log_peak + (n / points.len() as f64).ln())).sum()
    };
    let size = whole.mean.len();
    let cuts = (0..size).filter_map(|axis| cut(&|point| point[axis] < whole.mean[axis]));
    let mut best = cuts.max_by(|a, b| gain(a).total_cmp(&gain(b)))?;
    for _ in 0..REASSIGNMENTS {
        let better = cut(&|point| best[0].0.log_density(point) > best[1].0.log_density(point));
        best = better.filter(|better| gain(better) > gain(&best)).unwrap_or(best);
    }
    (gain(&best) > (size * (size + 3) / 2) as f64).then_some(best)
}

/// The logarithm of the sum of the exponentials.
pub fn log_sum(logs: &[f64]) -> f64 {
    let most = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if most.is_finite() { most + logs.iter().map(|log| (log - most).exp()).sum::<f64>().ln() } else { most }
}

fn pick(logs: &[f64], random: &mut Random) -> usize {
    let (total, mut left) = (log_sum(logs), random.random::<f64>());
    let is_reached = |log: &f64| {
        left -= (log - total).exp();
        left < 0.0
    };
    logs.iter().position(is_reached).unwrap_or(logs.len() - 1)
}
