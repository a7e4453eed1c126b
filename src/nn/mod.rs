//! Layers, and the parameters that they train.
//!
//! Parameters have DGL's and PyTorch's names and shapes, so a `state_dict` loads as it is. A node
//! without in-edges gets a zero aggregate.
//!
//! ```
//! use fusegraph::nn::{Conv, GatConv, Params};
//! use fusegraph::{Device, Ids, Relation, Tensor, optim::Optimizer};
//!
//! let device = Device::cpu();
//! let edges = Relation::new(3, 3, &[0, 1, 2], &[1, 2, 0])?;
//! let (features, labels) = (Tensor::randn(&[3, 5], 0, &device)?, Ids::new(&[0, 1, 1])?);
//!
//! let mut params = Params::new(&device, 0)?;
//! let layer = GatConv::builder(5, 2).heads(4).build(params.scope("gat"))?;
//! let mut adam = Optimizer::adam(0.01);
//! for _ in 0..10 {
//!     let pass = params.train()?;
//!     let loss = layer.forward(&pass, &edges, &features)?.mean(1)?.cross_entropy(&labels)?;
//!     adam.step(&mut params, pass.backward(&loss)?)?;
//! }
//! # Ok::<(), fusegraph::Error>(())
//! ```

/// Defines a layer's builder: its required arguments, and settings with their defaults.
macro_rules! builder {
    ($(#[$doc:meta])* $layer:ident::builder($($arg:ident: $arg_type:ty),*) -> $builder:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)*
    }) => {
        #[doc = concat!("The settings of a [`", stringify!($layer), "`].")]
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $builder {
            $($arg: $arg_type,)*
            $($field: $type,)*
        }

        impl $layer {
            $(#[$doc])*
            pub fn builder($($arg: $arg_type),*) -> $builder {
                $builder { $($field: $default,)* $($arg,)* }
            }
        }

        impl $builder {$(
            $(#[$field_doc])*
            #[doc = concat!("\n\nThe default is `", stringify!($default), "`.")]
            pub fn $field(self, $field: $type) -> Self {
                Self { $field, ..self }
            }
        )*}
    };
}

mod activation;
mod attention;
mod biaffine;
mod conv;
mod dense;
mod dot;
mod edge_conv;
mod egnn;
mod filters;
mod gat;
mod gated;
mod gcn;
mod gine;
mod gru;
mod hetero;
mod init;
mod mesh;
pub mod metrics;
mod mlp;
mod params;
mod pass;
mod pna;
mod pooling;
mod potentials;
mod sage;
mod scale;
mod typed;

pub use activation::Activation;
pub use biaffine::BiaffineAttention;
pub use conv::{Conv, Inputs};
pub use dense::{BatchNorm, Embedding, ExprModule, LayerNorm, Linear, LinearBuilder, Module};
pub use dot::{DotGatConv, DotGatConvBuilder, TransformerConv, TransformerConvBuilder};
pub use edge_conv::{EdgeConv, EdgeConvBuilder};
pub use egnn::{EgnnConv, EgnnConvBuilder};
pub use filters::{CfConv, CfConvBuilder, NnConv, NnConvBuilder};
pub use gat::{
    EdgeGatConv, EdgeGatConvBuilder, GatConv, GatConvBuilder, GatV2Conv, GatV2ConvBuilder,
};
pub use gated::{GatedGcnConv, GatedGcnConvBuilder};
pub use gcn::{Appnp, GraphConv, GraphConvBuilder, Norm};
pub use gine::{GineConv, GineConvBuilder};
pub use gru::{GruCell, GruCellBuilder};
pub use hetero::HeteroGraphConv;
pub use init::Init;
pub use mesh::{MeshGraphNetBlock, MeshGraphNetBlockBuilder};
pub use mlp::{Mlp, MlpBuilder};
pub use params::{Param, Params, Scope};
pub use pass::{ParamGradients, Pass};
pub use pna::{PnaConv, PnaConvBuilder, Scaler};
pub use pooling::GlobalAttentionPooling;
pub use potentials::{Painn, PainnBuilder, SchNet, SchNetBuilder};
pub use sage::{Aggregator, GinConv, GinConvBuilder, SageConv, SageConvBuilder};
pub use typed::{HgtConv, HgtConvBuilder, RelGraphConv, RelGraphConvBuilder};
