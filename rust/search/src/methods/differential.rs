//! The parts that the differential evolution family shares.

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::{Population, Random};

/// The two numbers behind a trial: the papers' `F` and `CR`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rates {
    pub scale: f64,
    pub crossover: f64,
}

impl Rates {
    /// Where the adaptive methods begin.
    pub const MIDDLING: Self = Self { scale: 0.5, crossover: 0.5 };
}

/// How a mutant is made from the target `T`, the best member `X`, and other members `A` to `E`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Strategy {
    /// `A + F (B - C)`
    #[serde(rename = "rand/1/bin")]
    Rand1,
    /// `X + F (A - B)`
    #[serde(rename = "best/1/bin")]
    Best1,
    /// `T + F (X - T) + F (A - B)`
    #[serde(rename = "current-to-best/1/bin")]
    CurrentToBest1,
    /// `X + F (A - B) + F (C - D)`
    #[serde(rename = "best/2/bin")]
    Best2,
    /// `A + F (B - C) + F (D - E)`
    #[serde(rename = "rand/2/bin")]
    Rand2,
    /// `T + F (X - T) + F (A - B) + F (C - D)`
    CurrentToBest2,
    /// `T + F (A - T) + F (B - C)`
    CurrentToRand1,
}

impl Strategy {
    /// Appends the trial for member `target`. A coordinate that strays is pinned to its bound.
    pub(super) fn trial(
        self,
        from: &Population,
        [target, best]: [usize; 2],
        rates: Rates,
        points: &mut Vec<f64>,
        context: &mut Context,
    ) {
        let (mut taken, mut count) = ([target; 6], 1);
        let mut other = || {
            taken[count] = other_than(&taken[..count], from.size(), context.random);
            count += 1;
            taken[count - 1]
        };
        // The base, then the pairs whose differences are added to it.
        let (base, pairs): (usize, &[[usize; 2]]) = match self {
            Self::Rand1 => (other(), &[[other(), other()]]),
            Self::Best1 => (best, &[[other(), other()]]),
            Self::CurrentToBest1 => (target, &[[best, target], [other(), other()]]),
            Self::Best2 => (best, &[[other(), other()], [other(), other()]]),
            Self::Rand2 => (other(), &[[other(), other()], [other(), other()]]),
            Self::CurrentToBest2 => (target, &[[best, target], [other(), other()], [other(), other()]]),
            Self::CurrentToRand1 => (target, &[[other(), target], [other(), other()]]),
        };
        let start = points.len();
        points.extend_from_slice(from.member(base));
        let mutant = &mut points[start..];
        pairs.iter().for_each(|&[to, away]| add_difference(mutant, rates.scale, from.member(to), from.member(away)));
        context.bounds.pin(mutant);
        cross_over(mutant, from.member(target), rates.crossover, context.random);
    }
}

#[inline]
pub fn add_difference(mutant: &mut [f64], scale: f64, to: &[f64], away: &[f64]) {
    mutant.iter_mut().zip(to.iter().zip(away)).for_each(|(x, (to, away))| *x += scale * (to - away));
}

/// A random index below `count` that is not among `taken`.
#[inline]
pub fn other_than(taken: &[usize], count: usize, random: &mut Random) -> usize {
    loop {
        let index = random.random_range(0..count as u32) as usize;
        if !taken.contains(&index) {
            return index;
        }
    }
}

#[inline]
pub fn normal(random: &mut Random) -> f64 {
    random.sample(StandardNormal)
}

/// Binomial crossover: the mutant keeps each coordinate with chance `rate`, and one for certain.
#[inline]
pub fn cross_over(mutant: &mut [f64], parent: &[f64], rate: f64, random: &mut Random) {
    let certain = other_than(&[], mutant.len(), random);
    let kept = mutant[certain];
    // Sixteen bits are fine enough for a chance, so one draw decides four coordinates.
    let threshold = (rate * 65536.0).round() as u64;
    for (mutant, parent) in mutant.chunks_mut(4).zip(parent.chunks(4)) {
        let mut draws = random.next_u64();
        for (x, inherited) in mutant.iter_mut().zip(parent) {
            // Choosing between the bits keeps this a conditional move, where a branch would miss half the time.
            *x = f64::from_bits(std::hint::select_unpredictable(
                draws & 0xffff < threshold,
                x.to_bits(),
                inherited.to_bits(),
            ));
            draws >>= 16;
        }
    }
    mutant[certain] = kept;
}
