//! Inner products of a few short columns, for which a general matrix product spends its time on packing.

/// Adds the inner product of each pair of `count` columns, given end to end, to the lower triangle of `sums`.
pub fn add_column_products(cells: &[f64], count: usize, sums: &mut [f64]) {
    #[cfg(target_arch = "x86_64")]
    if crate::Backend::Avx2.is_available() {
        #[target_feature(enable = "avx2")]
        fn with_avx2(cells: &[f64], count: usize, sums: &mut [f64]) {
            add_products(cells, count, sums);
        }
        #[allow(unsafe_code)]
        // SAFETY: the processor has just been found to have AVX2.
        return unsafe { with_avx2(cells, count, sums) };
    }
    add_products(cells, count, sums);
}

#[inline(always)]
fn add_products(cells: &[f64], count: usize, sums: &mut [f64]) {
    let length = cells.len() / count;
    for a in 0..count {
        for b in 0..=a {
            sums[a * count + b] += dot(&cells[a * length..][..length], &cells[b * length..][..length]);
        }
    }
}

/// Sixteen running sums, in the same order on every processor.
#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..16 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let four: [f64; 4] = std::array::from_fn(|lane| (sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12]));
    a_rest.iter().zip(b_rest).fold((four[0] + four[2]) + (four[1] + four[3]), |sum, (a, b)| sum + a * b)
}
