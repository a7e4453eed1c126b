//! Where NVIDIA's libraries may be, besides the system's search path.

use std::env;
use std::path::{Path, PathBuf};

use libloading::Library;

/// The entries of a folder whose names start with `prefix`, the last in order first.
fn starting(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|own| own.file_name().to_string_lossy().starts_with(prefix));
    let mut paths = Vec::from_iter(named.map(|own| own.path()));
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// The library folders of toolkits, and of pip's `nvidia-*` packages in each Python on the path.
fn folders() -> Vec<PathBuf> {
    let listed = |name| Vec::from_iter(env::var_os(name).iter().flat_map(env::split_paths));
    let mut roots = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].map(listed).concat();
    roots.extend(listed("PATH").iter().filter_map(|programs| Some(programs.parent()?.into())));
    roots.extend(env::home_dir().map(|home| home.join(".local")));
    roots.extend(starting(Path::new("/usr/local"), "cuda"));
    // What a relative path finds would depend on the working directory.
    roots.retain(|root| root.is_absolute());
    let mut packages = Vec::new();
    for python in roots.iter().flat_map(|root| {
        starting(&root.join("lib"), "python3").into_iter().chain([root.join("Lib")])
    }) {
        packages.extend(
            ["site-packages", "dist-packages"]
                .iter()
                .flat_map(|name| starting(&python.join(name).join("nvidia"), "")),
        );
    }
    let inner: &[&str] =
        if cfg!(windows) { &["bin", "bin/x64", "bin/x86_64"] } else { &["lib64", "lib"] };
    let all =
        roots.iter().chain(&packages).flat_map(|root| inner.iter().map(|name| root.join(name)));
    listed("LD_LIBRARY_PATH").into_iter().filter(|own| own.is_absolute()).chain(all).collect()
}

/// The files of these names in those folders, each once.
pub(super) fn installed(names: &[&str]) -> Vec<PathBuf> {
    let mut seen = std::collections::BTreeSet::new();
    let all =
        folders().into_iter().flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    all.filter(|path| path.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
}

/// Loads the libraries beside `path` whose names start with `prefix`, for good. A library that
/// asks for one of them by name then finds it, although the folder is off the search path.
pub(super) fn keep_beside(path: &Path, prefix: &str) {
    for companion in path.parent().into_iter().flat_map(|folder| starting(folder, prefix)) {
        // SAFETY: loading NVIDIA's libraries has no condition.
        std::mem::forget(unsafe { Library::new(companion) });
    }
}

/// Loads an installed cuBLAS of this major version, for good, and says whether there is one.
pub(super) fn keep_cublas(major: i32) -> bool {
    let name = if cfg!(windows) {
        format!("cublas64_{major}.dll")
    } else {
        format!("libcublas.so.{major}")
    };
    installed(&[&name]).first().is_some_and(|path| {
        keep_beside(path, &name.replace("cublas", "cublasLt"));
        // SAFETY: as above.
        unsafe { Library::new(path) }.map(std::mem::forget).is_ok()
    })
}
