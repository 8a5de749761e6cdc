use std::sync::Arc;

/// The complete GLSL source of a compute shader.
#[derive(Debug)]
pub struct Shader {
    name: String,
    source: String,
    required_subgroup_size: Option<u32>,
    hash: blake3::Hash,
}

impl Shader {
    /// With `required_subgroup_size`, subgroups have that size, and are full if `local_size_x` is a multiple of it.
    pub fn new(name: &str, source: String, required_subgroup_size: Option<u32>) -> Arc<Shader> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&required_subgroup_size.unwrap_or(0).to_le_bytes()).update(source.as_bytes());
        Arc::new(Shader { name: name.to_owned(), source, required_subgroup_size, hash: hasher.finalize() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn required_subgroup_size(&self) -> Option<u32> {
        self.required_subgroup_size
    }

    /// Equal for shaders that make the same pipeline.
    pub fn key(&self) -> [u8; 32] {
        *self.hash.as_bytes()
    }
}
