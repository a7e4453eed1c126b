//! Structs and enums that CUDA source uses too. Each is defined once, in Rust, and its CUDA
//! definition is written from that.

use std::fmt::Debug;
use std::marker::PhantomData;

use super::buffer::{Address, Ptr};
use crate::DType;
use crate::ir::{Op, Reduce};

/// A type that has a CUDA twin of the same layout.
pub(crate) trait Twin {
    /// The CUDA declaration of `name` with this type.
    fn declare(name: &str) -> String;
}

/// A struct that [`shared!`] has defined. A kernel takes one as its only parameter.
pub(crate) trait Shared: Twin + Copy {
    fn definition() -> String;
}

/// Defines structs together with their CUDA twins.
macro_rules! shared {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$doc:meta])* $field_vis:vis $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $vis struct $name {
            $($(#[$doc])* $field_vis $field: $type,)*
        }

        impl $crate::backend::shared::Twin for $name {
            fn declare(name: &str) -> String {
                format!("{} {name}", stringify!($name))
            }
        }

        impl $crate::backend::shared::Shared for $name {
            fn definition() -> String {
                use $crate::backend::shared::Twin;
                let members = [$(<$type>::declare(stringify!($field))),*];
                $crate::backend::shared::define::<Self>(stringify!($name), &members)
            }
        }
    )*};
}
pub(super) use shared;

pub(super) fn define<S>(name: &str, members: &[String]) -> String {
    let (size, alignment, members) = (size_of::<S>(), align_of::<S>(), members.join("; "));
    format!(
        "struct alignas({alignment}) {name} {{ {members}; }};\n\
         static_assert(sizeof({name}) == {size}, \"the layouts of {name} differ\");\n"
    )
}

/// The type that a kernel computes in.
#[derive(Clone, Copy)]
pub(crate) struct Real;

/// The type that a kernel's rows are stored in: that one, or one of 16 bits.
#[derive(Clone, Copy)]
pub(crate) struct Stored;

/// An element that a kernel only reads.
#[derive(Clone, Copy)]
pub(crate) struct Const<E>(PhantomData<E>);

macro_rules! twins {
    ($($rust:ty => $cuda:literal),*) => {$(
        impl Twin for $rust {
            fn declare(name: &str) -> String {
                format!(concat!($cuda, " {}"), name)
            }
        }
    )*};
}

twins!(u8 => "u8", u32 => "u32", i32 => "int", u64 => "u64", usize => "u64", f64 => "double", f32 => "float",
    Real => "T", Stored => "S", () => "void");

impl<E: Twin> Twin for Const<E> {
    fn declare(name: &str) -> String {
        format!("const {}", E::declare(name))
    }
}

impl<E: Twin, const N: usize> Twin for [E; N] {
    fn declare(name: &str) -> String {
        E::declare(&format!("{name}[{N}]"))
    }
}

/// A pointer to elements `E` in a kernel's arguments.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Pointer<E>(usize, PhantomData<E>);

pub(super) type In<E> = Pointer<Const<E>>;
pub(super) type Out<E> = Pointer<E>;

// SAFETY: it is a `usize`, for which every bit pattern is valid.
unsafe impl<E> bytemuck::Zeroable for Pointer<E> {}
// SAFETY: as above.
unsafe impl<E: Copy + 'static> bytemuck::Pod for Pointer<E> {}

pub(super) fn pointer<E>(to: impl Address) -> Pointer<E> {
    Pointer(to.ptr().0, PhantomData)
}

impl<E> Address for Pointer<E> {
    fn ptr(&self) -> Ptr {
        Ptr(self.0)
    }
}

impl<E> Default for Pointer<E> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

impl<E: Twin> Twin for Pointer<E> {
    fn declare(name: &str) -> String {
        E::declare(&format!("*{name}"))
    }
}

/// An array member with `items` at its front.
pub(super) fn padded<E: Copy + Default, const N: usize>(
    items: impl IntoIterator<Item = E>,
) -> [E; N] {
    let mut array = [E::default(); N];
    array.iter_mut().zip(items).for_each(|(place, item)| *place = item);
    array
}

/// An enum that CUDA has under the same name, with the same variants.
pub(super) trait Listed: Copy + Debug + PartialEq + 'static {
    const NAME: &str;
    const VARIANTS: &[Self];
}

/// A variant, as its position in the list.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Code<E>(usize, PhantomData<E>);

pub(super) fn code<E: Listed>(variant: E) -> Code<E> {
    Code(E::VARIANTS.iter().take_while(|&&other| other != variant).count(), PhantomData)
}

impl<E: Listed> Twin for Code<E> {
    fn declare(name: &str) -> String {
        format!("{} {name}", E::NAME)
    }
}

pub(super) fn enumeration<E: Listed>() -> String {
    let variants: Vec<String> = E::VARIANTS.iter().map(|variant| format!("{variant:?}")).collect();
    format!("enum class {} : u64 {{ {} }};\n", E::NAME, variants.join(", "))
}

macro_rules! listed {
    ($($enum:ident = $variants:expr),*) => {$(
        impl $crate::backend::shared::Listed for $enum {
            const NAME: &str = stringify!($enum);
            const VARIANTS: &[Self] = $variants;
        }
    )*};
}
pub(super) use listed;

listed!(Op = Op::ALL, Reduce = &Reduce::ALL, DType = &DType::ALL);
