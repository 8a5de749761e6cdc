//! What a driver's compiler says of a pipeline, through `VK_KHR_pipeline_executable_properties`.

use std::ffi::CStr;

use ash::vk;

use super::Pipeline;
use crate::Result;
use crate::error::During;

/// All but the name is empty if the driver does not tell.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub name: String,
    pub subgroup_size: u32,
    /// Registers, spills and the like, under the driver's own names.
    pub statistics: Vec<(String, f64)>,
    pub assembly: String,
}

impl Pipeline {
    pub(crate) fn inspect(&self) -> Result<Inspection> {
        let (driver, mut found) = (&self.driver, Inspection { name: self.name.clone(), ..Inspection::default() });
        if !driver.adapter.features.can_inspect() {
            return Ok(found);
        }
        let extension = ash::khr::pipeline_executable_properties::Device::new(&driver.instance.raw, &driver.raw);
        let pipeline = vk::PipelineInfoKHR::default().pipeline(self.raw);
        // SAFETY: the extension is enabled, and the pipeline is live.
        let executables = unsafe { extension.get_pipeline_executable_properties(&pipeline) };
        let executables = executables.during("vkGetPipelineExecutablePropertiesKHR")?;
        let Some(executable) = executables.first() else { return Ok(found) };
        found.subgroup_size = executable.subgroup_size;

        let first = vk::PipelineExecutableInfoKHR::default().pipeline(self.raw);
        // SAFETY: the executable exists, and with this feature on, every pipeline is made to capture its statistics.
        let statistics = unsafe { extension.get_pipeline_executable_statistics(&first) };
        found.statistics = statistics.during("vkGetPipelineExecutableStatisticsKHR")?.iter().map(statistic).collect();

        let name = "vkGetPipelineExecutableInternalRepresentationsKHR";
        // SAFETY: as above, for its representations. This call only gives their names and sizes.
        let mut forms = unsafe { extension.get_pipeline_executable_internal_representations(&first) }.during(name)?;
        let mut texts: Vec<_> = forms.iter().map(|form| vec![0u8; form.data_size]).collect();
        forms.iter_mut().zip(&mut texts).for_each(|(form, text)| form.p_data = text.as_mut_ptr().cast());
        let (fill, mut count) =
            (extension.fp().get_pipeline_executable_internal_representations_khr, forms.len() as u32);
        // SAFETY: each form points to as many bytes as it states.
        unsafe { fill(driver.raw.handle(), &first, &mut count, forms.as_mut_ptr()) }.result().during(name)?;
        let is_assembly = |name: &CStr| name.to_string_lossy().contains("Assembly");
        if let Some(at) = forms.iter().position(|form| form.name_as_c_str().is_ok_and(is_assembly)) {
            found.assembly = String::from_utf8_lossy(&texts[at]).trim_end_matches('\0').to_owned();
        }
        Ok(found)
    }
}

fn statistic(statistic: &vk::PipelineExecutableStatisticKHR) -> (String, f64) {
    use vk::PipelineExecutableStatisticFormatKHR as Format;
    // SAFETY: the format says which member the driver wrote.
    let value = unsafe {
        match statistic.format {
            Format::BOOL32 => statistic.value.b32.into(),
            Format::INT64 => statistic.value.i64 as f64,
            Format::UINT64 => statistic.value.u64 as f64,
            _ => statistic.value.f64,
        }
    };
    (statistic.name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(), value)
}
