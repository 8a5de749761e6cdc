//! Timeline semaphores that order vonnx's work on some buffers against another API's.

use std::fmt;
use std::sync::Arc;

use ash::vk::Handle;
use ash::{khr, vk};
use parking_lot::Mutex;

use super::{HandleKind, Object, SharedBlock};
use crate::buffer::Access;
use crate::error::During;
use crate::queue_loan::ensure_queues_are_usable;
use crate::vulkan::{Commands, Outside};
use crate::{Buffer, Device, Error, Result, Stream, StreamOptions};

/// Dropping it waits until its waits and signals have been carried out.
pub struct Semaphore {
    raw: vk::Semaphore,
    is_owned: bool,
    /// The highest value that we have asked the device to signal.
    signalled: Mutex<u64>,
    stream: Stream,
}

impl HandleKind {
    fn of_semaphore(self) -> Result<vk::ExternalSemaphoreHandleTypeFlags> {
        let Object::Semaphore(handle_type) = self.facts().2 else {
            return Err(Error::Invalid(format!("{self} is not a semaphore")));
        };
        Ok(handle_type)
    }
}

impl Semaphore {
    /// The handle stays the caller's, who may close it at once.
    ///
    /// # Safety
    /// If the handle is a semaphore's, that must be a timeline semaphore or a D3D12 fence of this GPU.
    pub unsafe fn import(device: &Arc<Device>, kind: HandleKind, handle: isize) -> Result<Semaphore> {
        let (driver, handle_type) = (&device.driver, kind.of_semaphore()?);
        kind.require(driver, true)?;
        let (semaphore, instance) = (Semaphore::new(device, Default::default())?, &driver.instance.raw);
        // SAFETY: the device has the extension, nothing uses the semaphore yet, and the caller vouches for the handle.
        kind.lend(handle, 0, |handle| unsafe {
            if kind.is_descriptor() {
                let info = vk::ImportSemaphoreFdInfoKHR::default().semaphore(semaphore.raw).handle_type(handle_type);
                let extension = khr::external_semaphore_fd::Device::new(instance, &driver.raw);
                extension.import_semaphore_fd(&info.fd(handle as i32)).during("vkImportSemaphoreFdKHR")
            } else {
                let info = vk::ImportSemaphoreWin32HandleInfoKHR::default().semaphore(semaphore.raw);
                let extension = khr::external_semaphore_win32::Device::new(instance, &driver.raw);
                let imported = extension.import_semaphore_win32_handle(&info.handle_type(handle_type).handle(handle));
                imported.during("vkImportSemaphoreWin32HandleKHR")
            }
        })?;
        driver.validated(Ok(semaphore))
    }

    /// A new one at 0, and a handle to it, which the caller must close or give away.
    pub fn export(device: &Arc<Device>, kind: HandleKind) -> Result<(Semaphore, isize)> {
        let (driver, handle_type) = (&device.driver, kind.of_semaphore()?);
        kind.require(driver, false)?;
        let (semaphore, instance) = (Semaphore::new(device, handle_type)?, &driver.instance.raw);
        // SAFETY: the device has the extension, and the semaphore was made for this kind of handle.
        let handle = unsafe {
            if kind.is_descriptor() {
                let info = vk::SemaphoreGetFdInfoKHR::default().semaphore(semaphore.raw).handle_type(handle_type);
                let extension = khr::external_semaphore_fd::Device::new(instance, &driver.raw);
                extension.get_semaphore_fd(&info).during("vkGetSemaphoreFdKHR")? as isize
            } else {
                let info =
                    vk::SemaphoreGetWin32HandleInfoKHR::default().semaphore(semaphore.raw).handle_type(handle_type);
                let extension = khr::external_semaphore_win32::Device::new(instance, &driver.raw);
                extension.get_semaphore_win32_handle(&info).during("vkGetSemaphoreWin32HandleKHR")?
            }
        };
        driver.validated(Ok((semaphore, handle)))
    }

    /// # Safety
    /// `raw` must be a timeline semaphore of `device` that outlives the result.
    pub unsafe fn from_raw(device: &Arc<Device>, raw: vk::Semaphore) -> Result<Semaphore> {
        if raw.is_null() {
            return Err(Error::Invalid("the VkSemaphore to wrap is null".into()));
        }
        let stream = Stream::new(device, StreamOptions::default())?;
        Ok(Semaphore { raw, is_owned: false, signalled: Mutex::default(), stream })
    }

