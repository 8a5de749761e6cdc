//! Describes a physical device, and judges it by its features.

use std::ffi::{CStr, c_void};

use ash::vk;

use super::heaps::Heaps;
use super::{Features, Instance, Placement, QueuePlan};
use crate::{AdapterInfo, AdapterKind, Capabilities, Tier};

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

/// The properties that are spread over Vulkan's extension structures.
#[derive(Clone, Default)]
pub struct Extras {
    driver: String,
    pub max_allocation: u64,
    pub max_buffer: u64,
    /// A pipeline may ask for a subgroup size.
    can_require_subgroup_size: bool,
    /// The smallest and the largest.
    pub subgroup_sizes: [u32; 2],
    /// In a workgroup whose subgroup size is asked for.
    pub max_subgroups: u32,
    default_subgroup_size: u32,
    subgroup_operations: vk::SubgroupFeatureFlags,
    coopmat2_reserved_shared_bytes: u32,
    compute_units: u32,
    has_fast_byte_dot_products: bool,
}

#[derive(Clone)]
pub struct Adapter {
    pub physical: vk::PhysicalDevice,
    pub properties: vk::PhysicalDeviceProperties,
    pub extras: Extras,
    pub families: Vec<vk::QueueFamilyProperties>,
    pub heaps: Heaps,
    /// The features that are, or will be, enabled.
    pub features: Features,
    pub queues: Option<QueuePlan>,
}

impl Adapter {
    pub fn new(instance: &Instance, physical: vk::PhysicalDevice) -> Adapter {
        // SAFETY: the handle belongs to the instance.
        let (properties, memory, families) = unsafe {
            (
                instance.raw.get_physical_device_properties(physical),
                instance.raw.get_physical_device_memory_properties(physical),
                instance.raw.get_physical_device_queue_family_properties(physical),
            )
        };
        let api_version = properties.api_version.min(instance.api_version);
        let (features, extras) = if api_version >= vk::API_VERSION_1_2 {
            let supported = Features::supported(instance, physical, api_version);
            (supported.wanted(), Extras::new(instance, physical, &supported))
        } else {
            let mut features = Features::default();
            features.api_version = api_version;
            (features, Extras::default())
        };
        let shares_the_host = matches!(kind(&properties), AdapterKind::Integrated | AdapterKind::Software);
        let (heaps, queues) = (Heaps::new(memory, shares_the_host), QueuePlan::choose(&families));
        Adapter { physical, properties, extras, families, heaps, features, queues }
    }

    pub fn info(&self, instance: &Instance, index: usize) -> AdapterInfo {
        AdapterInfo {
            index,
            name: text(self.properties.device_name_as_c_str().ok()),
            kind: kind(&self.properties),
            vendor_id: self.properties.vendor_id,
            device_id: self.properties.device_id,
            driver: self.extras.driver.clone(),
            memory: self.heaps.capacity(Placement::Device),
            capabilities: self.capabilities(instance),
        }
    }

