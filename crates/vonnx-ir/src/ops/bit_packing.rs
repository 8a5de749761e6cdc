//! Pack and Unpack: rows of small codes as streams of bits.

use super::call::required;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[operator("Pack", 1..=1, pack_types, pack).since(29), operator("Unpack", 2..=2, unpack_types, unpack).since(29)];

const CODE: Class = Class("uint8", |dtype| dtype == DType::U8);
const WORD: Class = Class("uint8 or uint32", |dtype| matches!(dtype, DType::U8 | DType::U32));

/// So many codes are the digits of one number, which takes so many bits.
struct Grouping {
    radix: i64,
    digits: i64,
    bits: i64,
}

impl Grouping {
    fn of(node: &Node) -> Result<Grouping> {
        let [radix, digits] = ["radix", "group_size"].map(|name| required(node.optional_int(name)?.copied(), name));
        let (radix, digits) = match node.optional_int("bits")? {
            Some(&bits) => {
                ensure!(radix.is_err() && digits.is_err(), "it has bits, and a radix or a group_size too");
                ensure!((1..=8).contains(&bits), "its bits is {bits}, but must be 1 to 8");
                (1 << bits, 1)
            }
            None => (radix?, digits?),
        };
        ensure!((2..=256).contains(&radix), "its radix is {radix}, but must be 2 to 256");
        let numbers =
            u32::try_from(digits).ok().filter(|&digits| digits > 0).and_then(|digits| radix.checked_pow(digits));
        let Some(numbers) = numbers else { bail!("its group_size is {digits}, but must be positive and fit int64") };
        Ok(Grouping { radix, digits, bits: i64::from((numbers - 1).ilog2()) + 1 })
    }

    fn groups(&self, codes: &Dim) -> Dim {
        (codes + (self.digits - 1)).floor_div(&self.digits.into())
    }

    fn words(&self, codes: &Dim, word: DType) -> Dim {
        let width = word.bits() as i64;
        (self.groups(codes) * self.bits + (width - 1)).floor_div(&width.into())
    }

    fn powers(&self, b: &Builder) -> View {
        b.vector(&Vec::from_iter((0..self.digits).map(|place| self.radix.pow(place as u32).into())))
    }
}

fn word_type(node: &Node) -> Result<DType> {
    let dtype = node.dtype_attribute("output_type")?.unwrap_or(DType::U8);
    ensure!(WORD.1(dtype), "its output_type is {dtype}, but must be {}", WORD.0);
    Ok(dtype)
}

fn pack_types(site: &Site) -> Result<Vec<DType>> {
    Grouping::of(site).and(site.expect([0], CODE))?;
    Ok(vec![word_type(site)?])
}

fn unpack_types(site: &Site) -> Result<Vec<DType>> {
    Grouping::of(site).and(site.expect([0], WORD)).and(site.expect([1], INTEGER))?;
    Ok(vec![DType::U8])
}

fn pack(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (grouping, word, axis, last) =
        (Grouping::of(call)?, word_type(call)?, call.axis("axis", -1)?, call.input(0).rank() - 1);
    let codes = b.cast(&b.move_axis(call.input(0), axis, last), DType::I64);
    let (count, groups) = (&codes.shape()[last], grouping.groups(&codes.shape()[last]));
    let digits =
        b.unflatten(&padded(b, &codes, &(&groups * grouping.digits))?, last, &[groups, grouping.digits.into()])?;
    let numbers = total(b, &b.mul(digits, grouping.powers(b))?)?;
    let words = recut(b, &numbers, grouping.bits, word.bits() as i64, &grouping.words(count, word))?;
    Ok(vec![b.move_axis(&b.cast(&words, word), last, axis)])
}

fn unpack(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (grouping, x, axis, count) =
        (Grouping::of(call)?, call.input(0), call.axis("axis", -1)?, b.read_dim(call.input(1))?);
    let (given, last) = (&x.shape()[axis], x.rank() - 1);
    let fits = b.at_most(0, &count) && b.equal(grouping.words(&count, x.dtype()), given);
    ensure!(fits, "{} codes do not take its {} words", b.hint(&count), b.hint(given));
    let (words, groups) = (b.cast(&b.move_axis(x, axis, last), DType::I64), grouping.groups(&count));
    let numbers = recut(b, &words, x.dtype().bits() as i64, grouping.bits, &groups)?;
    let digits =
        b.binary(Function::Rem, b.div(b.unsqueeze(&numbers, last + 1), grouping.powers(b))?, grouping.radix)?;
    let codes = b.reshape(&digits, &[&words.shape()[..last], &[groups * grouping.digits]].concat())?;
    Ok(vec![b.move_axis(&b.cast(&b.slice(&codes, last, &Dim::ZERO, &count, 1)?, DType::U8), last, axis)])
}

/// Reads the last axis as a stream of numbers of `from` bits, and cuts that into `count` numbers of `to` bits.
fn recut(b: &Builder, numbers: &View, from: i64, to: i64, count: &Dim) -> Result<View> {
    let (last, places) = (numbers.rank() - 1, b.iota(DType::I64, &to.into()));
    let positions = b.add(b.mul(b.unsqueeze(&b.iota(DType::I64, count), 1), to)?, &places)?;
    // What lies past the end reads the added zero.
    let sources = b.take_along(&padded(b, numbers, &(&numbers.shape()[last] + 1))?, last, &b.div(&positions, from)?)?;
    let bits = b.and(b.binary(Function::ShiftRight, sources, b.binary(Function::Rem, positions, from)?)?, 1)?;
    total(b, &b.binary(Function::ShiftLeft, bits, places)?)
}

/// With zeros added to its last axis.
fn padded(b: &Builder, x: &View, length: &Dim) -> Result<View> {
    let mut amounts = vec![[Dim::ZERO; 2]; x.rank()];
    amounts[x.rank() - 1][1] = length - &x.shape()[x.rank() - 1];
    b.pad(x, &amounts, 0)
}

fn total(b: &Builder, x: &View) -> Result<View> {
    b.squeeze(&b.sum(x, &[x.rank() - 1])?, &[x.rank() - 1])
}
