//! Dense products through cuBLAS, in full precision.

use cudarc::cublas::sys::{self, cublasOperation_t as Transpose};
use cudarc::driver::sys::CUstream;

use super::driver::cu;
use crate::backend::calls::{Matmul, Matrix};
use crate::{DType, Error, Result};

/// With a workspace of its own, cuBLAS allocates nothing while a step is recorded.
const WORKSPACE_BYTES: usize = 32 << 20;

pub(super) struct Blas {
    handle: sys::cublasHandle_t,
    workspace: u64,
    stream: Option<CUstream>,
}

fn check(call: &'static str, status: sys::cublasStatus_t) -> Result<()> {
    status.result().map_err(|_| Error::Cuda { call, problem: format!("{status:?}") })
}

impl Blas {
    pub fn new() -> Result<Self> {
        let mut blas = Self { handle: std::ptr::null_mut(), workspace: 0, stream: None };
        // SAFETY: the context is current, and both calls write a field of `blas`.
        unsafe {
            check("cublasCreate", sys::cublasCreate_v2(&mut blas.handle))?;
            cu!(cuMemAlloc_v2(&mut blas.workspace, WORKSPACE_BYTES))?;
        }
        Ok(blas)
    }

    /// cuBLAS is column-major, so it computes the transposed product: `right' left'`.
    pub fn multiply(&mut self, stream: CUstream, call: &Matmul) -> Result<()> {
        let int = |size: usize| {
            i32::try_from(size).map_err(|_| {
                Error::shape("matmul", format!("cuBLAS takes sides below 2^31, not {size}"))
            })
        };
        let layout = |matrix: Matrix, rows: usize, columns: usize| {
            let Matrix { row_stride, column_stride, .. } = matrix;
            if (column_stride == 1 || columns == 1) && (row_stride >= columns || rows == 1) {
                Ok::<_, Error>((Transpose::CUBLAS_OP_N, int(row_stride.max(columns))?))
            } else {
                Ok((Transpose::CUBLAS_OP_T, int(column_stride.max(rows))?))
            }
        };
        let Matmul { left, right, .. } = *call;
        let ((op_a, lda), (op_b, ldb)) =
            (layout(right, call.k, call.n)?, layout(left, call.m, call.k)?);
        let (m, n, k, batch) = (int(call.m)?, int(call.n)?, int(call.k)?, int(call.batch)?);
        let (a, b, c) = (right.ptr.0, left.ptr.0, call.out.0);
        let strides =
            [right.batch_stride, left.batch_stride, call.m * call.n].map(|stride| stride as i64);
        macro_rules! gemm {
            ($single:ident, $batched:ident) => {
                if batch == 1 {
                    sys::$single(
                        self.handle,
                        op_a,
                        op_b,
                        n,
                        m,
                        k,
                        &1.0,
                        a as _,
                        lda,
                        b as _,
                        ldb,
                        &0.0,
                        c as _,
                        n,
                    )
                } else {
                    sys::$batched(
                        self.handle,
                        op_a,
                        op_b,
                        n,
                        m,
                        k,
                        &1.0,
                        a as _,
                        lda,
                        strides[0],
                        b as _,
                        ldb,
                        strides[1],
                        &0.0,
                        c as _,
                        n,
                        strides[2],
                        batch,
                    )
                }
            };
        }
        // SAFETY: the back end's contract covers the three matrices, and the workspace is ours.
        unsafe {
            if self.stream.replace(stream) != Some(stream) {
                check("cublasSetStream", sys::cublasSetStream_v2(self.handle, stream.cast()))?;
                check(
                    "cublasSetWorkspace",
                    sys::cublasSetWorkspace_v2(self.handle, self.workspace as _, WORKSPACE_BYTES),
                )?;
            }
            let status = match call.dtype {
                DType::F64 => gemm!(cublasDgemm_v2, cublasDgemmStridedBatched),
                _ => gemm!(cublasSgemm_v2, cublasSgemmStridedBatched),
            };
            check("cublasGemm", status)
        }
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: both are ours, and both calls wait for work that uses them.
        unsafe {
            if !self.handle.is_null() {
                sys::cublasDestroy_v2(self.handle);
            }
            cudarc::driver::sys::cuMemFree_v2(self.workspace);
        }
    }
}
