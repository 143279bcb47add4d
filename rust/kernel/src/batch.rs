//! The memory that a kernel works on, laid out a vector at a time.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f64; 8]);

/// Numbers that start on a cache line, so that no vector straddles two.
#[derive(Clone, Default)]
pub(crate) struct Aligned(Vec<CacheLine>);

impl Aligned {
    /// The first `count` numbers, growing if need be.
    pub fn first(&mut self, count: usize) -> &mut [f64] {
        if self.0.len() * 8 < count {
            self.0.resize(count.div_ceil(8), CacheLine::zeroed());
        }
        &mut bytemuck::cast_slice_mut(&mut self.0)[..count]
    }

    fn all(&self) -> &[f64] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Where one of a lane's `per_lane` numbers is, in the order `[vector][number][lane]`.
#[inline]
fn place(width: usize, per_lane: usize, lane: usize, index: usize) -> usize {
    let within = lane & (width - 1);
    (lane - within) * per_lane + index * width + within
}

/// The parameters and states of some candidates, one in each lane. A lane's parameters come first.
#[derive(Clone)]
pub struct Batch {
    pub(crate) width: usize,
    pub(crate) per_lane: usize,
    lanes: usize,
    pub(crate) values: Aligned,
    pub(crate) scratch: Aligned,
}

impl Batch {
    pub(crate) fn new(width: usize, per_lane: usize, lanes: usize) -> Self {
        let mut values = Aligned::default();
        values.first(lanes.next_multiple_of(width) * per_lane);
        Self { width, per_lane, lanes, values, scratch: Aligned::default() }
    }

    pub fn lanes(&self) -> usize {
        self.lanes
    }

    #[inline]
    pub fn get(&self, lane: usize, index: usize) -> f64 {
        self.values.all()[place(self.width, self.per_lane, lane, index)]
    }

    #[inline]
    pub fn set(&mut self, lane: usize, index: usize, value: f64) {
        let place = place(self.width, self.per_lane, lane, index);
        self.values.first(place + 1)[place] = value;
    }

    /// Takes on the values of a batch of the same shape.
    pub fn copy_values_from(&mut self, other: &Self) {
        self.values.0.clone_from(&other.values.0);
    }

    /// The same lanes, in batches of `size`.
    pub fn split(self, size: usize) -> Vec<Self> {
        let part = |first: usize| {
            let mut part = Self::new(self.width, self.per_lane, size.min(self.lanes - first));
            for lane in 0..part.lanes {
                (0..self.per_lane).for_each(|index| part.set(lane, index, self.get(first + lane, index)));
            }
            part
        };
        (0..self.lanes).step_by(size).map(part).collect()
    }

    /// Drops a lane, and moves the last one into its place.
    pub fn swap_remove(&mut self, lane: usize) {
        self.lanes -= 1;
        for index in 0..self.per_lane {
            self.set(lane, index, self.get(self.lanes, index));
        }
    }

    /// Zeroes states that have all but decayed. Left alone they stick at subnormal values, where many
    /// processors run a hundred times slower.
    pub(crate) fn flush_tiny(&mut self, first_state: usize) {
        let size = (self.per_lane * self.width).max(1);
        for vector in self.values.first(self.lanes.next_multiple_of(self.width) * self.per_lane).chunks_mut(size) {
            for value in &mut vector[first_state * self.width..] {
                *value = if value.abs() < 1e-280 { 0.0 } else { *value };
            }
        }
    }
}

/// The outputs of every lane at every step of the latest run.
#[derive(Default)]
pub struct Trace {
    width: usize,
    outputs: usize,
    step_size: usize,
    values: Aligned,
}

impl Trace {
    /// Makes room for a run, and returns that room with the distance from one step to the next.
    pub(crate) fn reshape(&mut self, batch: &Batch, outputs: usize, steps: usize) -> (&mut [f64], usize) {
        (self.width, self.outputs) = (batch.width, outputs);
        self.step_size = batch.lanes.next_multiple_of(batch.width) * outputs;
        (self.values.first(self.step_size * steps), self.step_size)
    }

    /// One output of one lane, as a function of the step.
    #[inline]
    pub fn series(&self, lane: usize, output: usize) -> impl Fn(usize) -> f64 {
        let (values, stride) = (&self.values.all()[place(self.width, self.outputs, lane, output)..], self.step_size);
        move |step| values[step * stride]
    }
}
