//! Kernel arguments: a struct of eight-byte members, built on the stack.

use smallvec::SmallVec;

use crate::backend::Ptr;
use crate::backend::calls::{Fold, Mask, Noise};
use crate::shape::{MAX_RANK, Walk};

pub(super) type Words = SmallVec<[u64; 400]>;

pub(super) trait Argument {
    fn push_to(&self, words: &mut Words);
}

/// The members of a kernel's struct, in order.
macro_rules! words {
    ($($argument:expr),* $(,)?) => {{
        let mut words = $crate::backend::cuda::words::Words::new();
        $($crate::backend::cuda::words::Argument::push_to(&$argument, &mut words);)*
        words
    }};
}
pub(super) use words;

macro_rules! arguments {
    ($($type:ty => |$value:ident| $words:expr;)*) => {$(
        impl Argument for $type {
            fn push_to(&self, words: &mut Words) {
                let $value = *self;
                words.extend_from_slice(&$words);
            }
        }
    )*};
}

arguments! {
    usize => |value| [value as u64];
    bool => |value| [value.into()];
    f64 => |value| [value.to_bits()];
    Ptr => |ptr| [ptr.0 as u64];
    Fold => |fold| [fold as u64];
    Mask => |mask| [mask.bytes.0 as u64, mask.rows as u64];
    Noise => |noise| [noise.step.0 as u64, noise.salt, noise.threshold.into(), noise.scale.to_bits()];
}

impl<A: Argument, B: Argument, C: Argument> Argument for (A, B, C) {
    fn push_to(&self, words: &mut Words) {
        self.0.push_to(words);
        self.1.push_to(words);
        self.2.push_to(words);
    }
}

/// An array member of a fixed length, of which the rest is zero.
pub(super) struct Padded<'a, A>(pub &'a [A], pub usize);

impl<A: Argument + Default> Argument for Padded<'_, A> {
    fn push_to(&self, words: &mut Words) {
        self.0.iter().for_each(|item| item.push_to(words));
        (self.0.len()..self.1).for_each(|_| A::default().push_to(words));
    }
}

impl<const N: usize> Argument for Walk<N> {
    fn push_to(&self, words: &mut Words) {
        (self.len(), self.shape.len(), Padded(&self.shape, MAX_RANK)).push_to(words);
        self.strides.iter().for_each(|strides| Padded(strides, MAX_RANK).push_to(words));
    }
}
