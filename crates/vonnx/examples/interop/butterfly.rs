//! A custom operator with a compute pipeline of its own, which binds whole buffers by descriptor.

use std::ffi::c_void;

use ash::vk::{self, Handle};
use vonnx::DType;
use vonnx::interop::{Attribute, Call, CustomOperator, Device, Node, Operand, OperatorError as Error};

const BINDINGS: u32 = 4;
const WORKGROUP: u32 = 64;
const SHADER: &str = "#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer Sum { float sum[]; };
layout(binding = 3) writeonly buffer Difference { float difference[]; };
layout(push_constant) uniform Args { uint count; uint period; float scale; };

void main() {
    for (uint i = gl_GlobalInvocationID.x; i < count; i += gl_NumWorkGroups.x * gl_WorkGroupSize.x) {
        sum[i] = a[i] + scale * b[i % period];
        difference[i] = a[i] - scale * b[i % period];
    }
}";

/// `a + scale * b` and `a - scale * b`, where `b` repeats along the leading axes of `a`.
pub struct Butterfly {
    functions: ash::Device,
    set_layout: vk::DescriptorSetLayout,
    layout: vk::PipelineLayout,
    pipeline: vk::Pipeline,
    device: Device,
}

/// A descriptor pool for one run, since several threads may run the session at once.
struct Descriptors(ash::Device, vk::DescriptorPool);

impl Butterfly {
    pub fn new(device: &Device) -> Result<Butterfly, Error> {
        let (functions, spirv, stage) = (load_functions(device), compile(SHADER)?, vk::ShaderStageFlags::COMPUTE);
        let storage = vk::DescriptorSetLayoutBinding::default().descriptor_type(vk::DescriptorType::STORAGE_BUFFER);
        let bindings: Vec<_> =
            (0..BINDINGS).map(|index| storage.binding(index).descriptor_count(1).stage_flags(stage)).collect();
        // SAFETY: each description outlives its call.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [functions.create_descriptor_set_layout(&info, None)?];
            let constants = [vk::PushConstantRange { stage_flags: stage, offset: 0, size: 12 }];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&constants);
            let layout = functions.create_pipeline_layout(&info, None)?;
            let module = functions.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&spirv), None)?;
            let main = vk::PipelineShaderStageCreateInfo::default().stage(stage).module(module).name(c"main");
            let info = vk::ComputePipelineCreateInfo::default().stage(main).layout(layout);
            let pipelines = functions.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            functions.destroy_shader_module(module, None);
            let pipeline = pipelines.map_err(|(_, result)| result)?[0];
            Ok(Butterfly { functions, set_layout: sets[0], layout, pipeline, device: device.clone() })
        }
    }

    fn bind_buffers(&self, call: &Call) -> Result<vk::DescriptorSet, Error> {
        let (functions, kind) = (&self.functions, vk::DescriptorType::STORAGE_BUFFER);
        let whole = |buffer| vk::DescriptorBufferInfo { buffer, offset: 0, range: vk::WHOLE_SIZE };
        let ranges = call.input_buffers.iter().chain(call.output_buffers);
        let buffers: Vec<_> = ranges.map(|range| whole(Handle::from_raw(range.buffer))).collect();
        // SAFETY: each description outlives its call, and `output_types` has checked the number of buffers.
        unsafe {
            let sizes = [vk::DescriptorPoolSize { ty: kind, descriptor_count: BINDINGS }];
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool = functions.create_descriptor_pool(&info, None)?;
            call.keep(Descriptors(functions.clone(), pool));
            let layouts = [self.set_layout];
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool).set_layouts(&layouts);
            let set = functions.allocate_descriptor_sets(&info)?[0];
            let write = vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(kind).buffer_info(&buffers);
            functions.update_descriptor_sets(&[write], &[]);
            Ok(set)
        }
    }
}

// SAFETY: the shader stays within the tensors, `self` holds the pipeline, and the call keeps the descriptors.
unsafe impl CustomOperator for Butterfly {
    fn device(&self) -> &Device {
        &self.device
    }

    fn needs_whole_buffers(&self) -> bool {
        true
    }

    fn output_types(&self, _: Node, inputs: &[DType]) -> Result<Vec<DType>, Error> {
        match inputs {
            [DType::F32, DType::F32] => Ok(vec![DType::F32; 2]),
            _ => Err("it takes two float32 inputs".into()),
        }
    }

    fn output_shapes(&self, _: Node, inputs: &[Operand]) -> Result<Vec<Vec<usize>>, Error> {
        let (a, b) = (&inputs[0].shape, &inputs[1].shape);
        if a.ends_with(b) { Ok(vec![a.clone(); 2]) } else { Err(format!("{a:?} does not end with {b:?}").into()) }
    }

    fn record(&self, call: &Call) -> Result<(), Error> {
        let scale = match call.node.attribute("scale") {
            Some(Attribute::Float(scale)) => scale,
            None => 1.0,
            Some(_) => return Err("its scale must be a float".into()),
        };
        let (count, period) = (u32::try_from(call.input_buffers[0].len)? / 4, call.input_buffers[1].len as u32 / 4);
        let args = [count, period, scale.to_bits()].map(u32::to_ne_bytes);
        let (functions, set) = (&self.functions, self.bind_buffers(call)?);
        let (commands, compute) = (Handle::from_raw(call.command_buffer), vk::PipelineBindPoint::COMPUTE);
        // SAFETY: the command buffer is recording, and every device allows this many workgroups.
        unsafe {
            functions.cmd_bind_pipeline(commands, compute, self.pipeline);
            functions.cmd_bind_descriptor_sets(commands, compute, self.layout, 0, &[set], &[]);
            functions.cmd_push_constants(commands, self.layout, vk::ShaderStageFlags::COMPUTE, 0, args.as_flattened());
            functions.cmd_dispatch(commands, count.div_ceil(WORKGROUP).min(65_535), 1, 1);
        }
        Ok(())
    }
}

impl Drop for Butterfly {
    fn drop(&mut self) {
        // SAFETY: no session has the operator any more, and `device` keeps the device open.
        unsafe {
            self.functions.destroy_pipeline(self.pipeline, None);
            self.functions.destroy_pipeline_layout(self.layout, None);
            self.functions.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: vonnx drops this when the commands are done.
        unsafe { self.0.destroy_descriptor_pool(self.1, None) }
    }
}

/// Vulkan's functions for a device, whether vonnx or the application made it.
pub fn load_functions(device: &Device) -> ash::Device {
    let handles = device.handles();
    // SAFETY: the handles are valid while `device` is held.
    unsafe {
        let get_instance_proc_addr =
            std::mem::transmute::<*const c_void, vk::PFN_vkGetInstanceProcAddr>(handles.get_instance_proc_addr);
        let instance =
            ash::Instance::load(&ash::StaticFn { get_instance_proc_addr }, Handle::from_raw(handles.instance));
        ash::Device::load(instance.fp_v1_0(), Handle::from_raw(handles.device))
    }
}

fn compile(glsl: &str) -> Result<Vec<u32>, Error> {
    use glslang::{Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage};
    let compiler = Compiler::acquire().ok_or("glslang did not start")?;
    let (source, options) = (ShaderSource::from(glsl), CompilerOptions::default());
    let input = ShaderInput::new(&source, ShaderStage::Compute, &options, None::<&[(&str, Option<&str>)]>, None)?;
    Ok(compiler.create_shader(input)?.compile()?)
}
