//! Finds a run-time compiler that suits the GPU and its driver, and compiles with it.
//!
//! No version suits all: 12.1 cannot compile for sm_120, 13.0 not for sm_70, and a driver cannot
//! load the output of a later major version than its own.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use libloading::Library;

use super::libraries;
use crate::{Error, Result};

const NAMES: &[&str] = match cfg!(windows) {
    true => &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll"],
    false => &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"],
};

type Program = *mut c_void;
type Strings = *const *const c_char;
/// A function that gives the size of a program's result, and one that copies it.
type Getter = (
    unsafe extern "C" fn(Program, *mut usize) -> c_int,
    unsafe extern "C" fn(Program, *mut u8) -> c_int,
);

/// What a copy of NVRTC can do.
#[derive(Clone)]
pub(super) struct Abilities {
    pub version: (i32, i32),
    /// The compute capabilities that it compiles for, as in 86.
    architectures: Vec<i32>,
}

impl Abilities {
    /// The architecture to compile for, or why there is none. Code for a lower minor version runs too.
    fn target(&self, capability: i32, driver: i32) -> Result<i32, String> {
        if self.version.0 > driver / 1000 {
            return Err(format!("needs a driver for CUDA {}", self.version.0));
        }
        let fitting = self
            .architectures
            .iter()
            .filter(|&&own| own / 10 == capability / 10 && own <= capability);
        fitting.max().copied().ok_or_else(|| format!("cannot compile for sm_{capability}"))
    }
}

pub(super) struct Nvrtc {
    path: PathBuf,
    pub abilities: Abilities,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    explain: unsafe extern "C" fn(c_int) -> *const c_char,
    image: Getter,
    log: Getter,
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.abilities.version;
        write!(f, "NVRTC {major}.{minor} ({})", self.path.display())
    }
}

impl Nvrtc {
    /// `None` if there is no such library, or if it is older than 11.2. It is never unloaded.
    fn open(path: &Path) -> Option<Self> {
        if path.is_absolute() {
            libraries::keep_beside(
                path,
                if cfg!(windows) { "nvrtc-builtins" } else { "libnvrtc-builtins.so." },
            );
        }
        // SAFETY: loading NVRTC has no condition, each function has its type from `nvrtc.h`, and
        // the list of architectures has the length that the library asks for.
        unsafe {
            let library: &Library = Box::leak(Box::new(Library::new(path).ok()?));
            macro_rules! function {
                ($name:literal $(as $type:ty)?) => { *library.get$(::<$type>)?($name).ok()? };
            }
            let (mut version, mut count) = ((0, 0), 0);
            function!("nvrtcVersion" as unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int)(
                &mut version.0,
                &mut version.1,
            );
            function!("nvrtcGetNumSupportedArchs" as unsafe extern "C" fn(*mut c_int) -> c_int)(
                &mut count,
            );
            let mut architectures = vec![0; count as usize];
            function!("nvrtcGetSupportedArchs" as unsafe extern "C" fn(*mut c_int) -> c_int)(
                architectures.as_mut_ptr(),
            );
            Some(Self {
                path: path.into(),
                abilities: Abilities { version, architectures },
                create: function!("nvrtcCreateProgram"),
                compile: function!("nvrtcCompileProgram"),
                destroy: function!("nvrtcDestroyProgram"),
                explain: function!("nvrtcGetErrorString"),
                image: (function!("nvrtcGetCUBINSize"), function!("nvrtcGetCUBIN")),
                log: (function!("nvrtcGetProgramLogSize"), function!("nvrtcGetProgramLog")),
            })
        }
    }
}

/// Every copy, each loaded only when it is asked for: first those on the system's search path.
pub(super) fn all() -> impl Iterator<Item = Nvrtc> {
    let installed = std::iter::once(NAMES).flat_map(libraries::installed);
    let mut seen = Vec::new();
    let opened =
        NAMES.iter().map(PathBuf::from).chain(installed).filter_map(|path| Nvrtc::open(&path));
    opened.filter(move |own| {
        let address = own.compile as usize;
        let is_new = !seen.contains(&address);
        seen.push(address);
        is_new
    })
}

