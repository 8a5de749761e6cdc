//! Memory and semaphores that another API, device or process holds too.

use std::fmt;

use vonnx_gpu::LeakOnFork;
use vonnx_gpu::ash::vk::Handle;

use super::{Buffer, Device};
use crate::{Error, Result};

/// What a file descriptor, or a `HANDLE` of Windows, stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HandleKind {
    /// Memory from Vulkan or CUDA, as an opaque file descriptor.
    MemoryFd,
    /// A Linux dma-buf, as decoders and cameras give.
    DmaBuf,
    /// Memory from Vulkan or CUDA, as an opaque NT handle.
    MemoryWin32,
    /// A committed D3D12 buffer, from `ID3D12Device::CreateSharedHandle`.
    D3D12Resource,
    /// A D3D12 heap, from the same.
    D3D12Heap,
    /// A Vulkan timeline semaphore, as an opaque file descriptor.
    SemaphoreFd,
    /// A Vulkan timeline semaphore, as an opaque NT handle.
    SemaphoreWin32,
    /// A D3D12 fence, from `ID3D12Device::CreateSharedHandle`.
    D3D12Fence,
}

impl HandleKind {
    fn to_gpu(self) -> vonnx_gpu::HandleKind {
        use vonnx_gpu::HandleKind as Kind;
        match self {
            HandleKind::MemoryFd => Kind::MemoryFd,
            HandleKind::DmaBuf => Kind::DmaBuf,
            HandleKind::MemoryWin32 => Kind::MemoryWin32,
            HandleKind::D3D12Resource => Kind::D3D12Resource,
            HandleKind::D3D12Heap => Kind::D3D12Heap,
            HandleKind::SemaphoreFd => Kind::SemaphoreFd,
            HandleKind::SemaphoreWin32 => Kind::SemaphoreWin32,
            HandleKind::D3D12Fence => Kind::D3D12Fence,
        }
    }
}

/// One allocation, as the API that made it describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedMemory {
    /// What `handle` is.
    pub kind: HandleKind,
    /// The file descriptor or the `HANDLE`.
    pub handle: isize,
    /// The size of the whole allocation, in bytes.
    pub size: u64,
    /// The bit of its Vulkan memory type. With 0, it has the first type that is local to the device.
    pub memory_type_bits: u32,
    /// It was allocated with `VkMemoryDedicatedAllocateInfo`.
    pub is_dedicated: bool,
}

impl SharedMemory {
    /// An allocation of the usual memory type that is not dedicated.
    pub fn new(kind: HandleKind, handle: isize, size: u64) -> SharedMemory {
        SharedMemory { kind, handle, size, memory_type_bits: 0, is_dedicated: false }
    }
}

/// A timeline semaphore or a D3D12 fence. Dropping it waits until its waits and signals have been carried out.
pub struct Semaphore(LeakOnFork<vonnx_gpu::Semaphore>);

impl Device {
    /// How CUDA, OpenGL and other Vulkan instances know the same GPU.
    pub fn uuid(&self) -> [u8; 16] {
        self.0.device.uuid()
    }

    /// Whether [`Device::import_memory`] or [`Device::import_semaphore`] takes this kind of handle.
    pub fn can_import(&self, kind: HandleKind) -> bool {
        self.0.device.support_for(kind.to_gpu()).imports
    }

    /// Whether [`Device::export_memory`] or [`Device::export_semaphore`] gives this kind of handle.
    pub fn can_export(&self, kind: HandleKind) -> bool {
        self.0.device.support_for(kind.to_gpu()).exports
    }

    /// Uses another API's allocation in place. The handle stays yours, and you may close it at once.
    ///
    /// # Safety
    /// - `memory` describes the handle truly. A driver refuses only some false descriptions.
    /// - Nothing else uses the memory while vonnx writes it, or writes it while vonnx reads it. Order the two with
    ///   a [`Semaphore`], or wait for the other's work before each call.
    pub unsafe fn import_memory(&self, memory: &SharedMemory) -> Result<Buffer> {
        let SharedMemory { kind, handle, size, memory_type_bits, is_dedicated } = *memory;
        let memory = vonnx_gpu::SharedMemory { kind: kind.to_gpu(), handle, size, memory_type_bits, is_dedicated };
        // SAFETY: the caller makes the same promises.
        Ok(self.buffer(unsafe { vonnx_gpu::Buffer::import(&self.0.device, &memory) }.map_err(Error::from_gpu)?))
    }

    /// A new buffer of `len` bytes, and its memory for another API to import. Close the handle, or give it away.
    pub fn export_memory(&self, kind: HandleKind, len: u64) -> Result<(Buffer, SharedMemory)> {
        let (buffer, memory) =
            vonnx_gpu::Buffer::export(&self.0.device, kind.to_gpu(), len).map_err(Error::from_gpu)?;
        let vonnx_gpu::SharedMemory { handle, size, memory_type_bits, is_dedicated, .. } = memory;
        Ok((self.buffer(buffer), SharedMemory { kind, handle, size, memory_type_bits, is_dedicated }))
    }

    /// Another API's semaphore or fence. The handle stays yours, and you may close it at once.
    ///
    /// # Safety
    /// The handle is of this kind, and not that of a binary semaphore.
    pub unsafe fn import_semaphore(&self, kind: HandleKind, handle: isize) -> Result<Semaphore> {
        // SAFETY: the caller makes the same promise.
        Semaphore::hold(unsafe { vonnx_gpu::Semaphore::import(&self.0.device, kind.to_gpu(), handle) })
    }

    /// A new semaphore at 0, and a handle for another API to import. Close the handle, or give it away.
    pub fn export_semaphore(&self, kind: HandleKind) -> Result<(Semaphore, isize)> {
        let (semaphore, handle) =
            vonnx_gpu::Semaphore::export(&self.0.device, kind.to_gpu()).map_err(Error::from_gpu)?;
        Ok((Semaphore(LeakOnFork::new(semaphore)), handle))
    }

    /// Your own `VkSemaphore`.
    ///
    /// # Safety
    /// It is a timeline semaphore of this device, and outlives the result.
    pub unsafe fn wrap_semaphore(&self, semaphore: u64) -> Result<Semaphore> {
        // SAFETY: the caller makes the same promises.
        Semaphore::hold(unsafe { vonnx_gpu::Semaphore::from_raw(&self.0.device, Handle::from_raw(semaphore)) })
    }
}

impl Semaphore {
    /// Has vonnx's later work on `buffers` wait, on the GPU, until the semaphore reaches `value`. It returns at once.
    ///
    /// From now until [`Semaphore::signal`], a call that uses one of them may return before its work is done.
    /// Submit the work that reaches `value` first, since some calls do have to wait for it.
    pub fn wait(&self, value: u64, buffers: &[&Buffer]) -> Result<()> {
        self.0.wait(value, &ranges(buffers)).map_err(Error::from_gpu)
    }

    /// Has the GPU raise the semaphore to `value` once vonnx's earlier work on `buffers` is done. It returns at once.
    pub fn signal(&self, value: u64, buffers: &[&Buffer]) -> Result<()> {
        self.0.signal(value, &ranges(buffers)).map_err(Error::from_gpu)
    }

    fn hold(made: vonnx_gpu::Result<vonnx_gpu::Semaphore>) -> Result<Semaphore> {
        made.map(LeakOnFork::new).map(Semaphore).map_err(Error::from_gpu)
    }
}

fn ranges(buffers: &[&Buffer]) -> Vec<vonnx_gpu::Buffer> {
    buffers.iter().map(|buffer| vonnx_gpu::Buffer::clone(&buffer.range)).collect()
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
