//! NumPy arrays and SciPy's compressed sparse rows inside pickles.

use std::borrow::Cow;

use super::{Pickle, Ref, Value, unexpected};
use crate::io::array::tensor_ids;
use crate::io::npy::Npy;
use crate::io::sparse::Sparse;
use crate::{Result, Tensor};

/// What a pickled array refers to.
pub(in crate::io) const NUMPY_CLASSES: [(&str, &str); 9] = [
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy._core.multiarray", "scalar"),
    ("_codecs", "encode"),
    ("__builtin__", "bytes"),
    ("builtins", "bytes"),
];

impl<'a> Pickle<'a> {
    fn bytes(&self, value: Ref) -> Result<Cow<'a, [u8]>> {
        match (self.get(value), self.call(value)) {
            (Value::Bytes(bytes), _) => Ok(Cow::Borrowed(bytes)),
            (_, Some(("bytes", ..))) => Ok(Cow::Borrowed(&[])),
            // Under protocol 2, Python 3 writes bytes as Latin-1 text.
            (_, Some(("encode", arguments, _))) => {
                let letters = self.text(self.items::<1>(arguments)?[0])?.chars();
                letters
                    .map(|letter| u8::try_from(letter).map_err(|_| unexpected("bytes")))
                    .collect()
            }
            _ => Err(unexpected("an array of numbers")),
        }
    }

    /// An array, or a sparse matrix made dense as `f32`.
    pub fn array(&self, value: Ref) -> Result<Tensor> {
        match self.call(value) {
            Some(("csr_matrix", _, Some(state))) => self.sparse(state),
            _ => self.dense(value),
        }
    }

    fn dense(&self, value: Ref) -> Result<Tensor> {
        let Some(("_reconstruct", _, Some(state))) = self.call(value) else {
            return Err(unexpected("an array"));
        };
        let [_version, shape, dtype, column_major, data] = self.items(state)?;
        let Some(("dtype", arguments, Some(details))) = self.call(dtype) else {
            return Err(unexpected("an element type"));
        };
        let ([code], [_version, byte_order]) = (self.items(arguments)?, self.items(details)?);
        let code = [self.text(byte_order)?, self.text(code)?].concat();
        Npy::new(&code, self.sizes(shape)?, self.integer(column_major)? != 0, &self.bytes(data)?)?
            .to_tensor()
    }

    fn sparse(&self, state: Ref) -> Result<Tensor> {
        let field = |name: &str| {
            let found =
                self.dict(state)?.iter().find(|[key, _]| self.text(*key).ok() == Some(name));
            found.map(|[_, value]| *value).ok_or_else(|| unexpected("a sparse matrix"))
        };
        let shape = self.sizes(field("_shape")?)?.try_into().map_err(|_| unexpected("a matrix"))?;
        let ids = |name| tensor_ids(&self.dense(field(name)?)?, "the sparse indices");
        let values = self.dense(field("data")?)?;
        Sparse::compressed(shape, &ids("indptr")?, ids("indices")?, values)?.to_dense()
    }
}