/// What to install for a GPU and a driver.
fn advice(capability: i32, driver: i32) -> &'static str {
    match (capability, driver) {
        (_, ..12000) => "update the driver to one for CUDA 12 or later",
        (75.., 13000..) => "install one with `pip install nvidia-cuda-nvrtc nvidia-cublas`",
        _ => "install one with `pip install --upgrade nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12`",
    }
}

/// A copy of NVRTC, and the architecture that it compiles for.
pub(super) struct Compiler {
    pub library: Nvrtc,
    pub target: i32,
}

impl Compiler {
    /// The first copy that suits a GPU of this compute capability, and a driver for this version
    /// of CUDA, as in 12040. The choice holds for the rest of the process.
    pub fn choose(capability: i32, driver: i32) -> Result<Arc<Self>> {
        static CHOSEN: Mutex<Vec<(i32, Arc<Compiler>)>> = Mutex::new(Vec::new());
        let mut chosen = CHOSEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = chosen.iter().find(|own| own.0 == capability) {
            return Ok(known.clone());
        }
        let mut refused = String::new();
        for library in all() {
            match library.abilities.target(capability, driver) {
                Ok(target) => {
                    let compiler = Arc::new(Self { library, target });
                    chosen.push((capability, compiler.clone()));
                    return Ok(compiler);
                }
                Err(why) => refused += &format!("{library} {why}; "),
            }
        }
        let missing = format!(
            "no run-time compiler (libnvrtc) suits this GPU: {refused}{}",
            advice(capability, driver)
        );
        Err(Error::CudaUnavailable { missing })
    }

    /// Whether it was found off the search path, as pip installs it beside a cuBLAS of its version.
    pub fn is_apart(&self) -> bool {
        self.library.path.is_absolute()
    }

    /// A cubin rather than PTX, which an older driver could refuse.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let failed = |problem: String| Error::Cuda { call: "nvrtcCompileProgram", problem };
        let text = |text: &str| CString::new(text).map_err(|error| failed(error.to_string()));
        let (source, architecture) =
            (text(source)?, text(&format!("--gpu-architecture=sm_{}", self.target))?);
        let (options, nvrtc) = ([architecture.as_ptr(), c"--std=c++17".as_ptr()], &self.library);
        // SAFETY: the program lives until it is destroyed here, the strings outlive it, and each
        // result has the size that it asked for.
        unsafe {
            let check = |code| {
                if code == 0 {
                    Ok(())
                } else {
                    Err(CStr::from_ptr((nvrtc.explain)(code)).to_string_lossy().into_owned())
                }
            };
            let mut program = ptr::null_mut();
            check((nvrtc.create)(
                &mut program,
                source.as_ptr(),
                c"fusegraph.cu".as_ptr(),
                0,
                ptr::null(),
                ptr::null(),
            ))
            .map_err(failed)?;
            let fetch = |(measure, copy): Getter| {
                let mut size = 0;
                check(measure(program, &mut size))?;
                let mut bytes = vec![0; size];
                check(copy(program, bytes.as_mut_ptr())).map(|()| bytes)
            };
            let image = check((nvrtc.compile)(program, 2, options.as_ptr()))
                .and_then(|()| fetch(nvrtc.image));
            let image = image.map_err(|error| {
                failed(format!(
                    "{error}\n{}",
                    String::from_utf8_lossy(&fetch(nvrtc.log).unwrap_or_default())
                ))
            });
            (nvrtc.destroy)(&mut program);
            image
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Abilities;

    #[test]
    fn a_compiler_must_suit_the_gpu_and_the_driver() {
        let old = Abilities {
            version: (12, 1),
            architectures: vec![50, 60, 70, 72, 75, 80, 86, 87, 89, 90],
        };
        let new = Abilities { version: (13, 0), architectures: vec![75, 80, 86, 90, 100, 120] };
        assert_eq!(old.target(70, 13000), Ok(70));
        assert_eq!(old.target(120, 13000), Err("cannot compile for sm_120".into()));
        assert_eq!(new.target(70, 13000), Err("cannot compile for sm_70".into()));
        assert_eq!(new.target(121, 13000), Ok(120));
        assert_eq!(new.target(90, 12080), Err("needs a driver for CUDA 13".into()));
        assert!(
            super::advice(70, 13000).contains("-cu12")
                && !super::advice(120, 13000).contains("-cu12")
        );
    }
}
