//! The kernels that ORT puts between its CPU nodes and our partitions. Its own leave the data on the host.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use crate::Result;
use crate::memory;
use crate::name::Name;
use crate::ort::sys::*;
use crate::ort::{self, guard};

pub struct KernelRegistry(*mut OrtKernelRegistry);

impl KernelRegistry {
    pub fn new(name: Name) -> Result<KernelRegistry> {
        // SAFETY: ORT returns a new registry, which `Drop` releases.
        let registry = KernelRegistry(unsafe { get!(ep.CreateKernelRegistry()) }?);
        registry.add(name, c"MemcpyFromHost", OrtMemTypeCPUInput, OrtMemTypeDefault)?;
        registry.add(name, c"MemcpyToHost", OrtMemTypeDefault, OrtMemTypeCPUOutput)?;
        Ok(registry)
    }

    pub fn as_ptr(&self) -> *const OrtKernelRegistry {
        self.0
    }

    fn add(&self, name: Name, op_type: &CStr, input: OrtMemType, output: OrtMemType) -> Result<()> {
        // SAFETY: the builder and the definition are ours until released, and the registry copies the definition.
        unsafe {
            let builder = get!(ep.CreateKernelDefBuilder())?;
            let build = || {
                call!(ep.KernelDefBuilder_SetOperatorType(builder, op_type.as_ptr()))?;
                call!(ep.KernelDefBuilder_SetDomain(builder, c"".as_ptr()))?;
                call!(ep.KernelDefBuilder_SetSinceVersion(builder, 1, 1))?;
                call!(ep.KernelDefBuilder_SetExecutionProvider(builder, name.text().as_ptr()))?;
                call!(ep.KernelDefBuilder_SetInputMemType(builder, 0, input))?;
                call!(ep.KernelDefBuilder_SetOutputMemType(builder, 0, output))?;
                get!(ep.KernelDefBuilder_Build(builder))
            };
            let definition = build();
            function!(ep.ReleaseKernelDefBuilder)(builder);
            let definition = definition?;
            let added = call!(ep.KernelRegistry_AddKernel(self.0, definition, Some(create), null_mut()));
            function!(ep.ReleaseKernelDef)(definition);
            added
        }
    }
}

impl Drop for KernelRegistry {
    fn drop(&mut self) {
        // SAFETY: the registry is ours.
        unsafe { function!(ep.ReleaseKernelRegistry)(self.0) }
    }
}

unsafe extern "C" fn create(
    _: *mut c_void,
    _: *const OrtKernelInfo,
    kernel: *mut *mut OrtKernelImpl,
) -> *mut OrtStatus {
    let memcpy = OrtKernelImpl {
        ort_version_supported: ORT_API_VERSION,
        Compute: Some(compute),
        Release: Some(release),
        ..Default::default()
    };
    // SAFETY: ORT passes a place for the kernel.
    unsafe { kernel.write(Box::into_raw(Box::new(memcpy))) };
    null_mut()
}

unsafe extern "C" fn compute(_: *mut OrtKernelImpl, context: *mut OrtKernelContext) -> *mut OrtStatus {
    guard(|| {
        // SAFETY: the context outlives the call.
        let context = unsafe { &*context };
        let source = context.input(0)?;
        let target = context.output(0, source.layout()?.1)?;
        // SAFETY: the target is the kernel's output.
        unsafe { memory::copy(source, target) }
    })
}

unsafe extern "C" fn release(kernel: *mut OrtKernelImpl) {
    // SAFETY: ORT gives back what `create` made.
    unsafe { ort::release(kernel) }
}
