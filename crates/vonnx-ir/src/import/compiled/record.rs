//! The stored form of one partition: a header, the weights and a graph. A file holds records end to end.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use super::encode;
use crate::Graph;
use crate::import::diagnose::CUT_OFF;

/// The version that this release writes. Every release reads all the versions up to its own.
pub const FORMAT: u64 = 1;
const MAGIC: [u8; 8] = *b"VONNXCTX";
/// The header's length, and the alignment of each weight and record.
pub(super) const ALIGNMENT: usize = 64;
const DIGEST_BYTES: usize = 16;

type Digest = [u8; DIGEST_BYTES];

pub struct Record {
    /// In pieces, each of which is followed by zeros up to the alignment.
    weights: Vec<Bytes>,
    weights_digest: Digest,
    graph: Bytes,
}

impl Record {
    /// It shares the memory of the graph's weights.
    pub fn new(graph: &Graph) -> Record {
        let (graph, weights) = encode::model(graph);
        Record { weights_digest: digest(&weights), weights, graph }
    }

    /// It follows from the contents, so a node never picks up the file of another model.
    pub fn name(&self) -> String {
        hex(&identify(&self.weights_digest, &self.graph))
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        let weights_len: usize = self.weights.iter().map(|piece| piece.len().next_multiple_of(ALIGNMENT)).sum();
        let numbers = [FORMAT, weights_len as u64, self.graph.len() as u64].map(u64::to_le_bytes);
        let identity = identify(&self.weights_digest, &self.graph);
        let header = [&MAGIC[..], numbers.as_flattened(), &self.weights_digest, &identity].concat();
        for piece in [&header.into()].into_iter().chain(&self.weights).chain([&self.graph]) {
            out.write_all(piece)?;
            out.write_all(&[0; ALIGNMENT][..piece.len().next_multiple_of(ALIGNMENT) - piece.len()])?;
        }
        Ok(())
    }

    pub(super) fn to_text(&self) -> String {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).expect("memory takes any write");
        BASE64_STANDARD.encode(bytes)
    }
}

pub(super) fn from_text(text: &str) -> Result<Bytes, String> {
    BASE64_STANDARD.decode(text).map(Bytes::from).map_err(|error| format!("it is damaged: {error}"))
}

/// The weights and the graph of the record with this name.
pub(super) fn find(mut records: Bytes, wanted: &str) -> Result<(Bytes, Bytes), String> {
    if !records.starts_with(&MAGIC) {
        return Err("it was not written by vonnx".into());
    }
    while !records.is_empty() {
        let header = take(&mut records, ALIGNMENT as u64)?;
        let number = |index: usize| u64::from_le_bytes(header.as_chunks().0[index]);
        let (weights_digest, identity) = header[ALIGNMENT - 2 * DIGEST_BYTES..].split_at(DIGEST_BYTES);
        if !header.starts_with(&MAGIC) {
            return Err("it is damaged: a header is missing".into());
        }
        if !(1..=FORMAT).contains(&number(1)) {
            let advice = "upgrade vonnx, or compile the model again";
            return Err(format!("it is in format {}, and this release reads up to {FORMAT}; {advice}", number(1)));
        }
        let (weights, graph) = (take(&mut records, number(2))?, take(&mut records, number(3))?);
        if hex(identity) == wanted {
            let is_whole = hex(&identify(weights_digest, &graph)) == wanted;
            return is_whole.then_some((weights, graph)).ok_or("it is damaged: its graph fails its checksum".into());
        }
    }
    Err("it belongs to another model, or to another compilation of this one".into())
}

/// Splits off so many bytes, and drops their padding.
fn take(bytes: &mut Bytes, len: u64) -> Result<Bytes, String> {
    match len.checked_next_multiple_of(ALIGNMENT as u64).filter(|&padded| padded <= bytes.len() as u64) {
        Some(padded) => Ok(bytes.split_to(padded as usize).slice(..len as usize)),
        None => Err(format!("it ends early; {CUT_OFF}")),
    }
}

fn identify(weights_digest: &[u8], graph: &[u8]) -> Digest {
    digest(&[weights_digest, graph])
}

fn digest(pieces: &[impl AsRef<[u8]>]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    pieces.iter().for_each(|piece| _ = hasher.update(piece.as_ref()));
    *hasher.finalize().as_bytes().first_chunk().expect("a hash is longer than a digest")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
