use std::ffi::{CStr, CString, c_void};
use std::sync::atomic::Ordering;

use ash::vk;

use super::loader::{self, INSTALL_DRIVER};
use crate::error::During;
use crate::findings::Findings;
use crate::fork::InUse;
use crate::{Error, Result};

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// What `VONNX_VALIDATE` asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Validation {
    Off,
    Auditor,
    AuditorAndLayers,
}

impl Validation {
    fn from_environment() -> Result<Validation> {
        match std::env::var("VONNX_VALIDATE").unwrap_or_default().as_str() {
            "" | "0" => Ok(Validation::Off),
            "audit" => Ok(Validation::Auditor),
            "1" => Ok(Validation::AuditorAndLayers),
            other => Err(Error::Invalid(format!("VONNX_VALIDATE is {other:?}: expected 0, 1 or audit"))),
        }
    }
}

pub struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    /// The highest version that devices of this instance may be used at.
    pub api_version: u32,
    pub wants_auditor: bool,
    /// Boxed because the messenger holds its address.
    pub findings: Box<Findings>,
    messenger: Option<vk::DebugUtilsMessengerEXT>,
    owned: bool,
    _in_use: InUse,
}

impl Instance {
    pub fn new() -> Result<Instance> {
        let (_in_use, validation) = (InUse::new()?, Validation::from_environment()?);
        let with_layers = validation == Validation::AuditorAndLayers;
        let entry = loader::entry()?;
        let api_version = vk::API_VERSION_1_3;
        let raw = loader::exclusively(|| create(&entry, api_version, with_layers).inspect(|_| loader::pin_drivers()))?;
        crate::switches::INSTANCES.fetch_add(1, Ordering::Relaxed);
        let wants_auditor = validation != Validation::Off;
        let mut instance = Instance {
            entry,
            raw,
            api_version,
            wants_auditor,
            findings: Box::default(),
            messenger: None,
            owned: true,
            _in_use,
        };
        if with_layers {
            instance.listen()?;
        }
        Ok(instance)
    }

    /// # Safety
    /// `raw` must be a live instance of the loader behind `get_instance_proc_addr`, and outlive the result.
    pub unsafe fn borrow(
        get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
        raw: vk::Instance,
        api_version: u32,
    ) -> Result<Instance> {
        let _in_use = InUse::new()?;
        let wants_auditor = Validation::from_environment()? != Validation::Off;
        // SAFETY: the caller vouches for the function and the handle.
        let (entry, raw) = unsafe {
            let entry = ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr });
            let raw = ash::Instance::load(entry.static_fn(), raw);
            (entry, raw)
        };
        Ok(Instance {
            entry,
            raw,
            api_version,
            wants_auditor,
            findings: Box::default(),
            messenger: None,
            owned: false,
            _in_use,
        })
    }

    pub fn physical_devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        // SAFETY: the instance is live.
        match unsafe { self.raw.enumerate_physical_devices() } {
            Ok(devices) if !devices.is_empty() => Ok(devices),
            Ok(_) | Err(vk::Result::ERROR_INITIALIZATION_FAILED) => {
                Err(Error::NoVulkan(format!("no Vulkan device was found: {INSTALL_DRIVER}")))
            }
            failure => failure.during("vkEnumeratePhysicalDevices"),
        }
    }

    /// Gives an object the name by which the validation layers speak of it, if they are on.
    ///
    /// # Safety
    /// `object` must be a live object of `device`, which no other thread is using.
    pub unsafe fn name(&self, device: &ash::Device, object: impl vk::Handle, name: &str) {
        let Some(Ok(name)) = self.messenger.map(|_| CString::new(name)) else { return };
        let info = vk::DebugUtilsObjectNameInfoEXT::default().object_handle(object).object_name(&name);
        // SAFETY: a messenger exists only with the extension, and the caller vouches for the object.
        let _ = unsafe { ash::ext::debug_utils::Device::new(&self.raw, device).set_debug_utils_object_name(&info) };
    }

    fn listen(&mut self) -> Result<()> {
        use vk::DebugUtilsMessageSeverityFlagsEXT as Severity;
        let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Severity::WARNING | Severity::ERROR)
            .message_type(vk::DebugUtilsMessageTypeFlagsEXT::VALIDATION)
            .pfn_user_callback(Some(on_message))
            .user_data((&raw const *self.findings).cast_mut().cast());
        // SAFETY: the extension is enabled, and `findings` outlives the messenger.
        let messenger = unsafe { self.debug_utils().create_debug_utils_messenger(&info, None) };
        self.messenger = Some(messenger.during("vkCreateDebugUtilsMessengerEXT")?);
        Ok(())
    }

    fn debug_utils(&self) -> ash::ext::debug_utils::Instance {
        ash::ext::debug_utils::Instance::new(&self.entry, &self.raw)
    }
}

fn create(entry: &ash::Entry, api_version: u32, with_layers: bool) -> Result<ash::Instance> {
    let (mut layers, mut extensions, mut flags) = (Vec::new(), Vec::new(), vk::InstanceCreateFlags::empty());
    if with_layers {
        layers.push(VALIDATION_LAYER.as_ptr());
        extensions.push(ash::ext::debug_utils::NAME.as_ptr());
    }
    if cfg!(target_vendor = "apple") {
        extensions.push(ash::khr::portability_enumeration::NAME.as_ptr());
        flags |= vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR;
    }
    let application = vk::ApplicationInfo::default().engine_name(c"vonnx").api_version(api_version);
    let info = vk::InstanceCreateInfo::default()
        .flags(flags)
        .application_info(&application)
        .enabled_layer_names(&layers)
        .enabled_extension_names(&extensions);
    // SAFETY: `info` and all that it points to outlive the call.
    unsafe { entry.create_instance(&info, None) }.map_err(|result| match result {
        vk::Result::ERROR_LAYER_NOT_PRESENT if with_layers => Error::Invalid(
            "VONNX_VALIDATE=1 needs Vulkan's validation layers: install vulkan-validationlayers, \
             or set VONNX_VALIDATE=audit for the hazard auditor alone"
                .into(),
        ),
        result => Error::NoVulkan(format!("no working Vulkan driver was found ({result:?}): {INSTALL_DRIVER}")),
    })
}

unsafe extern "system" fn on_message(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT,
    findings: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, and `findings` is the pointer that `listen` registered.
    let (message, findings) = unsafe { ((*data).message_as_c_str(), &*findings.cast::<Findings>()) };
    findings.add(message.unwrap_or_default().to_string_lossy().into_owned());
    vk::FALSE
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: each device holds its instance, so none is left.
        unsafe {
            if let Some(messenger) = self.messenger {
                self.debug_utils().destroy_debug_utils_messenger(messenger, None);
            }
            if self.owned {
                loader::exclusively(|| self.raw.destroy_instance(None));
            }
        }
    }
}
