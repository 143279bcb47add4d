//! Which back end runs the kernels on this machine.

use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

/// The ways to run a kernel, fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumIter, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Backend {
    Avx512,
    Avx2,
    Interpreter,
}

#[derive(Debug, thiserror::Error)]
#[error("the back end {asked:?} is not available on this machine; choose one of: {available}")]
pub struct BackendError {
    asked: String,
    available: String,
}

impl Backend {
    /// Those that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::iter().filter(|backend| backend.is_available())
    }

    pub fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::Interpreter)
    }

    pub fn named(name: &str) -> Result<Self, BackendError> {
        name.parse().ok().filter(|backend: &Self| backend.is_available()).ok_or_else(|| BackendError {
            asked: name.into(),
            available: Self::available().map(|backend| backend.to_string()).collect::<Vec<_>>().join(", "),
        })
    }

    pub(crate) fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512dq"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            _ => self == Self::Interpreter,
        }
    }

    /// How many candidates share a vector.
    pub fn width(self) -> usize {
        if self == Self::Avx512 { 8 } else { 4 }
    }
}
