//! From the decoder's output to pixels.

/// Rows from the top, with a byte each for red, green and blue.
pub struct Image {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<u8>,
}

impl Image {
    /// Takes f32 values from -1 to 1 in the shape `[1, height, width, 3]`.
    pub(super) fn from_decoded(decoded: &vonnx_ir::HostTensor) -> Result<Image, String> {
        let &[1, height, width, 3] = decoded.shape() else {
            return Err(format!("its output, channels last, has the shape {:?}, which is no picture", decoded.shape()));
        };
        let values = || decoded.data().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
        if !values().fold(true, |is_finite, value| is_finite & value.is_finite()) {
            return Err("the picture holds infinities or NaNs; if the pipeline is in f16, export it in f32".into());
        }
        // The conversion saturates.
        let pixels = values().map(|value| (value * 127.5 + 128.0) as u8).collect();
        Ok(Image { width, height, pixels })
    }
}
