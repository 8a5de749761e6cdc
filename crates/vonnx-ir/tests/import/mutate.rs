//! Makes models that are nearly right.

use fastrand::Rng;
use prost::encoding::decode_varint;

use crate::write::{Message, message};

/// A model to mutate.
pub struct Seed {
    fields: Vec<Field>,
    /// Every field at every depth.
    all: Vec<Field>,
}

impl Seed {
    pub fn new(bytes: &[u8]) -> Seed {
        let (fields, mut all) = (parse(bytes).expect("a seed is a valid model"), Vec::new());
        flatten(&fields, &mut all);
        Seed { fields, all }
    }

    pub fn mutant(&self, rng: &mut Rng) -> Vec<u8> {
        let mut fields = self.fields.clone();
        for _ in 0..rng.usize(1..=4) {
            mutate(&mut fields, &mut rng.usize(..self.all.len()), &self.all, rng);
        }
        let mut bytes = encode(&fields).0;
        if rng.u8(..8) == 0 && !bytes.is_empty() {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
        }
        bytes
    }
}

/// Messages are mutated as trees, since a changed byte mostly just breaks the framing.
#[derive(Clone)]
enum Payload {
    Int(i64),
    Fixed(Vec<u8>),
    Bytes(Vec<u8>),
    Fields(Vec<Field>),
}

type Field = (u64, Payload);

fn parse(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| key >> 3 != 0)?;
        let payload = match key & 7 {
            0 => Payload::Int(decode_varint(&mut bytes).ok()? as i64),
            1 => Payload::Fixed(bytes.split_off(..8)?.into()),
            5 => Payload::Fixed(bytes.split_off(..4)?.into()),
            2 => {
                let len = decode_varint(&mut bytes).ok()? as usize;
                let inner = bytes.split_off(..len)?;
                let nested = parse(inner).filter(|fields| encode(fields).0 == inner);
                nested.map_or_else(|| Payload::Bytes(inner.into()), Payload::Fields)
            }
            _ => return None,
        };
        fields.push((key >> 3, payload));
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Message {
    fields.iter().fold(message(), |message, (tag, payload)| match payload {
        Payload::Int(value) => message.int(*tag, *value),
        Payload::Fixed(bytes) => message.fixed(*tag, bytes),
        Payload::Bytes(bytes) => message.bytes(*tag, bytes),
        Payload::Fields(fields) => message.bytes(*tag, encode(fields)),
    })
}

fn flatten(fields: &[Field], all: &mut Vec<Field>) {
    for field in fields {
        all.push(field.clone());
        if let Payload::Fields(inner) = &field.1 {
            flatten(inner, all);
        }
    }
}

/// Changes the field that is `countdown` places on in the order of `flatten`.
fn mutate(fields: &mut Vec<Field>, countdown: &mut usize, donors: &[Field], rng: &mut Rng) -> bool {
    for index in 0..fields.len() {
        if *countdown == 0 {
            let (tag, other) = (fields[index].0, rng.usize(..fields.len()));
            let donor = donors[rng.usize(..donors.len())].clone();
            match (rng.u8(..8), &mut fields[index].1) {
                (0, _) => _ = fields.remove(index),
                (1, _) => fields.push(fields[index].clone()),
                (2, _) => fields.swap(index, other),
                (3, _) => fields.push(donor),
                (4, _) => fields[index].0 = rng.u64(1..26),
                (_, Payload::Int(value)) => {
                    *value = [rng.i64(-1..26), rng.i64(0..4), 1 << rng.u32(31..64), i64::MAX][rng.usize(..4)];
                }
                (_, payload) => {
                    let alike: Vec<&Field> = donors.iter().filter(|donor| donor.0 == tag).collect();
                    *payload = rng.choice(alike).unwrap_or(&donor).1.clone();
                }
            }
            return true;
        }
        *countdown -= 1;
        if let Payload::Fields(inner) = &mut fields[index].1
            && mutate(inner, countdown, donors, rng)
        {
            return true;
        }
    }
    false
}
