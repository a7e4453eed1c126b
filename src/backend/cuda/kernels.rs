//! Compiles kernels with NVRTC, once, and keeps them in memory and on disk.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use cudarc::driver::sys;
use cudarc::nvrtc::{result as nvrtc, sys as nvrtc_sys};
use smallvec::SmallVec;

use super::arguments::prelude;
use super::driver::cu;
use crate::{DType, Error, Result};

/// The bytes that a value feeds to a hasher: an exact key that needs no allocation.
#[derive(Default)]
struct Key(SmallVec<[u8; 4096]>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    // Lengths and discriminants, which are small.
    fn write_usize(&mut self, value: usize) {
        self.write_u32(value as u32);
    }

    fn finish(&self) -> u64 {
        digest(&self.0[..])
    }
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

struct Module {
    handle: sys::CUmodule,
    functions: Vec<(&'static CStr, sys::CUfunction)>,
}

#[derive(Default)]
pub(super) struct Kernels {
    modules: HashMap<Box<[u8]>, Module>,
    gpu: String,
    compute_capability: i32,
    pub compiled: usize,
}

impl Kernels {
    pub fn new(gpu: &str, compute_capability: i32) -> Self {
        Self { modules: HashMap::new(), gpu: gpu.into(), compute_capability, compiled: 0 }
    }

    /// Kernel `name` of the module that `identity` stands for, on rows of the floating-point type
    /// `stored`. `source` is called on first use.
    pub fn get(
        &mut self,
        identity: impl Hash,
        stored: DType,
        source: impl FnOnce() -> String,
        name: &'static CStr,
    ) -> Result<sys::CUfunction> {
        let mut key = Key::default();
        (stored, identity).hash(&mut key);
        let module = match self.modules.get_mut(&key.0[..]) {
            Some(module) => module,
            None => {
                let handle = self.load(&(prelude(stored) + &source()))?;
                self.modules
                    .entry(key.0[..].into())
                    .or_insert(Module { handle, functions: Vec::new() })
            }
        };
        if let Some(&(_, function)) = module.functions.iter().find(|(known, _)| *known == name) {
            return Ok(function);
        }
        let mut function = std::ptr::null_mut();
        // SAFETY: the module is loaded and the name is a C string.
        unsafe { cu!(cuModuleGetFunction(&mut function, module.handle, name.as_ptr()))? };
        module.functions.push((name, function));
        Ok(function)
    }

    fn load(&mut self, source: &str) -> Result<sys::CUmodule> {
        let load = |image: &[u8]| {
            let mut module = std::ptr::null_mut();
            // SAFETY: the image is NVRTC's whole output, which a checksum protects on disk.
            unsafe { cu!(cuModuleLoadData(&mut module, image.as_ptr().cast())).map(|()| module) }
        };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: NVRTC writes two locals.
        unsafe { nvrtc_sys::nvrtcVersion(&mut major, &mut minor) };
        let entry = DiskEntry::new(format!("{} nvrtc {major}.{minor}\n{source}", self.gpu));
        if let Some(module) = entry.read().and_then(|image| load(&image).ok()) {
            return Ok(module);
        }
        let image = compile(source, self.compute_capability)?;
        self.compiled += 1;
        // The cache only saves time, so a folder that cannot be written is no error.
        let _ = entry.write(&image);
        load(&image)
    }

    /// # Safety
    /// No kernel of these modules is running.
    pub unsafe fn unload(&mut self) {
        for (_, module) in self.modules.drain() {
            // SAFETY: the caller's promise.
            unsafe { sys::cuModuleUnload(module.handle) };
        }
    }
}

/// A cubin rather than PTX, which an older driver could refuse.
fn compile(source: &str, compute_capability: i32) -> Result<Vec<u8>> {
    let failed = |problem: String| Error::Cuda { call: "nvrtcCompileProgram", problem };
    let source = CString::new(source).map_err(|error| failed(error.to_string()))?;
    let program = nvrtc::create_program(&source, Some(c"fusegraph.cu"))
        .map_err(|error| failed(error.to_string()))?;
    let options = [format!("--gpu-architecture=sm_{compute_capability}"), "--std=c++17".into()];
    // SAFETY: the program lives until it is destroyed here, and the image has the size it asked for.
    unsafe {
        let image = nvrtc::compile_program(program, &options).and_then(|()| {
            let mut size = 0;
            nvrtc_sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            let mut image = vec![0u8; size];
            nvrtc_sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast()).result().map(|()| image)
        });
        let image = image.map_err(|error| {
            let log = nvrtc::get_program_log(program).unwrap_or_default();
            failed(format!("{error}\n{}", String::from_utf8_lossy(bytemuck::cast_slice(&log))))
        });
        let _ = nvrtc::destroy_program(program);
        image
    }
}

/// A cache file: a checksum, the full text that was compiled, and the image. It is renamed into
/// place, and one that is damaged or holds another text is ignored and replaced.
struct DiskEntry {
    path: Option<PathBuf>,
    text: String,
}

impl DiskEntry {
    fn new(text: String) -> Self {
        let path = crate::cache::folder()
            .map(|root| root.join(format!("kernels/{:016x}.v1", digest(&text))));
        Self { path, text }
    }

    fn read(&self) -> Option<Vec<u8>> {
        let bytes = std::fs::read(self.path.as_ref()?).ok()?;
        let (checksum, rest) = bytes.split_first_chunk()?;
        let image = rest.strip_prefix(self.text.as_bytes())?;
        (u64::from_le_bytes(*checksum) == digest(image)).then(|| image.into())
    }

    fn write(&self, image: &[u8]) -> Option<()> {
        let folder = self.path.as_ref()?.parent()?;
        std::fs::create_dir_all(folder).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
        file.write_all(&[&digest(image).to_le_bytes(), self.text.as_bytes(), image].concat())
            .ok()?;
        file.persist(self.path.as_ref()?).ok().map(drop)
    }
}