    fn new(device: &Arc<Device>, exports: vk::ExternalSemaphoreHandleTypeFlags) -> Result<Semaphore> {
        let stream = Stream::new(device, StreamOptions::default())?;
        Ok(Semaphore {
            raw: device.driver.new_semaphore(exports)?,
            is_owned: true,
            signalled: Mutex::default(),
            stream,
        })
    }

    /// Has all later work on `buffers` wait, on the device, until the semaphore reaches `value`.
    ///
    /// They are then *acquired*: until [`Semaphore::signal`], a run or a copy that uses one may return before it is done.
    pub fn wait(&self, value: u64, buffers: &[Buffer]) -> Result<()> {
        self.current_value_near(value)?;
        self.hand_over(Outside::Wait(self.raw, value), buffers)
    }

    /// Has the device raise the semaphore to `value` once all earlier work on `buffers` is done.
    pub fn signal(&self, value: u64, buffers: &[Buffer]) -> Result<()> {
        let current = self.current_value_near(value)?;
        let mut signalled = self.signalled.lock();
        let highest = current.max(*signalled);
        if value <= highest {
            return Err(Error::Invalid(format!(
                "a semaphore only rises, so it cannot be set to {value} after {highest}"
            )));
        }
        self.hand_over(Outside::Signal(self.raw, value), buffers).map(|()| *signalled = value)
    }

    /// Fails if `value` is further ahead than the device can count.
    fn current_value_near(&self, value: u64) -> Result<u64> {
        ensure_queues_are_usable()?;
        let driver = &self.stream.device().driver;
        // SAFETY: the semaphore is live.
        let current =
            driver.note("vkGetSemaphoreCounterValue", unsafe { driver.raw.get_semaphore_counter_value(self.raw) })?;
        let most = driver.adapter.extras.max_timeline_difference;
        if value.saturating_sub(current) > most {
            return Err(Error::Invalid(format!(
                "the value {value} is more than {most} ahead of the semaphore's, {current}"
            )));
        }
        Ok(current)
    }

    fn hand_over(&self, outside: Outside, buffers: &[Buffer]) -> Result<()> {
        buffers.iter().try_for_each(|buffer| self.stream.ensure_same_device(buffer))?;
        let (device, acquires) = (self.stream.device(), matches!(outside, Outside::Wait(..)));
        let driver = &device.driver;
        device.memory.reclaim();
        let mut commands = Commands::new(driver, 1)?;
        commands.record(0, |encoder| {
            let changing = buffers.iter().filter(|buffer| !(acquires && buffer.is_acquired()));
            for SharedBlock { block, other_family } in changing.filter_map(Buffer::shared_block) {
                encoder.transfer_ownership(&block.span, *other_family, acquires);
            }
            Ok(())
        })?;

        let (ordering, mut waits) = (device.ordering.lock(), Vec::new());
        buffers.iter().for_each(|buffer| buffer.add_waits(Access::Write, &mut waits));
        let done = driver.submit_with(&self.stream.lanes()[0], &waits, &[&commands[0]], &[], Some(outside))?;
        for buffer in buffers {
            buffer.note_use(Access::Write, &done);
            buffer.set_acquired(acquires);
        }
        drop(ordering);
        device.memory.retire(vec![done], commands);
        driver.validated(Ok(()))
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Semaphore({:#x})", self.raw.as_raw())
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        let driver = &self.stream.device().driver;
        // Mesa still touches a submission's semaphores just after signalling them, so one more submission must pass.
        let last = ensure_queues_are_usable().and_then(|()| driver.submit(&self.stream.lanes()[0], &[], &[], &[]));
        let is_idle = last.and_then(|last| driver.wait(&last)).is_ok();
        match self.is_owned {
            // SAFETY: nothing of ours uses it any longer.
            true if is_idle => unsafe { driver.raw.destroy_semaphore(self.raw, None) },
            true => driver.keep_semaphore(self.raw),
            false => drop(self.stream.synchronize()),
        }
    }
}
