//! Makes one pipeline, from the disk cache if it can.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ash::vk;

use super::emulation::Emulation;
use super::{Pipeline, spirv};
use crate::disk::{self, CacheKind, DiskCache};
use crate::switches::Config;
use crate::vulkan::Driver;
use crate::{Error, Result, Shader};

const PIPELINES: CacheKind = CacheKind { name: "pipeline", max_bytes: 512 << 20 };

pub struct Builder {
    driver: Arc<Driver>,
    for_vulkan_1_3: bool,
    emulation: Emulation,
    disk: Option<DiskCache>,
}

/// On disk it is the length of the SPIR-V, the SPIR-V, and the driver's data.
struct Entry {
    spirv: Vec<u32>,
    driver_data: Vec<u8>,
}

impl Entry {
    fn from_bytes(bytes: &[u8]) -> Option<Entry> {
        let (spirv_len, rest) = bytes.split_first_chunk::<4>()?;
        let (spirv, driver_data) = rest.split_at_checked(u32::from_le_bytes(*spirv_len) as usize)?;
        Some(Entry { spirv: bytemuck::pod_collect_to_vec(spirv), driver_data: driver_data.to_vec() })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let spirv: &[u8] = bytemuck::cast_slice(&self.spirv);
        [&(spirv.len() as u32).to_le_bytes(), spirv, &self.driver_data].concat()
    }
}

fn cache_root(config: &Config) -> Option<PathBuf> {
    config.cache_dir.clone().or_else(disk::default_root).filter(|_| !config.inspects)
}

/// Work for another thread while a device is made, if its shaders are sure to need compiling: glslang takes a fifth of a
/// second to parse its built-in functions before its first shader.
pub fn compiler_warm_up(config: &Config) -> Option<impl FnOnce() + Send + use<>> {
    let is_cold = cache_root(config).is_none_or(|root| DiskCache::new(&root, PIPELINES, "").is_empty());
    // Those are the same for each version of SPIR-V.
    is_cold.then_some(|| drop(spirv::compile("#version 460\nvoid main() {}", true)))
}

impl Builder {
    pub fn new(driver: &Arc<Driver>) -> Builder {
        let (properties, features) = (&driver.adapter.properties, &driver.adapter.features);
        // SPIR-V 1.6 states the workgroup size in a way that needs maintenance4.
        let for_vulkan_1_3 =
            features.api_version >= vk::API_VERSION_1_3 && features.maintenance4.maintenance4 == vk::TRUE;
        let emulation = Emulation::of(features);
        let identity = format!(
            "{} {for_vulkan_1_3} {} {} {} {:?} {:?} {}",
            env!("CARGO_PKG_VERSION"),
            properties.vendor_id,
            properties.device_id,
            properties.driver_version,
            properties.pipeline_cache_uuid,
            driver.adapter.float_controls(),
            emulation.identity()
        );
        Builder {
            driver: driver.clone(),
            for_vulkan_1_3,
            emulation,
            disk: cache_root(&driver.config).map(|root| DiskCache::new(&root, PIPELINES, &identity)),
        }
    }

    pub fn disk(&self) -> Option<&DiskCache> {
        self.disk.as_ref()
    }

    pub fn build(&self, shader: &Shader) -> Result<Pipeline> {
        if let Some(entry) = self.disk().and_then(|disk| Entry::from_bytes(&disk.load(&shader.key())?)) {
            return self.create(shader, &entry).map(|(pipeline, _)| pipeline);
        }
        self.driver.switches.compiled_shaders.fetch_add(1, Ordering::Relaxed);
        let spirv = self.emulation.compile(shader.source(), self.for_vulkan_1_3).map_err(|log| refusal(shader, log))?;
        let spirv = spirv::declare(&self.driver.adapter.float_controls(), &spirv);
        let mut entry = Entry { spirv, driver_data: Vec::new() };
        let (pipeline, driver_data) = self.create(shader, &entry)?;
        entry.driver_data = driver_data;
        if let Some(disk) = &self.disk
            && let Err(error) = disk.store(&shader.key(), &entry.to_bytes())
        {
            tracing::debug!("cannot write the pipeline cache in {}: {error}", disk.folder().display());
        }
        Ok(pipeline)
    }

