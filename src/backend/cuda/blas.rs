//! Dense products through cuBLAS. They are summed in `f32` or `f64`.

use std::ffi::{CStr, c_void};
use std::ptr;

use cudarc::cublas::sys::{
    self, cublasComputeType_t as Compute, cublasGemmAlgo_t as Algorithm, cublasHandle_t as Handle,
    cublasMath_t as Math, cublasOperation_t as Transpose, cublasStatus_t as Status,
    cudaDataType_t as Type,
};
use cudarc::driver::sys::CUstream;

use super::driver::cu;
use crate::backend::calls::{Matmul, Matrix};
use crate::dtype::Precision;
use crate::{DType, Error, Result};

/// With a workspace of its own, cuBLAS allocates nothing while a step is recorded.
const WORKSPACE_BYTES: usize = 32 << 20;

type In = *const c_void;

#[rustfmt::skip]
type Gemm = unsafe extern "C" fn(
    Handle, Transpose, Transpose, i32, i32, i32,
    In, In, Type, i32, In, Type, i32, In, *mut c_void, Type, i32, Compute, Algorithm,
) -> Status;

#[rustfmt::skip]
type BatchedGemm = unsafe extern "C" fn(
    Handle, Transpose, Transpose, i32, i32, i32,
    In, In, Type, i32, i64, In, Type, i32, i64, In, *mut c_void, Type, i32, i64, i32,
    Compute, Algorithm,
) -> Status;

/// The functions in use, all from one copy of the library.
struct Functions {
    create: unsafe extern "C" fn(*mut Handle) -> Status,
    destroy: unsafe extern "C" fn(Handle) -> Status,
    set_stream: unsafe extern "C" fn(Handle, CUstream) -> Status,
    set_workspace: unsafe extern "C" fn(Handle, *mut c_void, usize) -> Status,
    set_math: unsafe extern "C" fn(Handle, Math) -> Status,
    gemm: Gemm,
    gemm_batched: BatchedGemm,
}

/// A function of the cuBLAS that the process has loaded already, such as PyTorch's. A second copy
/// would bind to the first one's cuBLASLt, and fails if their versions differ.
#[cfg(target_os = "linux")]
fn loaded(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the names are C strings, nothing is loaded, and the handle is never closed.
    unsafe {
        let open = |file: &CStr| libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let mut libraries = [c"libcublas.so.13", c"libcublas.so.12"].into_iter().map(open);
        let library = libraries.find(|library| !library.is_null())?;
        Some(libc::dlsym(library, name.as_ptr())).filter(|address| !address.is_null())
    }
}

#[cfg(not(target_os = "linux"))]
fn loaded(_: &CStr) -> Option<*mut c_void> {
    None
}

pub(super) fn is_loaded() -> bool {
    loaded(c"cublasCreate_v2").is_some()
}

pub(super) fn is_present() -> bool {
    // SAFETY: loading cuBLAS has no condition.
    is_loaded() || unsafe { sys::is_culib_present() }
}

/// # Safety
/// cuBLAS is present, and `F` is the pointer type of its function `name`.
unsafe fn function<F: Copy>(name: &'static CStr) -> Result<F> {
    // SAFETY: the caller's promise. The library stays loaded.
    unsafe {
        if let Some(address) = loaded(name) {
            return Ok(std::mem::transmute_copy(&address));
        }
        let found = sys::culib().get::<F>(name.to_bytes_with_nul()).map(|symbol| *symbol);
        found.map_err(|error| Error::CudaUnavailable { missing: error.to_string() })
    }
}

pub(super) struct Blas {
    functions: Functions,
    handle: Handle,
    workspace: u64,
    stream: Option<CUstream>,
}

fn check(call: &'static str, status: Status) -> Result<()> {
    status.result().map_err(|_| Error::Cuda { call, problem: format!("{status:?}") })
}

impl Blas {
    pub fn new() -> Result<Self> {
        // SAFETY: opening the device found the library, and the types are those of its header.
        let functions = unsafe {
            Functions {
                create: function(c"cublasCreate_v2")?,
                destroy: function(c"cublasDestroy_v2")?,
                set_stream: function(c"cublasSetStream_v2")?,
                set_workspace: function(c"cublasSetWorkspace_v2")?,
                set_math: function(c"cublasSetMathMode")?,
                gemm: function(c"cublasGemmEx")?,
                gemm_batched: function(c"cublasGemmStridedBatchedEx")?,
            }
        };
        let mut blas = Self { functions, handle: std::ptr::null_mut(), workspace: 0, stream: None };
        // The handle comes last, so that a failure never destroys one during a capture.
        // SAFETY: the context is current, and the calls write fields of `blas`.
        unsafe {
            cu!(cuMemAlloc_v2(&mut blas.workspace, WORKSPACE_BYTES))?;
            check("cublasCreate", (blas.functions.create)(&mut blas.handle))?;
            // Otherwise the parts of a long sum may be added up in the output's 16 bits.
            let math = Math::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            check("cublasSetMathMode", (blas.functions.set_math)(blas.handle, math))?;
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
        let (a, b, c) = (right.view.ptr.0, left.view.ptr.0, call.out.ptr.0);
        let strides =
            [right.batch_stride, left.batch_stride, call.m * call.n].map(|stride| stride as i64);
        let [factors, result] = [left.view.dtype, call.out.dtype].map(|dtype| match dtype {
            DType::F16 => Type::CUDA_R_16F,
            DType::BF16 => Type::CUDA_R_16BF,
            DType::F64 => Type::CUDA_R_64F,
            // No other type has a precision.
            _ => Type::CUDA_R_32F,
        });
        let (single, double) =
            ([1f32, u8::from(call.accumulate).into()], [1f64, u8::from(call.accumulate).into()]);
        let is_rough = left.view.dtype == DType::F32 && call.out.device.tf32();
        let (compute, [alpha, beta]): (_, [In; 2]) = match left.view.dtype.precision("matmul")? {
            Precision::F64 => (
                Compute::CUBLAS_COMPUTE_64F,
                double.each_ref().map(|own| ptr::from_ref(own).cast()),
            ),
            Precision::F32 => (
                if is_rough {
                    Compute::CUBLAS_COMPUTE_32F_FAST_TF32
                } else {
                    Compute::CUBLAS_COMPUTE_32F
                },
                single.each_ref().map(|own| ptr::from_ref(own).cast()),
            ),
        };
        // SAFETY: the back end's contract covers the three matrices, and the workspace is ours.
        unsafe {
            if self.stream.replace(stream) != Some(stream) {
                check("cublasSetStream", (self.functions.set_stream)(self.handle, stream))?;
                check(
                    "cublasSetWorkspace",
                    (self.functions.set_workspace)(
                        self.handle,
                        self.workspace as _,
                        WORKSPACE_BYTES,
                    ),
                )?;
            }
            let (Functions { gemm, gemm_batched, .. }, any) =
                (&self.functions, Algorithm::CUBLAS_GEMM_DFALT);
            #[rustfmt::skip]
            let status = match batch {
                1 => gemm(
                    self.handle, op_a, op_b, n, m, k, alpha, a as _, factors, lda,
                    b as _, factors, ldb, beta, c as _, result, n, compute, any,
                ),
                _ => gemm_batched(
                    self.handle, op_a, op_b, n, m, k, alpha, a as _, factors, lda, strides[0],
                    b as _, factors, ldb, strides[1], beta, c as _, result, n, strides[2], batch,
                    compute, any,
                ),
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
                (self.functions.destroy)(self.handle);
            }
            cudarc::driver::sys::cuMemFree_v2(self.workspace);
        }
    }
}
