//! Decodes one Protocol Buffers message at a time, after paying for the memory that it will take.

use bytes::Bytes;

use super::limits::Budget;

/// A message whose nested messages stay encoded, as [`Bytes`], until they are needed.
pub trait Proto: prost::Message + Default {
    /// The tags of fields that decode to a copy of their bytes.
    const COPIED: &[usize] = &[];
    /// The tags of lists of integers.
    const INTEGERS: &[usize] = &[];
}

/// Roughly what a field takes once decoded, beside its contents.
const FIELD_BYTES: usize = 64;

pub fn decode<M: Proto>(bytes: &Bytes, budget: &mut Budget) -> Result<M, String> {
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let field = next_field(&mut rest).ok_or("the file is damaged: a field is malformed")?;
        rest = rest.get(field.len..).ok_or("the file is damaged: a field runs past the end of its message")?;
        let growth = if M::INTEGERS.contains(&field.tag) { 8 } else { usize::from(M::COPIED.contains(&field.tag)) };
        budget.spend(field.len.saturating_mul(growth).saturating_add(FIELD_BYTES))?;
    }
    M::decode(bytes.clone()).map_err(|error| format!("the file is damaged: {error}"))
}

pub fn decode_all<M: Proto>(messages: &[Bytes], budget: &mut Budget) -> Result<Vec<M>, String> {
    budget.spend(messages.len().saturating_mul(size_of::<M>()))?;
    messages.iter().map(|bytes| decode(bytes, budget)).collect()
}

pub struct Field {
    pub tag: usize,
    /// The bytes of it that follow the header, by the header's account.
    pub len: usize,
}

/// Consumes a field's header, or gives `None` if there is no valid one.
pub fn next_field(rest: &mut &[u8]) -> Option<Field> {
    let mut varint = || prost::decode_length_delimiter(&mut *rest).ok();
    let key = varint()?;
    let len = match key & 7 {
        0 => varint().map(|_| 0)?,
        1 => 8,
        2 => varint()?,
        5 => 4,
        _ => return None,
    };
    (key >> 3 != 0).then_some(Field { tag: key >> 3, len })
}
