//! Memory and timeline semaphores that another API, device or process holds too.

mod descriptor;
mod memory;
mod semaphore;

use std::ffi::CStr;
use std::fmt;

use ash::vk::{self, ExternalMemoryHandleTypeFlags as Memory, ExternalSemaphoreHandleTypeFlags as Signal};

use crate::vulkan::{Driver, USAGE};
use crate::{Device, Error, Result};
pub(crate) use memory::SharedBlock;
pub use memory::SharedMemory;
pub use semaphore::Semaphore;

/// What a file descriptor, or a handle of Windows, stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    MemoryFd,
    DmaBuf,
    MemoryWin32,
    D3D12Resource,
    D3D12Heap,
    SemaphoreFd,
    SemaphoreWin32,
    D3D12Fence,
}

#[derive(Clone, Copy)]
enum Object {
    Memory(Memory),
    Semaphore(Signal),
}

/// What a device can do with one kind of handle.
#[derive(Clone, Copy, Debug, Default)]
pub struct Support {
    pub imports: bool,
    pub exports: bool,
    /// Such memory holds one buffer and nothing else.
    needs_dedicated: bool,
}

impl HandleKind {
    /// Its name in messages, its extension, and its type in Vulkan.
    fn facts(self) -> (&'static str, &'static CStr, Object) {
        use HandleKind::*;
        use ash::{ext, khr};
        let (memory_win32, signal_win32) = (khr::external_memory_win32::NAME, khr::external_semaphore_win32::NAME);
        let (memory_fd, signal_fd) = (khr::external_memory_fd::NAME, khr::external_semaphore_fd::NAME);
        match self {
            MemoryFd => ("an opaque file descriptor of memory", memory_fd, Object::Memory(Memory::OPAQUE_FD)),
            DmaBuf => ("a dma-buf", ext::external_memory_dma_buf::NAME, Object::Memory(Memory::DMA_BUF_EXT)),
            MemoryWin32 => ("an opaque Windows handle of memory", memory_win32, Object::Memory(Memory::OPAQUE_WIN32)),
            D3D12Resource => ("a D3D12 resource", memory_win32, Object::Memory(Memory::D3D12_RESOURCE)),
            D3D12Heap => ("a D3D12 heap", memory_win32, Object::Memory(Memory::D3D12_HEAP)),
            SemaphoreFd => {
                ("a file descriptor of a timeline semaphore", signal_fd, Object::Semaphore(Signal::OPAQUE_FD))
            }
            SemaphoreWin32 => {
                ("a Windows handle of a timeline semaphore", signal_win32, Object::Semaphore(Signal::OPAQUE_WIN32))
            }
            D3D12Fence => ("a D3D12 fence", signal_win32, Object::Semaphore(Signal::D3D12_FENCE)),
        }
    }

    fn is_descriptor(self) -> bool {
        matches!(self, HandleKind::MemoryFd | HandleKind::DmaBuf | HandleKind::SemaphoreFd)
    }

    /// Fails unless the device can import it, or else export it.
    fn require(self, driver: &Driver, is_import: bool) -> Result<Support> {
        crate::ensure_not_forked()?;
        let (support, extension) = (self.support(driver), self.facts().1);
        let (can, verb) = if is_import { (support.imports, "import") } else { (support.exports, "export") };
        let cause = match driver.adapter.features.has(extension) {
            true => "its driver does not offer that".to_owned(),
            false => format!("it lacks {}", extension.to_string_lossy()),
        };
        can.then_some(support).ok_or_else(|| Error::Invalid(format!("the device cannot {verb} {self}: {cause}")))
    }

    fn support(self, driver: &Driver) -> Support {
        let ((_, extension, object), instance, physical) =
            (self.facts(), &driver.instance.raw, driver.adapter.physical);
        match object {
            _ if !driver.adapter.features.has(extension) => Support::default(),
            Object::Memory(handle_type) => {
                let info = vk::PhysicalDeviceExternalBufferInfo::default().usage(USAGE).handle_type(handle_type);
                let mut found = vk::ExternalBufferProperties::default();
                // SAFETY: a plain query.
                unsafe { instance.get_physical_device_external_buffer_properties(physical, &info, &mut found) };
                let has = |feature| found.external_memory_properties.external_memory_features.contains(feature);
                Support {
                    imports: has(vk::ExternalMemoryFeatureFlags::IMPORTABLE),
                    exports: has(vk::ExternalMemoryFeatureFlags::EXPORTABLE),
                    needs_dedicated: has(vk::ExternalMemoryFeatureFlags::DEDICATED_ONLY)
                        || self == HandleKind::D3D12Resource,
                }
            }
            Object::Semaphore(handle_type) => {
                let mut timeline = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
                let info = vk::PhysicalDeviceExternalSemaphoreInfo::default().handle_type(handle_type);
                let (info, mut found) = (info.push_next(&mut timeline), vk::ExternalSemaphoreProperties::default());
                // SAFETY: a plain query.
                unsafe { instance.get_physical_device_external_semaphore_properties(physical, &info, &mut found) };
                let has = |feature| found.external_semaphore_features.contains(feature);
                Support {
                    imports: has(vk::ExternalSemaphoreFeatureFlags::IMPORTABLE),
                    exports: has(vk::ExternalSemaphoreFeatureFlags::EXPORTABLE),
                    needs_dedicated: false,
                }
            }
        }
    }

    /// Calls `import` with a handle that the driver may keep. The caller's stays open either way.
    fn lend<T>(self, handle: isize, least_len: u64, import: impl FnOnce(isize) -> Result<T>) -> Result<T> {
        let imported = match handle {
            _ if self.is_descriptor() => descriptor::lend(handle, least_len, import),
            0 | -1 => Err(Error::Invalid("the handle is null or invalid".into())),
            _ => import(handle),
        };
        imported.map_err(|error| match error {
            Error::Invalid(cause) => Error::Invalid(format!("cannot import {self}: {cause}")),
            Error::Vulkan { call, result } => Error::Invalid(format!(
                "cannot import {self}: the driver refuses it ({call} gave {result:?}); check its kind and size, and \
                 that it comes from the same GPU and driver"
            )),
            error => error,
        })
    }
}

impl fmt::Display for HandleKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.facts().0)
    }
}

impl Device {
    pub fn support_for(&self, kind: HandleKind) -> Support {
        kind.support(&self.driver)
    }

    /// How CUDA, OpenGL and other Vulkan instances know the same GPU.
    pub fn uuid(&self) -> [u8; 16] {
        self.driver.adapter.extras.uuid
    }
}
