//! NumPy's .npy and .npz files.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use vonnx::{DType, Tensor};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// NumPy's type codes, without the byte order.
const CODES: [(DType, &str); 12] = [
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::Bool, "b1"),
];

pub enum Contents {
    One(Tensor),
    Named(Vec<(String, Tensor)>),
}

/// Reads either format, whatever the file is called.
pub fn load(path: &Path) -> Result<Contents> {
    let load = || {
        let mut file = BufReader::new(File::open(path)?);
        let mut magic = Vec::new();
        file.by_ref().take(2).read_to_end(&mut magic)?;
        match magic.as_slice() {
            b"\x93N" => read_array(magic.chain(file)).map(Contents::One),
            b"PK" => read_archive(file).map(Contents::Named),
            _ => bail!("it is neither a .npy nor a .npz file; write one with numpy.save or numpy.savez"),
        }
    };
    load().with_context(|| format!("cannot read {}", path.display()))
}

fn read_archive(file: impl Read + Seek) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(file).context("the archive is damaged or cut off")?;
    let indices = 0..archive.len();
    let read_member = |index| {
        let member = archive.by_index(index)?;
        let name = member.name().strip_suffix(".npy").unwrap_or(member.name()).to_owned();
        let tensor = read_array(member).with_context(|| format!("array {name:?}"))?;
        Ok((name, tensor))
    };
    indices.map(read_member).collect()
}

fn read_array(mut source: impl Read) -> Result<Tensor> {
    let header = NpyHeader::from_reader(&mut source).context("the header is damaged or cut off")?;
    let refuse = || anyhow!("its type is {}, not a float, an integer or a bool", header.dtype().descr());
    let npyz::DType::Plain(code) = header.dtype() else { return Err(refuse()) };
    let known = CODES.iter().find(|(_, known)| code.to_string()[1..] == **known);
    let dtype = known.ok_or_else(refuse)?.0;
    let width = dtype.bits() / 8;
    let shape = header.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
    let size = shape.iter().try_fold(width, |size, &dim| size.checked_mul(dim));
    let size = size.with_context(|| format!("its shape {shape:?} is too large"))?;

    // The vector grows with what is really there, whatever the header claims. Asking for one byte more takes an
    // archive's member to its end, where its checksum is checked.
    let mut bytes = Vec::new();
    source.take((size as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    ensure!(bytes.len() >= size, "it is cut off: {dtype}{shape:?} needs {size} bytes, but there are {}", bytes.len());
    bytes.truncate(size);
    if code.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        bytes = to_row_major(&bytes, &shape, header.strides(), width);
    }
    Ok(Tensor::from_bytes(dtype, shape, bytes)?)
}

fn to_row_major(bytes: &[u8], shape: &[usize], strides: &[u64], width: usize) -> Vec<u8> {
    let mut reordered = Vec::with_capacity(bytes.len());
    for index in 0..bytes.len() / width {
        let (mut rest, mut source) = (index, 0);
        for (&size, &stride) in shape.iter().zip(strides).rev() {
            source += rest % size * stride as usize;
            rest /= size;
        }
        reordered.extend_from_slice(&bytes[source * width..][..width]);
    }
    reordered
}

pub fn write_array(sink: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    let Some((_, code)) = CODES.iter().find(|(known, _)| *known == dtype) else {
        bail!("NumPy has no {dtype}; add a Cast to the model's output");
    };
    let order = if dtype.bits() == 8 { '|' } else { '<' };
    let descriptor = npyz::DType::new_scalar(format!("{order}{code}").parse()?);
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as u64).collect();
    let sink = WriteOptions::new_header_only().dtype(descriptor).shape(&shape).writer(sink).write_header_only()?;
    Ok(sink.write_all(&tensor.bytes()?)?)
}

pub fn write_archive<'a>(sink: impl Write + Seek, arrays: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Result<()> {
    let mut archive = ZipWriter::new(sink);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in arrays {
        archive.start_file(format!("{name}.npy"), options)?;
        write_array(&mut archive, tensor).with_context(|| format!("output {name:?}"))?;
    }
    archive.finish()?;
    Ok(())
}
