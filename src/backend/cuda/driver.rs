//! The CUDA context and stream, and the lock that orders the threads that use them.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::blas::{self, Blas};
use super::closing::{Capturing, between_captures};
use super::kernels::Kernels;
use super::libraries::keep_cublas;
use super::nvrtc::{self, Compiler};
use super::staging::Staging;
use crate::backend::{Ptr, Recording};
use crate::{Error, Result};

pub(super) fn check(call: &'static str, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        failure => Err(Error::Cuda { call, problem: format!("{failure:?}") }),
    }
}

/// Calls a driver function and names it on failure.
macro_rules! cu {
    ($function:ident($($arg:expr),*)) => {
        $crate::backend::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($arg),*))
    };
}
pub(super) use cu;

/// What only one thread may use at a time.
pub(super) struct Queue {
    pub stream: sys::CUstream,
    pub kernels: Kernels,
    pub blas: Option<Blas>,
    pub staging: Staging,
    capturer: Option<ThreadId>,
}

pub(super) struct Context {
    pub device: sys::CUdevice,
    context: sys::CUcontext,
    queue: Mutex<Queue>,
    capture_ended: Condvar,
    owns_stream: bool,
    pub name: String,
    pub compute_capability: i32,
    pub multiprocessors: usize,
    pub l2_bytes: usize,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: usize,
}

// SAFETY: driver handles may be used from any thread that has the context current. `bind` makes
// it so, and the handles with state of their own are behind the lock.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

fn unavailable(missing: impl Into<String>) -> Error {
    Error::CudaUnavailable { missing: missing.into() }
}

/// The number of GPUs that the driver finds, and the version of CUDA that it is for, as in 12040.
fn ask_driver() -> Result<(usize, i32)> {
    // SAFETY: the library is looked for first, because cudarc panics without it.
    unsafe {
        if !sys::is_culib_present() {
            return Err(unavailable("the NVIDIA driver (libcuda) is not on the library path"));
        }
        cu!(cuInit(0))
            .map_err(|error| unavailable(format!("the driver finds no usable GPU ({error})")))?;
        let (mut count, mut version) = (0, 0);
        cu!(cuDriverGetVersion(&mut version))?;
        cu!(cuDeviceGetCount(&mut count)).map(|()| (count as usize, version))
    }
}

fn compute_capability(ordinal: usize) -> Result<i32> {
    let (mut device, mut major, mut minor) = (0, 0, 0);
    // SAFETY: the driver is there, and writes locals.
    unsafe {
        cu!(cuDeviceGet(&mut device, ordinal as i32))?;
        cu!(cuDeviceGetAttribute(
            &mut major,
            Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            device
        ))?;
        cu!(cuDeviceGetAttribute(
            &mut minor,
            Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            device
        ))?;
    }
    Ok(10 * major + minor)
}

/// The compiler for a GPU, once there is a cuBLAS too.
fn compiler_for(ordinal: usize) -> Result<Arc<Compiler>> {
    let (count, driver) = ask_driver()?;
    if ordinal >= count {
        return Err(unavailable(format!("there is no GPU {ordinal}: the driver finds {count}")));
    }
    let compiler = Compiler::choose(compute_capability(ordinal)?, driver)?;
    let major = compiler.library.abilities.version.0;
    // The cuBLAS on the search path may be as unfit as the NVRTC there.
    let has_own = compiler.is_apart() && !blas::is_loaded() && keep_cublas(major);
    if has_own || blas::is_present() || keep_cublas(major) {
        return Ok(compiler);
    }
    let package =
        if major < 13 { format!("nvidia-cublas-cu{major}") } else { "nvidia-cublas".into() };
    Err(unavailable(format!(
        "cuBLAS (libcublas) is not found; install it with `pip install {package}`"
    )))
}

/// The number of GPUs, or what the first one lacks.
pub(in crate::backend) fn count() -> Result<usize> {
    compiler_for(0).and_then(|_| Ok(ask_driver()?.0))
}

/// What is installed, in lines for a user, and how many GPUs the driver finds.
pub(in crate::backend) fn findings() -> (Vec<String>, usize) {
    let (mut lines, driver) = (Vec::new(), ask_driver());
    lines.push(match &driver {
        Ok((count, version)) => format!(
            "NVIDIA driver for CUDA {}.{}; GPUs: {count}",
            version / 1000,
            version % 1000 / 10
        ),
        Err(error) => error.to_string(),
    });
    let count = driver.map_or(0, |own| own.0);
    let chosen = (0..count).filter_map(|at| Some((at, compiler_for(at).ok()?)));
    let chosen =
        Vec::from_iter(chosen.map(|(at, own)| {
            format!("cuda:{at} compiles for sm_{} with {}", own.target, own.library)
        }));
    lines.extend(nvrtc::all().map(|own| format!("found {own}")).chain(chosen));
    (lines, count)
}

