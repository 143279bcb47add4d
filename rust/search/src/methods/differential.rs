//! The parts that the differential evolution family shares.

use rand::{Rng, RngExt};

use crate::Random;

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

/// Binomial crossover: the mutant keeps each coordinate with chance `rate`, and one for certain.
#[inline]
pub fn cross_over(mutant: &mut [f64], parent: &[f64], rate: f64, random: &mut Random) {
    let certain = other_than(&[], mutant.len(), random);
    let kept = mutant[certain];
    let threshold = (rate * 2f64.powi(32)) as u64;
    for (x, &inherited) in mutant.iter_mut().zip(parent) {
        *x = std::hint::select_unpredictable(u64::from(random.next_u32()) < threshold, *x, inherited);
    }
    mutant[certain] = kept;
}
