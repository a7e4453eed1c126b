//! The binary files of DGL's `save_graphs` and `save_tensors`.

mod fields;
mod read;
mod write;

pub(super) use read::{read_graphs, read_tensors};
pub use write::{save_dgl, save_dgl_tensors};

use crate::DType;

pub(super) const GRAPH_FILE: u64 = 0xDD2E_4FF0_46B4_A13F;
pub(super) const TENSOR_FILE: u64 = 0xDD5A_9FBE_3FA2_443F;
const TENSOR: u64 = 0xDD5E_40F0_96B4_A13F;
const COO: u64 = 0xDD61_FFD3_05DF_F127;
const CSR: u64 = 0xDD6C_D312_05DF_F127;
const METAGRAPH: u64 = 0xDD3C_5FFE_2004_6ABF;
const GRAPH: u64 = 0xDD58_9FBE_3522_4ABF;
const RELATION: u64 = 0xDD2E_60F0_F6B4_A127;

/// The length of a graph file's header, with its padding.
const HEADER: u64 = 4096;

/// Each element type with its number class. The format has no bool.
const CLASSES: [(DType, u8); 12] = [
    (DType::I8, 0),
    (DType::I16, 0),
    (DType::I32, 0),
    (DType::I64, 0),
    (DType::U8, 1),
    (DType::U16, 1),
    (DType::U32, 1),
    (DType::U64, 1),
    (DType::F16, 2),
    (DType::F32, 2),
    (DType::F64, 2),
    (DType::BF16, 4),
];