    /// Also returns what the driver would keep of its work, if `entry` had none.
    fn create(&self, shader: &Shader, entry: &Entry) -> Result<(Pipeline, Vec<u8>)> {
        let (driver, raw) = (&self.driver, &self.driver.raw);
        let mut size = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        let stage = self.shader_stage(shader, &entry.spirv, &mut size)?;
        let module_info = vk::ShaderModuleCreateInfo::default().code(&entry.spirv);
        let cache_info = vk::PipelineCacheCreateInfo::default().initial_data(&entry.driver_data);
        // SAFETY: the module is glslang's output and the data is this driver's own, both under a checksum if they come
        // from disk. The module and the cache are destroyed on every path, after their last use.
        unsafe {
            let module = driver.call("vkCreateShaderModule", |raw| raw.create_shader_module(&module_info, None))?;
            // Without a cache the pipeline only takes longer.
            let cache = raw.create_pipeline_cache(&cache_info, None).unwrap_or_default();
            let info = vk::ComputePipelineCreateInfo::default().stage(stage.module(module)).layout(driver.layout);
            // A long dispatch is cut into several.
            let mut info = info.flags(vk::PipelineCreateFlags::DISPATCH_BASE);
            if driver.adapter.features.can_inspect() {
                info.flags |= vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR
                    | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
            }
            let created = driver.call("vkCreateComputePipelines", |raw| {
                raw.create_compute_pipelines(cache, &[info], None).map_err(|(_, result)| result)
            });
            let is_new = entry.driver_data.is_empty() && cache != vk::PipelineCache::null();
            let data = if is_new { raw.get_pipeline_cache_data(cache).unwrap_or_default() } else { Vec::new() };
            raw.destroy_pipeline_cache(cache, None);
            raw.destroy_shader_module(module, None);
            let created = created.map_err(|error| match error {
                Error::Vulkan { .. } if !error.is_exhaustion() => refusal(shader, error.to_string()),
                error => error,
            })?;
            driver.instance.name(raw, created[0], shader.name());
            Ok((Pipeline { driver: driver.clone(), raw: created[0], name: shader.name().to_owned() }, data))
        }
    }

    fn shader_stage<'a>(
        &self,
        shader: &Shader,
        module: &[u32],
        size: &'a mut vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo,
    ) -> Result<vk::PipelineShaderStageCreateInfo<'a>> {
        let (adapter, capabilities) = (&self.driver.adapter, &self.driver.capabilities);
        let limits = &adapter.properties.limits;
        let local = spirv::local_size(module).unwrap_or([1; 3]);
        let threads = local.iter().fold(1u32, |product, &side| product.saturating_mul(side));
        let fits = local.iter().zip(limits.max_compute_work_group_size).all(|(&side, most)| side <= most);
        if !fits || threads > limits.max_compute_work_group_invocations {
            return Err(refusal(shader, format!("its workgroup of {local:?} threads is too large for the device")));
        }

        let mut stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE).name(c"main");
        let Some(required) = shader.required_subgroup_size() else { return Ok(stage) };
        let [smallest, largest] = adapter.extras.subgroup_sizes;
        if adapter.can_require_subgroup_size() && required.is_power_of_two() && (smallest..=largest).contains(&required)
        {
            // The limit binds only a pipeline that asks for its size, which it need not do where there is just one.
            if threads.div_ceil(required) <= adapter.extras.max_subgroups {
                size.required_subgroup_size = required;
                stage = stage.push_next(size);
            } else if smallest < largest {
                return Err(refusal(shader, format!("its {threads} threads are too many subgroups of {required}")));
            }
        } else if required != capabilities.subgroup_size {
            return Err(refusal(shader, format!("the device has no subgroups of {required} threads")));
        }
        if local[0].is_multiple_of(required) && adapter.features.size_control.compute_full_subgroups == vk::TRUE {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
        }
        Ok(stage)
    }
}

fn refusal(shader: &Shader, log: String) -> Error {
    Error::Compile { name: shader.name().to_owned(), log }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_cache_warms_the_compiler_up() {
        let root = tempfile::tempdir().unwrap();
        let config = Config { cache_dir: Some(root.path().into()), ..Config::default() };
        assert!(compiler_warm_up(&config).is_some());
        DiskCache::new(root.path(), PIPELINES, "a device").store(b"a shader", b"its pipeline").unwrap();
        assert!(compiler_warm_up(&config).is_none());
    }
}
