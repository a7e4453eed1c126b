//! Compiles kernels with NVRTC, once, and keeps them in memory and on disk.

use std::collections::HashMap;
use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use cudarc::driver::sys;
use smallvec::SmallVec;

use super::arguments::prelude;
use super::driver::cu;
use super::nvrtc::Compiler;
use crate::{DType, Result};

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

pub(super) struct Kernels {
    modules: HashMap<Box<[u8]>, Module>,
    gpu: String,
    compiler: Arc<Compiler>,
    pub compiled: usize,
}

impl Kernels {
    pub fn new(gpu: &str, compiler: Arc<Compiler>) -> Self {
        Self { modules: HashMap::new(), gpu: gpu.into(), compiler, compiled: 0 }
    }

    /// Moves the loaded modules out.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(&self.gpu, self.compiler.clone()))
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
        let (major, minor) = self.compiler.library.abilities.version;
        let entry = DiskEntry::new(format!("{} nvrtc {major}.{minor}\n{source}", self.gpu));
        if let Some(module) = entry.read().and_then(|image| load(&image).ok()) {
            return Ok(module);
        }
        let image = self.compiler.compile(source)?;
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
