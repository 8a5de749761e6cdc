//! Reads the properties that are spread over Vulkan's extension structures.

use std::ffi::{CStr, c_void};

use ash::vk;
use vonnx_profiles::{Class, Driver, Identity};

use super::{Features, Instance, OfferedControls};

/// `VkPhysicalDeviceCooperativeMatrix2PropertiesNV`, which is newer than ash.
#[repr(C)]
struct Coopmat2Properties {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    max_workgroup_size: u32,
    max_dimension: u32,
    reserved_shared_bytes: u32,
}

// SAFETY: the structure has the layout that the extension defines, and extends this one.
unsafe impl vk::ExtendsPhysicalDeviceProperties2 for Coopmat2Properties {}

#[derive(Clone, Default)]
pub struct Extras {
    pub(super) driver: String,
    pub(super) luid: Option<u64>,
    pub uuid: [u8; 16],
    pub max_timeline_difference: u64,
    driver_id: vk::DriverId,
    mesa_version: Option<[u32; 2]>,
    pub float_controls: OfferedControls,
    pub max_allocation: u64,
    pub max_buffer: u64,
    /// A pipeline may ask for a subgroup size.
    pub(super) can_require_subgroup_size: bool,
    /// The smallest and the largest.
    pub subgroup_sizes: [u32; 2],
    /// In a workgroup whose subgroup size is asked for.
    pub max_subgroups: u32,
    pub(super) default_subgroup_size: u32,
    pub(super) subgroup_operations: vk::SubgroupFeatureFlags,
    pub(super) coopmat2_reserved_shared_bytes: u32,
    pub(super) compute_units: u32,
    pub(super) has_fast_byte_dot_products: bool,
    has_mixed_dot_products: bool,
    resident_subgroups: u32,
}

impl Extras {
    pub(super) fn new(instance: &Instance, physical: vk::PhysicalDevice, supported: &Features) -> Extras {
        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut sizes = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        let mut maintenance4 = vk::PhysicalDeviceMaintenance4Properties::default();
        let mut dot_products = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut coopmat2 = Coopmat2Properties {
            s_type: vk::StructureType::from_raw(1_000_593_002),
            p_next: std::ptr::null_mut(),
            max_workgroup_size: 0,
            max_dimension: 0,
            reserved_shared_bytes: 0,
        };
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
        if supported.knows_size_control() {
            chain = chain.push_next(&mut sizes);
        }
        if supported.api_version >= vk::API_VERSION_1_3 {
            chain = chain.push_next(&mut maintenance4).push_next(&mut dot_products);
        }
        if supported.has(ash::nv::shader_sm_builtins::NAME) {
            chain = chain.push_next(&mut nvidia);
        }
        if supported.has(ash::amd::shader_core_properties2::NAME) {
            chain = chain.push_next(&mut amd);
        }
        if supported.has_coopmat2() {
            chain = chain.push_next(&mut coopmat2);
        }
        // SAFETY: the chain holds only structures that the device knows.
        unsafe { instance.raw.get_physical_device_properties2(physical, &mut chain) };

        let or = |value: u32| if value == 0 { v11.subgroup_size } else { value };
        let in_compute = v11.subgroup_supported_stages.contains(vk::ShaderStageFlags::COMPUTE);
        let max_allocation = v11.max_memory_allocation_size;
        let driver_info = text(v12.driver_info_as_c_str().ok());
        Extras {
            driver: format!("{} {driver_info}", text(v12.driver_name_as_c_str().ok())),
            luid: (v11.device_luid_valid == vk::TRUE).then(|| u64::from_le_bytes(v11.device_luid)),
            uuid: v11.device_uuid,
            max_timeline_difference: v12.max_timeline_semaphore_value_difference,
            driver_id: v12.driver_id,
            mesa_version: Identity::mesa_version_in(&driver_info),
            float_controls: OfferedControls::of(&v12),
            max_allocation,
            max_buffer: if maintenance4.max_buffer_size == 0 { max_allocation } else { maintenance4.max_buffer_size },
            can_require_subgroup_size: sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE),
            subgroup_sizes: [or(sizes.min_subgroup_size), or(sizes.max_subgroup_size)],
            max_subgroups: sizes.max_compute_workgroup_subgroups,
            default_subgroup_size: v11.subgroup_size,
            subgroup_operations: if in_compute { v11.subgroup_supported_operations } else { Default::default() },
            coopmat2_reserved_shared_bytes: coopmat2.reserved_shared_bytes,
            resident_subgroups: nvidia.shader_warps_per_sm,
            compute_units: nvidia.shader_sm_count.max(amd.active_compute_unit_count),
            has_fast_byte_dot_products: dot_products.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE,
            has_mixed_dot_products: dot_products.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated
                == vk::TRUE,
        }
    }

    pub(super) fn identity(&self, properties: &vk::PhysicalDeviceProperties) -> Identity {
        Identity {
            vendor_id: properties.vendor_id,
            class: match properties.device_type {
                vk::PhysicalDeviceType::DISCRETE_GPU => Class::Discrete,
                vk::PhysicalDeviceType::CPU => Class::Cpu,
                _ => Class::Other,
            },
            driver: match self.driver_id {
                vk::DriverId::MESA_LLVMPIPE => Driver::Lavapipe,
                vk::DriverId::MESA_RADV => Driver::Radv,
                _ => Driver::Other,
            },
            mesa_version: self.mesa_version,
            smallest_subgroup: self.subgroup_sizes[0],
            has_mixed_dot_products: self.has_mixed_dot_products,
            resident_subgroups: self.resident_subgroups,
        }
    }
}

pub(super) fn text(raw: Option<&CStr>) -> String {
    raw.unwrap_or_default().to_string_lossy().into_owned()
}
