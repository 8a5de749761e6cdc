//! The `tojson` filter, which writes exactly as Python's `json.dumps` does, since models have learnt that spelling.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::jinja::{FUEL_BYTES, refusal};

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

struct Style {
    /// The bytes that the template's fuel can still pay for.
    room: usize,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<usize>,
    after_item: String,
    after_key: String,
}

pub fn tojson(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(MAX_INDENT));
    let (after_item, after_key) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
        Some([after_item, after_key]) => (after_item.clone(), after_key.clone()),
        Some(_) => return Err(refusal("tojson takes two separators")),
    };
    let room = state.fuel_levels().map_or(usize::MAX, |(_, left)| left as usize * FUEL_BYTES);
    let style = Style {
        room,
        ensure_ascii: flag("ensure_ascii")?,
        sort_keys: flag("sort_keys")?,
        indent,
        after_item,
        after_key,
    };
    options.assert_all_used()?;
    let mut text = String::new();
    style.write(value, 0, &mut text)?;
    Ok(text)
}

impl Style {
    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        match value.kind() {
            _ if depth > MAX_DEPTH => return Err(refusal("tojson's argument is nested too deeply")),
            _ if out.len() > self.room => return Err(ErrorKind::OutOfFuel.into()),
            ValueKind::None => out.push_str("null"),
            ValueKind::Bool => out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if value.is_integer() => out.push_str(&value.to_string()),
            ValueKind::Number => out.push_str(&float(value.clone().try_into()?)),
            ValueKind::String => self.write_string(&value.to_string(), out),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.write_collection(value, depth, out)?,
            kind => return Err(refusal(format!("tojson cannot write a value that is {kind}"))),
        }
        Ok(())
    }

    fn write_collection(&self, collection: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        let is_map = collection.kind() == ValueKind::Map;
        let mut items: Vec<_> = collection.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        let new_line =
            |depth: usize| self.indent.map_or(String::new(), |indent| format!("\n{:1$}", "", indent * depth));
        out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            out.push_str(if index == 0 { "" } else { &self.after_item });
            out.push_str(&new_line(depth + 1));
            if is_map {
                self.write_string(&item.to_string(), out);
                out.push_str(&self.after_key);
                self.write(&collection.get_item(item)?, depth + 1, out)?;
            } else {
                self.write(item, depth + 1, out)?;
            }
        }
        if !items.is_empty() {
            out.push_str(&new_line(depth));
        }
        out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn write_string(&self, text: &str, out: &mut String) {
        for letter in serde_json::Value::from(text).to_string().chars() {
            match self.ensure_ascii && letter > '~' {
                true => letter.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04x}")),
                false => out.push(letter),
            }
        }
    }
}

/// Rust and Python turn to an exponent at the same sizes, but Python gives it a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.replace("inf", "Infinity"),
    }
}
