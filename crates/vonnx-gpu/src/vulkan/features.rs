//! The Vulkan features and extensions that vonnx needs or uses.

use std::ffi::{CStr, CString, c_void};

use ash::vk;

use super::Instance;

/// For other APIs' memory and semaphores.
const SHARING: [&CStr; 6] = [
    ash::khr::external_memory_fd::NAME,
    ash::khr::external_memory_win32::NAME,
    ash::khr::external_semaphore_fd::NAME,
    ash::khr::external_semaphore_win32::NAME,
    ash::ext::external_memory_dma_buf::NAME,
    ash::ext::queue_family_foreign::NAME,
];

pub const COOPMAT2: &CStr = c"VK_NV_cooperative_matrix2";
pub const BFLOAT16: &CStr = c"VK_KHR_shader_bfloat16";
const MIXED_DOTS: &CStr = c"VK_VALVE_shader_mixed_float_dot_product";

/// A structure of features that is newer than ash, by the number of its type and how many features it has.
#[repr(C)]
#[derive(Clone, Copy)]
struct NewFeatures<const TYPE: i32, const COUNT: usize> {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    features: [vk::Bool32; COUNT],
}

/// Workgroup scope, flexible dimensions, reductions, conversions, per-element operations, tensor addressing and block
/// loads.
type Coopmat2Features = NewFeatures<1_000_593_000, 7>;
/// The type, dot products and cooperative matrices.
type Bfloat16Features = NewFeatures<1_000_141_000, 3>;
/// Of f16 into f32, of f16 into f16, of bf16, and of float8.
type MixedDotFeatures = NewFeatures<1_000_673_000, 4>;

impl<const TYPE: i32, const COUNT: usize> Default for NewFeatures<TYPE, COUNT> {
    fn default() -> Self {
        Self { s_type: vk::StructureType::from_raw(TYPE), p_next: std::ptr::null_mut(), features: [vk::FALSE; COUNT] }
    }
}

impl<const TYPE: i32, const COUNT: usize> NewFeatures<TYPE, COUNT> {
    /// Takes over `link`, if that is one of these.
    ///
    /// # Safety
    /// `link` must point to a whole structure of the type that it names.
    unsafe fn absorb(&mut self, link: *const vk::BaseInStructure) {
        // SAFETY: the caller vouches for the pointer, and the type is checked first.
        unsafe {
            if (*link).s_type.as_raw() == TYPE {
                *self = link.cast::<Self>().read();
            }
        }
    }
}

// SAFETY: each alias above has the layout that its extension defines, and extends this structure.
unsafe impl<const TYPE: i32, const COUNT: usize> vk::ExtendsPhysicalDeviceFeatures2 for NewFeatures<TYPE, COUNT> {}

/// A set of features: those that a device has, or those that are enabled on it.
#[derive(Clone, Default)]
pub struct Features {
    pub api_version: u32,
    pub extensions: Vec<CString>,
    pub core: vk::PhysicalDeviceFeatures,
    pub v11: vk::PhysicalDeviceVulkan11Features<'static>,
    pub v12: vk::PhysicalDeviceVulkan12Features<'static>,
    pub size_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    pub maintenance4: vk::PhysicalDeviceMaintenance4Features<'static>,
    pub dot_product: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    pub coopmat: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    coopmat2: Coopmat2Features,
    bfloat16: Bfloat16Features,
    mixed_dots: MixedDotFeatures,
    inspection: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'static>,
}

// SAFETY: the only pointers are the chain's links, which are followed only inside `with_chain`, where they are set.
unsafe impl Send for Features {}
// SAFETY: as above.
unsafe impl Sync for Features {}

macro_rules! copy_fields {
    ($from:expr => $to:expr; $($field:ident),+) => {{ $($to.$field = $from.$field;)+ }};
}

impl Features {
    /// What a device of Vulkan 1.2 or later supports.
    pub fn supported(instance: &Instance, physical: vk::PhysicalDevice, api_version: u32) -> Features {
        // SAFETY: the handle belongs to the instance.
        let listed = unsafe { instance.raw.enumerate_device_extension_properties(physical) }.unwrap_or_default();
        let extensions = listed.iter().filter_map(|e| e.extension_name_as_c_str().ok()).map(CString::from).collect();
        let mut features = Features { api_version, extensions, ..Features::default() };
        // SAFETY: the chain holds only structures that the device knows.
        features.with_chain(|chain| unsafe { instance.raw.get_physical_device_features2(physical, chain) });
        features
    }

