//! Element types.

use std::borrow::Cow;
use std::fmt;

use crate::{Error, Result};

/// The type of a tensor's elements. Arithmetic takes the four floating-point types; the others are
/// stored whole and converted with [`Tensor::cast`](crate::Tensor::cast).
///
/// `F16` and `BF16` values are computed with in `f32`, and each result is rounded once. Either may
/// stand beside `F32` values in one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "named after the Rust types")]
pub enum DType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

/// The types that kernels compute in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Precision {
    F32,
    F64,
}

impl Precision {
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }

    /// The most negative finite value.
    pub fn lowest(self) -> f64 {
        match self {
            Self::F32 => f32::MIN.into(),
            Self::F64 => f64::MIN,
        }
    }
}

impl DType {
    pub(crate) const ALL: [Self; 13] = {
        use DType::*;
        [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
    };

    /// Bytes an element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    fn arithmetic(self) -> Option<Precision> {
        match self {
            Self::F16 | Self::BF16 | Self::F32 => Some(Precision::F32),
            Self::F64 => Some(Precision::F64),
            Self::Bool | Self::U8 | Self::U16 | Self::U32 | Self::U64 => None,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => None,
        }
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The type in which values of this one are computed and summed.
    pub(crate) fn wide(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// The narrower of two types, if one kernel takes both.
    pub(crate) fn beside(self, other: Self) -> Option<Self> {
        let takes =
            |narrow: Self, wide| (narrow == wide || narrow.wide() == wide).then_some(narrow);
        takes(self, other).or(takes(other, self))
    }

    /// The type as one that kernels compute in, or else an error of `op`.
    pub(crate) fn precision(self, op: &'static str) -> Result<Precision> {
        self.arithmetic().ok_or_else(|| {
            Error::dtype(
                op,
                format!("needs floating-point values, not {self}; convert with `cast`"),
            )
        })
    }

    pub(crate) fn require_arithmetic(self, op: &'static str) -> Result<()> {
        self.precision(op).map(drop)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

mod sealed {
    pub trait Bytes: bytemuck::NoUninit {
        fn from_bytes(bytes: &[u8]) -> std::borrow::Cow<'_, [Self]>;
    }
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Bytes + Default + Send + Sync {
    /// The matching run-time type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $rust {
            fn from_bytes(bytes: &[u8]) -> Cow<'_, [Self]> {
                let realigned = |_| Cow::Owned(bytemuck::pod_collect_to_vec(bytes));
                bytemuck::try_cast_slice(bytes).map_or_else(realigned, Cow::Borrowed)
            }
        }
    )*};
}

elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, i8 => I8, i16 => I16, i32 => I32,
    i64 => I64, f32 => F32, f64 => F64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn from_bytes(bytes: &[u8]) -> Cow<'_, [Self]> {
        bytes.iter().map(|&byte| byte != 0).collect()
    }
}
