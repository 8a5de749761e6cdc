//! Describes a physical device, and judges it by its features.

use ash::vk;

use super::extras::{Extras, text};
use super::heaps::Heaps;
use super::{Features, FloatControls, Instance, Placement, QueuePlan};
use crate::{AdapterInfo, AdapterKind, Capabilities, FragmentOrder, Profile, Tier};

/// It is newer than ash.
const BFLOAT16: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

#[derive(Clone)]
pub struct Adapter {
    pub physical: vk::PhysicalDevice,
    pub properties: vk::PhysicalDeviceProperties,
    pub extras: Extras,
    pub profile: Profile,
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
        let profile = Profile::of(&extras.identity(&properties));
        Adapter { physical, properties, extras, profile, families, heaps, features, queues }
    }

    pub fn info(&self, instance: &Instance, index: usize) -> AdapterInfo {
        AdapterInfo {
            index,
            name: text(self.properties.device_name_as_c_str().ok()),
            kind: kind(&self.properties),
            vendor_id: self.properties.vendor_id,
            device_id: self.properties.device_id,
            luid: self.extras.luid,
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

        let mut profile = self.profile;
        profile.workarounds.truncates_to_f16 |= !self.float_controls().rounds_to_even.contains(&16);
        let [smallest, largest] = extras.subgroup_sizes;
        let can_choose = self.can_require_subgroup_size();
        let subgroup_size =
            if can_choose { profile.subgroup_size.clamp(smallest, largest) } else { extras.default_subgroup_size };
        let is_exact = can_choose || smallest == largest;
        let subgroups_do = |operation| is_exact && extras.subgroup_operations.contains(operation);
        let f16_arithmetic = features.v12.shader_float16 == vk::TRUE && features.has_width(16);
        let byte_arithmetic = features.v12.shader_int8 == vk::TRUE && features.has_width(8);
        let has_coopmat = features.coopmat.cooperative_matrix & features.v12.vulkan_memory_model == vk::TRUE;
        let is_native = [8, 16, 64].into_iter().all(|bits| features.has_width(bits));
        let uses_coopmat = has_coopmat && is_native && !profile.workarounds.slow_matrix_units;
        let shapes_of = |input| {
            if uses_coopmat && f16_arithmetic && is_exact { self.fragments(instance, input) } else { Vec::new() }
        };
        // The largest, up to 16 a side if there is one. Bytes may be twice as deep.
        let fragment_of = |input| {
            let deepest = if input == vk::ComponentTypeKHR::SINT8 { 32 } else { 16 };
            let rank = |&[m, n, k]: &[u32; 3]| (m <= 16 && n <= 16 && k <= deepest, m * n * k);
            shapes_of(input).into_iter().max_by_key(rank)
        };
        let fragment = fragment_of(vk::ComponentTypeKHR::FLOAT16);
        let has_nvidias_fragments =
            subgroup_size == 32 && shapes_of(vk::ComponentTypeKHR::FLOAT16).contains(&[16, 8, 16]);
        Ok(Capabilities {
            profile,
            tier: match fragment {
                Some(_) if features.has_coopmat2() => Tier::Coopmat2,
                Some(_) => Tier::Coopmat,
                None => Tier::Portable,
            },
            fragment,
            bf16_fragments: features.has_bf16_matrices() && fragment.is_some() && fragment_of(BFLOAT16) == fragment,
            byte_fragment: fragment_of(vk::ComponentTypeKHR::SINT8).filter(|_| fragment.is_some() && byte_arithmetic),
            fragment_order: has_nvidias_fragments.then_some(FragmentOrder::ByRow),
            sum_order: has_nvidias_fragments.then_some(FragmentOrder::ByRow),
            subgroup_size,
            subgroup_arithmetic: subgroups_do(vk::SubgroupFeatureFlags::ARITHMETIC),
            subgroup_shuffle: subgroups_do(vk::SubgroupFeatureFlags::SHUFFLE | vk::SubgroupFeatureFlags::VOTE),
            shared_bytes: limits.max_compute_shared_memory_size,
            coopmat2_reserved_shared_bytes: extras.coopmat2_reserved_shared_bytes,
            max_workgroup_threads: match can_choose && smallest < largest {
                true => threads.min(subgroup_size.saturating_mul(extras.max_subgroups)),
                false => threads,
            },
            max_workgroups: limits.max_compute_work_group_count,
            compute_units: if extras.compute_units == 0 { profile.compute_units } else { extras.compute_units },
            f16_storage: features.has_width(16),
            f16_arithmetic,
            byte_arithmetic,
            byte_dot_products: features.dot_product.shader_integer_dot_product == vk::TRUE
                && (extras.has_fast_byte_dot_products || profile.always_uses_dot_products),
            half_dot_products: features.has_half_dot_products() && f16_arithmetic && is_native,
            f64: features.core.shader_float64 == vk::TRUE && features.has_width(64),
            queues: queues.count as usize,
            sparse_buffers: queues.sparse.is_some()
                && !profile.workarounds.slow_sparse_buffers
                && features.core.sparse_binding & features.core.sparse_residency_buffer == vk::TRUE,
            unified_memory: self.heaps.unified,
        })
    }

    pub fn float_controls(&self) -> FloatControls {
        self.extras.float_controls.usable(self.profile.workarounds)
    }

    pub fn can_require_subgroup_size(&self) -> bool {
        self.extras.can_require_subgroup_size && self.features.size_control.subgroup_size_control == vk::TRUE
    }

    /// The subgroup-wide products of these inputs with a sum of 32 bits.
    fn fragments(&self, instance: &Instance, input: vk::ComponentTypeKHR) -> Vec<[u32; 3]> {
        use vk::ComponentTypeKHR as Type;
        let extension = ash::khr::cooperative_matrix::Instance::new(&instance.entry, &instance.raw);
        // SAFETY: the device has the extension.
        let shapes = unsafe { extension.get_physical_device_cooperative_matrix_properties(self.physical) };
        let sum = if input == Type::SINT8 { Type::SINT32 } else { Type::FLOAT32 };
        let usable = shapes.iter().flatten().filter(|shape| {
            [shape.a_type, shape.b_type, shape.c_type, shape.result_type] == [input, input, sum, sum]
                && shape.scope == vk::ScopeKHR::SUBGROUP
                && shape.saturating_accumulation == vk::FALSE
        });
        usable.map(|shape| [shape.m_size, shape.n_size, shape.k_size]).collect()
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