    /// The part of these features that vonnx turns on, some only for callers' own shaders.
    /// Robust access stays off: it is slow, and blind to addresses.
    pub fn wanted(&self) -> Features {
        let mut names =
            vec![ash::khr::cooperative_matrix::NAME, ash::ext::memory_budget::NAME, ash::khr::portability_subset::NAME];
        names.extend(SHARING);
        names.extend(self.has_coopmat2().then_some(COOPMAT2));
        names.extend(self.has_bf16_matrices().then_some(BFLOAT16));
        names.extend(self.has_half_dot_products().then_some(MIXED_DOTS));
        names.extend((self.api_version < vk::API_VERSION_1_3).then_some(ash::ext::subgroup_size_control::NAME));
        let extensions = names.into_iter().filter(|name| self.has(name)).map(CString::from).collect();
        let mut wanted = Features { api_version: self.api_version, extensions, ..Features::default() };
        copy_fields!(self.core => wanted.core; shader_int16, shader_int64, shader_float64, sparse_binding,
            sparse_residency_buffer);
        copy_fields!(self.v11 => wanted.v11; storage_buffer16_bit_access, uniform_and_storage_buffer16_bit_access);
        copy_fields!(self.v12 => wanted.v12; buffer_device_address, timeline_semaphore, storage_buffer8_bit_access,
            uniform_and_storage_buffer8_bit_access, shader_int8, shader_float16, scalar_block_layout,
            uniform_buffer_standard_layout, shader_subgroup_extended_types, shader_buffer_int64_atomics,
            vulkan_memory_model, vulkan_memory_model_device_scope);
        copy_fields!(self.coopmat => wanted.coopmat; cooperative_matrix);
        copy_fields!(self => wanted; size_control, maintenance4, dot_product, coopmat2, bfloat16, mixed_dots);
        wanted
    }

    /// What was enabled on a device that was made with `info`.
    ///
    /// # Safety
    /// `info` and all that it points to must be valid.
    pub unsafe fn enabled_by(info: &vk::DeviceCreateInfo, api_version: u32) -> Features {
        let mut features = Features { api_version, ..Features::default() };
        // SAFETY: the caller vouches for each pointer, and each link begins with its type and the next link.
        unsafe {
            for index in 0..info.enabled_extension_count as usize {
                features.extensions.push(CStr::from_ptr(*info.pp_enabled_extension_names.add(index)).into());
            }
            features.core = info.p_enabled_features.as_ref().copied().unwrap_or_default();
            let mut link = info.p_next.cast::<vk::BaseInStructure>();
            while !link.is_null() {
                features.absorb(link);
                link = (*link).p_next;
            }
        }
        features
    }

