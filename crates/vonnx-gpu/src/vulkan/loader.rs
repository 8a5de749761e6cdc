//! Loads the Vulkan loader, and keeps drivers' code in the process.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::{Error, Result};

pub const INSTALL_DRIVER: &str = if cfg!(windows) {
    "install the current graphics driver from your GPU's maker"
} else {
    "install your GPU's Vulkan driver: NVIDIA's own, or mesa-vulkan-drivers for AMD, Intel and software rendering"
};

const INSTALL_LOADER: &str = if cfg!(windows) {
    INSTALL_DRIVER
} else {
    "install libvulkan1 (Debian, Ubuntu), vulkan-loader (Fedora) or vulkan-icd-loader (Arch), and a Vulkan driver"
};

/// The loader stays loaded. By itself it holds no thread and no GPU memory.
pub fn entry() -> Result<ash::Entry> {
    static ENTRY: OnceLock<ash::Entry> = OnceLock::new();
    if let Some(entry) = ENTRY.get() {
        return Ok(entry.clone());
    }
    // SAFETY: this is the system's Vulkan loader, whose initialisers may run on any thread.
    let entry = unsafe { ash::Entry::load() }
        .map_err(|cause| Error::NoVulkan(format!("the Vulkan loader was not found ({cause}): {INSTALL_LOADER}")))?;
    Ok(ENTRY.get_or_init(|| entry).clone())
}

/// Makes or destroys an instance or a device, one at a time. These calls change a driver's process-wide state, and the
/// last session may be closing on one thread while the next opens on another.
pub fn exclusively<T>(call: impl FnOnce() -> T) -> T {
    static LOCK: Mutex<()> = Mutex::new(());
    let _alone = LOCK.lock();
    call()
}

/// Stops the loader from unloading drivers along with an instance: after NVIDIA's has been unloaded 30 times, no
/// further instance can be made.
#[cfg(target_os = "linux")]
pub fn pin_drivers() {
    use std::ffi::{CStr, CString, c_int, c_void};

    unsafe extern "C" fn collect(library: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid entry, and `paths` is the vector below.
        unsafe {
            if !(*library).dlpi_name.is_null() {
                (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).to_owned());
            }
        }
        0
    }

    let mut paths: Vec<CString> = Vec::new();
    // SAFETY: the callback only appends to `paths`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut paths).cast()) };
    for path in paths.iter().filter(|path| !path.is_empty()) {
        let already_loaded = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: RTLD_NOLOAD runs no initialiser. A pinned library's handle is never closed, and any other's once.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), already_loaded);
            if library.is_null() {
                continue;
            }
            if !libc::dlsym(library, c"vk_icdGetInstanceProcAddr".as_ptr()).is_null() {
                libc::dlopen(path.as_ptr(), already_loaded | libc::RTLD_NODELETE);
            }
            libc::dlclose(library);
        }
    }
    // SAFETY: this only clears the error that a failed look-up left, which other code could take for its own.
    unsafe { libc::dlerror() };
}

#[cfg(not(target_os = "linux"))]
pub fn pin_drivers() {}