#[cfg(feature = "interop")]
impl super::Cuda {
    /// # Safety
    /// `stream` is null or a stream of the GPU's primary context, and outlives the result.
    pub unsafe fn on_stream(ordinal: usize, stream: usize) -> Result<Self> {
        let stream = std::ptr::with_exposed_provenance_mut(stream);
        Ok(Self { context: Context::open_with(ordinal, Some(stream))? })
    }
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Self> {
        Self::open_with(ordinal, None)
    }

    fn open_with(ordinal: usize, borrowed: Option<sys::CUstream>) -> Result<Self> {
        let (compiler, compute_capability) = (compiler_for(ordinal)?, compute_capability(ordinal)?);
        let (mut device, mut name) = (0, [0; 256]);
        let (mut context, mut stream) = (std::ptr::null_mut(), borrowed.unwrap_or_default());
        // SAFETY: all pointers are to locals of the types that the driver writes.
        unsafe {
            cu!(cuDeviceGet(&mut device, ordinal as i32))?;
            cu!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            let attribute = |which| {
                let mut value = 0;
                cu!(cuDeviceGetAttribute(&mut value, which, device)).map(|()| value)
            };
            let multiprocessors =
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
            let l2_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
            let shared_bytes =
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                    as usize;
            cu!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            cu!(cuCtxSetCurrent(context))?;
            if borrowed.is_none() {
                let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
                cu!(cuStreamCreate(&mut stream, flags))?;
            }
            let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned();
            let kernels = Kernels::new(&name, compiler);
            Ok(Self {
                device,
                context,
                queue: Mutex::new(Queue {
                    stream,
                    kernels,
                    blas: None,
                    staging: Staging::default(),
                    capturer: None,
                }),
                capture_ended: Condvar::new(),
                owns_stream: borrowed.is_none(),
                name: format!("cuda:{ordinal} ({name})"),
                compute_capability,
                multiprocessors,
                l2_bytes,
                shared_bytes,
            })
        }
    }

    pub fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { cu!(cuCtxSetCurrent(self.context)) }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The stream, once no other thread is recording it.
    pub fn queue(&self) -> Result<MutexGuard<'_, Queue>> {
        let busy =
            |queue: &mut Queue| queue.capturer.is_some_and(|id| id != thread::current().id());
        let queue = self.capture_ended.wait_while(self.lock(), busy);
        self.bind()?;
        Ok(queue.unwrap_or_else(PoisonError::into_inner))
    }

    /// The stream, for work that involves the host and so cannot be recorded.
    pub fn host_queue(&self) -> Result<MutexGuard<'_, Queue>> {
        let queue = self.queue()?;
        if queue.capturer.is_some() {
            let problem = "a replayed step cannot move data between host and device; make its \
                           tensors, ids and graphs before the first run, and read results after";
            return Err(Error::invalid("replay", problem));
        }
        if !self.owns_stream {
            let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            // SAFETY: the stream is alive, and the driver writes a local.
            unsafe { cu!(cuStreamIsCapturing(queue.stream, &mut status))? };
            if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
                let problem = "a graph cannot be uploaded while its stream is being captured; \
                               run the step once on the same stream first";
                return Err(Error::invalid("capture", problem));
            }
        }
        Ok(queue)
    }

    pub fn allocate(&self, bytes: usize) -> Result<Option<Ptr>> {
        self.bind()?;
        let mut address = 0;
        // SAFETY: the driver writes the address to a local.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            result => check("cuMemAlloc", result).map(|()| Some(Ptr(address as usize))),
        }
    }

    pub fn capture(&self, step: &mut dyn FnMut() -> Result<()>) -> Result<Recording> {
        /// Ends the capture, also when the step fails or panics.
        struct Capture<'a>(&'a Context, &'a mut Result<Graph>);
        impl Drop for Capture<'_> {
            fn drop(&mut self) {
                let mut queue = self.0.lock();
                *self.1 = self.0.bind().and_then(|()| Graph::end_capture(queue.stream));
                queue.capturer = None;
                self.0.capture_ended.notify_all();
            }
        }

        let _capturing = Capturing::begin();
        let mut queue = self.host_queue()?;
        // Relaxed, so that the step may allocate and compile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is ours and is not being captured.
        unsafe { cu!(cuStreamBeginCapture_v2(queue.stream, mode))? };
        queue.capturer = Some(thread::current().id());
        drop(queue);
        let mut graph = Err(Error::invalid("replay", "the capture did not end"));
        let capture = Capture(self, &mut graph);
        step()?;
        drop(capture);
        Ok(Box::new(graph?))
    }

    pub fn replay(&self, recording: &Recording) -> Result<()> {
        let graph: &Graph =
            recording.downcast_ref().ok_or_else(|| Error::invalid("replay", "not a CUDA graph"))?;
        let queue = self.host_queue()?;
        // SAFETY: the graph is alive, and `Replay` keeps the memory that it uses.
        unsafe { cu!(cuGraphLaunch(graph.0, queue.stream)) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // Failures are ignored: the driver may be shutting down with the process.
        let _ = self.bind();
        let mut queue = self.lock();
        // SAFETY: the stream is alive, which a borrowed one may not be later.
        unsafe { sys::cuStreamSynchronize(queue.stream) };
        let handles = Handles {
            device: self.device,
            context: self.context,
            own_stream: self.owns_stream.then_some(queue.stream),
            kernels: queue.kernels.take(),
            blas: queue.blas.take(),
            staging: std::mem::take(&mut queue.staging),
        };
        between_captures(|| handles.close());
    }
}

