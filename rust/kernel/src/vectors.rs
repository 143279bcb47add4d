//! Plain loops over columns of numbers, in the widest vectors that every result can share.

/// Does `work` with AVX2 where the processor has it. Only what is inlined into `work` gains.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if crate::Backend::Avx2.is_available() {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[allow(unsafe_code)]
        // SAFETY: the processor has just been found to have AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Adds the inner product of each pair of `count` columns, given end to end, to the lower triangle of `sums`.
///
/// On a few short columns, a general matrix product would spend its time on packing.
pub fn add_column_products(cells: &[f64], count: usize, sums: &mut [f64]) {
    let length = cells.len() / count;
    vectorized(
        #[inline(always)]
        || {
            for a in 0..count {
                for b in 0..=a {
                    sums[a * count + b] += dot(&cells[a * length..][..length], &cells[b * length..][..length]);
                }
            }
        },
    );
}

/// Sixteen running sums, in the same order on every processor.
#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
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

/// The inner products of `a` with four columns as long as it is, which share its loads.
#[inline(always)]
pub fn four_dots(a: &[f64], others: [&[f64]; 4]) -> [f64; 4] {
    let (whole, rest) = a.as_chunks::<8>();
    let chunks = others.map(|other| &other.as_chunks::<8>().0[..whole.len()]);
    let mut sums = [[0.0; 8]; 4];
    for (place, a) in whole.iter().enumerate() {
        for column in 0..4 {
            for lane in 0..8 {
                sums[column][lane] += a[lane] * chunks[column][place][lane];
            }
        }
    }
    // Seeing the sums' ends, the compiler would vectorise across the columns instead of along them.
    let sums = std::hint::black_box(sums);
    std::array::from_fn(|column| {
        let four: [f64; 4] = std::array::from_fn(|lane| sums[column][lane] + sums[column][lane + 4]);
        let tail = rest.iter().zip(&others[column][8 * whole.len()..]);
        tail.fold((four[0] + four[2]) + (four[1] + four[3]), |sum, (a, b)| sum + a * b)
    })
}

/// `target += factor * source`
#[inline(always)]
pub fn add_multiple(target: &mut [f64], factor: f64, source: &[f64]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target += factor * source;
    }
}