    fn capabilities(&self, instance: &Instance) -> Result<Capabilities, String> {
        let (features, extras, limits) = (&self.features, &self.extras, &self.properties.limits);
        if features.api_version < vk::API_VERSION_1_2 {
            return Err(format!("has Vulkan 1.{}, and vonnx needs 1.2", vk::api_version_minor(features.api_version)));
        }
        let missing = features.missing();
        if !missing.is_empty() {
            return Err(format!("lacks {}", missing.join(", ")));
        }
        let queues = self.queues.ok_or("lacks a compute queue")?;
        let threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
        if threads < Capabilities::default().max_workgroup_threads {
            return Err(format!("has workgroups of at most {threads} threads"));
        }

        let [smallest, largest] = extras.subgroup_sizes;
        let can_choose = self.can_require_subgroup_size();
        let subgroup_size = if can_choose { 32.clamp(smallest, largest) } else { extras.default_subgroup_size };
        let is_exact = can_choose || smallest == largest;
        let subgroups_do = |operation| is_exact && extras.subgroup_operations.contains(operation);
        let f16_arithmetic = features.v12.shader_float16 == vk::TRUE;
        let has_coopmat = features.coopmat.cooperative_matrix & features.v12.vulkan_memory_model == vk::TRUE;
        let fragment = (has_coopmat && f16_arithmetic && is_exact).then(|| self.fragment(instance)).flatten();
        let kind = kind(&self.properties);
        Ok(Capabilities {
            tier: match fragment {
                Some(_) if features.has_coopmat2() => Tier::Coopmat2,
                Some(_) => Tier::Coopmat,
                None => Tier::Portable,
            },
            fragment,
            subgroup_size,
            subgroup_arithmetic: subgroups_do(vk::SubgroupFeatureFlags::ARITHMETIC),
            subgroup_shuffle: subgroups_do(vk::SubgroupFeatureFlags::SHUFFLE),
            shared_bytes: limits.max_compute_shared_memory_size,
            coopmat2_reserved_shared_bytes: extras.coopmat2_reserved_shared_bytes,
            max_workgroup_threads: match can_choose {
                true => threads.min(subgroup_size.saturating_mul(extras.max_subgroups)),
                false => threads,
            },
            max_workgroups: limits.max_compute_work_group_count,
            compute_units: match (extras.compute_units, kind) {
                (0, AdapterKind::Software) => std::thread::available_parallelism().map_or(1, |n| n.get() as u32),
                (0, AdapterKind::Discrete) => 32,
                (0, _) => 8,
                (reported, _) => reported,
            },
            f16_arithmetic,
            byte_dot_products: features.dot_product.shader_integer_dot_product == vk::TRUE
                && (extras.has_fast_byte_dot_products || kind == AdapterKind::Software),
            f64: features.core.shader_float64 == vk::TRUE,
            software: kind == AdapterKind::Software,
            queues: queues.count as usize,
            sparse_buffers: queues.sparse.is_some()
                && features.core.sparse_binding & features.core.sparse_residency_buffer == vk::TRUE,
            unified_memory: self.heaps.unified,
        })
    }

    pub fn can_require_subgroup_size(&self) -> bool {
        self.extras.can_require_subgroup_size && self.features.size_control.subgroup_size_control == vk::TRUE
    }

    /// The largest subgroup-wide product of f16 inputs with an f32 sum, up to 16 a side if there is one.
    fn fragment(&self, instance: &Instance) -> Option<[u32; 3]> {
        use vk::ComponentTypeKHR as Type;
        let extension = ash::khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
        // SAFETY: the device has the extension.
        let shapes = unsafe { extension.get_physical_device_cooperative_matrix_properties(self.physical) }.ok()?;
        let usable = shapes.iter().filter(|shape| {
            [shape.a_type, shape.b_type, shape.c_type, shape.result_type]
                == [Type::FLOAT16, Type::FLOAT16, Type::FLOAT32, Type::FLOAT32]
                && shape.scope == vk::ScopeKHR::SUBGROUP
                && shape.saturating_accumulation == vk::FALSE
        });
        usable
            .map(|shape| [shape.m_size, shape.n_size, shape.k_size])
            .max_by_key(|sizes| (sizes.iter().all(|&size| size <= 16), sizes.iter().product::<u32>()))
    }
}

impl Extras {
    fn new(instance: &Instance, physical: vk::PhysicalDevice, supported: &Features) -> Extras {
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
        Extras {
            driver: format!("{} {}", text(v12.driver_name_as_c_str().ok()), text(v12.driver_info_as_c_str().ok())),
            max_allocation,
            max_buffer: if maintenance4.max_buffer_size == 0 { max_allocation } else { maintenance4.max_buffer_size },
            can_require_subgroup_size: sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE),
            subgroup_sizes: [or(sizes.min_subgroup_size), or(sizes.max_subgroup_size)],
            max_subgroups: sizes.max_compute_workgroup_subgroups,
            default_subgroup_size: v11.subgroup_size,
            subgroup_operations: if in_compute { v11.subgroup_supported_operations } else { Default::default() },
            coopmat2_reserved_shared_bytes: coopmat2.reserved_shared_bytes,
            compute_units: nvidia.shader_sm_count.max(amd.active_compute_unit_count),
            has_fast_byte_dot_products: dot_products.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE,
        }
    }
}

fn kind(properties: &vk::PhysicalDeviceProperties) -> AdapterKind {
    match properties.device_type {
        vk::PhysicalDeviceType::DISCRETE_GPU => AdapterKind::Discrete,
        vk::PhysicalDeviceType::INTEGRATED_GPU => AdapterKind::Integrated,
        vk::PhysicalDeviceType::VIRTUAL_GPU => AdapterKind::Virtual,
        vk::PhysicalDeviceType::CPU => AdapterKind::Software,
        _ => AdapterKind::Other,
    }
}

fn text(raw: Option<&CStr>) -> String {
    raw.unwrap_or_default().to_string_lossy().into_owned()
}