/// What a dropped `Context` still has to give back. Its stream is drained.
struct Handles {
    device: sys::CUdevice,
    context: sys::CUcontext,
    own_stream: Option<sys::CUstream>,
    kernels: Kernels,
    blas: Option<Blas>,
    staging: Staging,
}

// SAFETY: the handles have one owner, and `close` makes their context current.
unsafe impl Send for Handles {}

impl Handles {
    fn close(mut self) {
        // SAFETY: the context is still retained, and nothing else uses the other handles.
        unsafe {
            sys::cuCtxSetCurrent(self.context);
            self.blas = None;
            self.staging = Staging::default();
            self.kernels.unload();
            if let Some(stream) = self.own_stream {
                sys::cuStreamDestroy_v2(stream);
            }
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}

impl Queue {
    /// Launches a kernel whose one parameter is `arguments`.
    pub fn launch(
        &self,
        function: sys::CUfunction,
        grid: [usize; 2],
        block: u32,
        arguments: &dyn Any,
    ) -> Result<()> {
        self.launch_sharing(function, grid, block, 0, arguments)
    }

    /// Likewise, with so many bytes of dynamic shared memory for each block.
    pub fn launch_sharing(
        &self,
        function: sys::CUfunction,
        grid: [usize; 2],
        block: u32,
        shared_bytes: usize,
        arguments: &dyn Any,
    ) -> Result<()> {
        if shared_bytes > 48 << 10 {
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function's module is loaded.
            unsafe { cu!(cuFuncSetAttribute(function, most, shared_bytes as i32))? };
        }
        if grid[0] > i32::MAX as usize || grid[1] > usize::from(u16::MAX) {
            return Err(Error::invalid(
                "launch",
                format!("a grid of {grid:?} blocks is more than CUDA allows"),
            ));
        }
        let mut parameter = std::ptr::from_ref(arguments).cast_mut().cast::<c_void>();
        let [x, y] = grid.map(|blocks| blocks as u32);
        // SAFETY: the kernel's struct was defined from the type of `arguments`, and the driver copies it. The
        // addresses in it satisfy the back end's contract.
        unsafe {
            cu!(cuLaunchKernel(
                function,
                x,
                y,
                1,
                block,
                1,
                1,
                shared_bytes as u32,
                self.stream,
                &mut parameter,
                std::ptr::null_mut()
            ))
        }
    }
}

struct Graph(sys::CUgraphExec);

// SAFETY: the handle is launched only under the queue's lock, and destroyed by its sole owner.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

impl Graph {
    fn end_capture(stream: sys::CUstream) -> Result<Self> {
        let (mut graph, mut executable) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the stream is being captured, and the executable does not need its graph.
        unsafe {
            cu!(cuStreamEndCapture(stream, &mut graph))?;
            let made = cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            sys::cuGraphDestroy(graph);
            made.map(|()| Self(executable))
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The driver lets launches in flight finish.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