    /// # Safety
    /// `link` must point to a whole structure of the type that it names.
    unsafe fn absorb(&mut self, link: *const vk::BaseInStructure) {
        // SAFETY: the caller vouches for the pointer.
        let s_type = unsafe { (*link).s_type };
        macro_rules! read {
            ($($source:ident => $body:expr),+ $(,)?) => {$(
                if s_type == <vk::$source as vk::TaggedStructure>::STRUCTURE_TYPE {
                    // SAFETY: the type was just checked.
                    let found = unsafe { link.cast::<vk::$source<'static>>().read() };
                    let apply: fn(&mut Features, vk::$source<'static>) = $body;
                    apply(self, found);
                }
            )+};
        }
        read! {
            PhysicalDeviceFeatures2 => |to, from| to.core = from.features,
            PhysicalDeviceVulkan11Features => |to, from| to.v11 = from,
            PhysicalDeviceVulkan12Features => |to, from| to.v12 = from,
            PhysicalDeviceVulkan13Features => |to, from| {
                copy_fields!(from => to.size_control; subgroup_size_control, compute_full_subgroups);
                copy_fields!(from => to.maintenance4; maintenance4);
                copy_fields!(from => to.dot_product; shader_integer_dot_product);
            },
            PhysicalDeviceSubgroupSizeControlFeatures => |to, from| to.size_control = from,
            PhysicalDeviceMaintenance4Features => |to, from| to.maintenance4 = from,
            PhysicalDeviceShaderIntegerDotProductFeatures => |to, from| to.dot_product = from,
            PhysicalDeviceCooperativeMatrixFeaturesKHR => |to, from| to.coopmat = from,
            PhysicalDevice16BitStorageFeatures => |to, from| copy_fields!(from => to.v11; storage_buffer16_bit_access),
            PhysicalDevice8BitStorageFeatures => |to, from| copy_fields!(from => to.v12; storage_buffer8_bit_access),
            PhysicalDeviceBufferDeviceAddressFeatures => |to, from| copy_fields!(from => to.v12; buffer_device_address),
            PhysicalDeviceTimelineSemaphoreFeatures => |to, from| copy_fields!(from => to.v12; timeline_semaphore),
            PhysicalDeviceShaderFloat16Int8Features =>
                |to, from| copy_fields!(from => to.v12; shader_float16, shader_int8),
            PhysicalDeviceShaderSubgroupExtendedTypesFeatures =>
                |to, from| copy_fields!(from => to.v12; shader_subgroup_extended_types),
            PhysicalDeviceVulkanMemoryModelFeatures =>
                |to, from| copy_fields!(from => to.v12; vulkan_memory_model, vulkan_memory_model_device_scope),
        }
        // SAFETY: the caller vouches for the pointer.
        unsafe {
            self.coopmat2.absorb(link);
            self.bfloat16.absorb(link);
            self.mixed_dots.absorb(link);
        }
    }

    /// Links the structures that this version and these extensions define.
    pub fn with_chain<T>(&mut self, call: impl FnOnce(&mut vk::PhysicalDeviceFeatures2) -> T) -> T {
        let is_1_3 = self.api_version >= vk::API_VERSION_1_3;
        let has_size_control = self.knows_size_control();
        let (has_coopmat, has_coopmat2) = (self.has(ash::khr::cooperative_matrix::NAME), self.has(COOPMAT2));
        let (has_bfloat16, can_inspect) = (self.has(BFLOAT16), self.can_inspect());
        let has_mixed_dots = self.has(MIXED_DOTS);
        let mut chain = vk::PhysicalDeviceFeatures2::default().features(self.core);
        macro_rules! link {
            ($($field:ident if $present:expr),+) => {$(
                self.$field.p_next = std::ptr::null_mut();
                if $present {
                    chain = chain.push_next(&mut self.$field);
                }
            )+};
        }
        link!(v11 if true, v12 if true, size_control if has_size_control, maintenance4 if is_1_3,
            dot_product if is_1_3, coopmat if has_coopmat, coopmat2 if has_coopmat2, bfloat16 if has_bfloat16,
            mixed_dots if has_mixed_dots, inspection if can_inspect);
        let result = call(&mut chain);
        self.core = chain.features;
        result
    }

    pub fn has(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|name| name.as_c_str() == extension)
    }

    /// Has the driver keep its statistics of pipelines, if it is one that can.
    pub fn add_inspection(&mut self, supported: &Features) {
        if supported.can_inspect() {
            self.extensions.push(ash::khr::pipeline_executable_properties::NAME.into());
            self.inspection = supported.inspection;
        }
    }

    pub fn can_inspect(&self) -> bool {
        self.has(ash::khr::pipeline_executable_properties::NAME)
    }

    pub fn knows_size_control(&self) -> bool {
        self.api_version >= vk::API_VERSION_1_3 || self.has(ash::ext::subgroup_size_control::NAME)
    }

    /// lavapipe names the extension but has only some of its features.
    pub fn has_coopmat2(&self) -> bool {
        self.has(COOPMAT2) && self.coopmat2.features == [vk::TRUE; 7]
    }

    pub fn has_bf16_matrices(&self) -> bool {
        self.has(BFLOAT16) && self.bfloat16.features[0] & self.bfloat16.features[2] == vk::TRUE
    }

    pub fn has_half_dot_products(&self) -> bool {
        self.has(MIXED_DOTS) && self.mixed_dots.features[0] == vk::TRUE
    }

    /// Whether shaders can load and store numbers of 8, 16 or 64 bits. If not, those are emulated.
    pub fn has_width(&self, bits: u32) -> bool {
        let feature = match bits {
            8 => self.v12.storage_buffer8_bit_access,
            16 => self.v11.storage_buffer16_bit_access,
            _ => self.core.shader_int64,
        };
        feature == vk::TRUE
    }

    /// The names of the features of the floor that are not in this set.
    pub fn missing(&self) -> Vec<&'static str> {
        let floor = [
            ("bufferDeviceAddress", self.v12.buffer_device_address),
            ("timelineSemaphore", self.v12.timeline_semaphore),
        ];
        floor.into_iter().filter(|&(_, present)| present == vk::FALSE).map(|(name, _)| name).collect()
    }
}
