use ash::vk;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No loader, no driver or no usable device. The text says what to install.
    #[error("{0}")]
    NoVulkan(String),
    #[error(
        "out of GPU memory: asked for {asked} bytes with {in_use} in use and a limit of {limit} ({bound}); \
         release other sessions or tensors, or use a smaller batch"
    )]
    OutOfMemory {
        asked: u64,
        in_use: u64,
        limit: u64,
        /// What sets the limit.
        bound: &'static str,
    },
    #[error("a tensor of {asked} bytes exceeds the largest that this device can hold, {largest} bytes: {reason}")]
    TooLarge { asked: u64, largest: u64, reason: &'static str },
    #[error("shader {name} does not compile: {log}")]
    Compile { name: String, log: String },
    #[error("the GPU was lost (a driver reset or a fault); release every session and tensor, then start again")]
    DeviceLost,
    #[error(
        "this process was made by fork after its parent had used Vulkan, and the driver has not survived that; \
         start worker processes with `spawn`, as in multiprocessing.get_context(\"spawn\")"
    )]
    Forked,
    #[error("the work was cancelled")]
    Cancelled,
    #[error("{call} failed: {result:?}")]
    Vulkan { call: &'static str, result: vk::Result },
    /// The caller's arguments are wrong.
    #[error("{0}")]
    Invalid(String),
    /// What the validation layers or the hazard auditor found.
    #[error("Vulkan validation failed: {0}")]
    Validation(String),
}

/// Names the Vulkan call behind a failure.
pub(crate) trait During<T> {
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T> During<T> for std::result::Result<T, vk::Result> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|result| match result {
            vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost,
            result => Error::Vulkan { call, result },
        })
    }
}

impl Error {
    pub(crate) fn is_lack_of_room(&self) -> bool {
        matches!(self, Error::OutOfMemory { .. } | Error::TooLarge { .. })
    }

    /// The driver refused memory, and might not once some is freed.
    pub fn is_exhaustion(&self) -> bool {
        use vk::Result as Code;
        let codes = [
            Code::ERROR_OUT_OF_DEVICE_MEMORY,
            Code::ERROR_OUT_OF_HOST_MEMORY,
            Code::ERROR_TOO_MANY_OBJECTS,
            Code::ERROR_MEMORY_MAP_FAILED,
        ];
        matches!(self, Error::Vulkan { result, .. } if codes.contains(result))
    }
}
