//! The safetensors format.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use super::array::Array;
use super::source::{Source, excerpt};
use crate::{DType, Error, Result, Tensor};

const TYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// Writes a safetensors file. It replaces `path` atomically, and equal tensors give equal bytes.
pub fn save_safetensors(path: impl AsRef<Path>, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
    let refused = |problem: &dyn std::fmt::Display| Error::invalid("save_safetensors", problem);
    if tensors.contains_key("__metadata__") {
        return Err(refused(&"the format reserves the name `__metadata__`"));
    }
    let data = tensors.values().map(Tensor::to_bytes).collect::<Result<Vec<_>>>()?;
    let mut views = Vec::new();
    for ((name, tensor), bytes) in tensors.iter().zip(&data) {
        let found = TYPES.iter().find(|(ours, _)| *ours == tensor.dtype());
        let dtype = found.ok_or_else(|| refused(&format!("no {} type", tensor.dtype())))?.1;
        let view = TensorView::new(dtype, tensor.shape().into(), bytes);
        views.push((name, view.map_err(|cause| refused(&cause))?));
    }
    let bytes = safetensors::serialize(views, None).map_err(|cause| refused(&cause))?;
    super::write_atomically(path, &bytes)
}

/// The format has no magic number, but starts with the length of a JSON object and the object.
pub(super) fn is_safetensors(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(super) fn read(source: &Source) -> Result<BTreeMap<String, Tensor>> {
    let file = SafeTensors::deserialize(source.bytes()).map_err(|cause| {
        source.error(format!("the safetensors file is cut or damaged: {cause}"))
    })?;
    let tensor = |(name, view): (&str, TensorView)| {
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, theirs)| *theirs == view.dtype()) else {
            let problem = format!("`{}` has the unsupported type {}", excerpt(name), view.dtype());
            return Err(source.error(problem));
        };
        Ok((name.into(), Array::new(dtype, view.shape().into(), view.data())?.to_tensor()?))
    };
    file.iter().map(tensor).collect()
}
