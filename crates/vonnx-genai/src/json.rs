//! Reads the JSON files of a model folder, as Python's `json` writes them and as editors save them.

use std::path::Path;

use jiter::JsonValue;
use serde_json::{Map, Number, Value};
use vonnx_engine::{Error, Result};
use vonnx_ir::import::{LFS_POINTER, is_lfs_pointer};

/// The object that the file holds.
pub fn read(path: &Path) -> Result<Value> {
    parse(&read_text(path)?).map_err(|cause| damaged(path, cause))
}

/// An empty object if there is no such file.
pub fn read_if_present(path: &Path) -> Result<Value> {
    if path.exists() { read(path) } else { Ok(Map::new().into()) }
}

/// Python writes `NaN`, `Infinity` and `-Infinity`, which a `Value` cannot hold. They become those strings, so they are
/// harmless in an option that vonnx does not read, and are refused by name where it needs a number.
pub fn parse(text: &str) -> Result<Value, String> {
    match JsonValue::parse(text.as_bytes(), true) {
        Ok(object @ JsonValue::Object(_)) => Ok(converted(&object)),
        Ok(_) => Err("it is not a JSON object".into()),
        Err(cause) => Err(cause.description(text.as_bytes())),
    }
}

fn converted(value: &JsonValue) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::BigInt(number) => float(number.to_string().parse().expect("digits are a float")),
        JsonValue::Float(number) => float(*number),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(items) => items.iter().map(converted).collect(),
        JsonValue::Object(entries) => entries.iter().map(|(key, value)| (key.as_ref(), converted(value))).collect(),
    }
}

fn float(number: f64) -> Value {
    Number::from_f64(number).map_or_else(|| number.to_string().replace("inf", "Infinity").into(), Value::Number)
}

/// UTF-8, or the encoding that a byte order mark names, as Windows' editors and shells write one.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|cause| failure(path, cause))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        _ if is_lfs_pointer(&bytes) => Err(failure(path, format!("it is {LFS_POINTER}"))),
        (_, encoding, true) => Err(failure(path, format!("it is not valid {} text", encoding.name()))),
        (text, _, false) => Ok(text.into_owned()),
    }
}

/// The option `name` of an object, or `default` if it is absent.
///
/// Hugging Face's libraries pass a null on as `None` and do not put their default in its place. So neither does this:
/// `meaning` gets the null, like any other value. If it gives nothing, the error says what was `expected`.
pub fn option<'a, T>(
    object: &'a Value,
    name: &str,
    default: T,
    expected: &str,
    meaning: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T, String> {
    object.get(name).map_or(Ok(default), |value| meaning(value).ok_or_else(|| misfit(name, value, expected)))
}

/// A number from 0 up with no fraction, whether it is written as `2` or as `2.0`.
pub fn count(value: &Value) -> Option<usize> {
    value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as usize)
}

pub fn misfit(name: &str, value: &Value, expected: &str) -> String {
    format!("{name} is {value}, but must be {expected}")
}

pub fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    failure(path, format!("it is damaged: {cause}"))
}

pub fn failure(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Model(format!("cannot read {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path())
    }

    #[test]
    fn what_python_writes_is_read_in_any_marked_encoding() {
        let text = "{\"low\": -Infinity,\r\n\"odd\": [NaN, Infinity], \"long\": 1000000000000000019884624838656, \
                    \"text\": \"é NaN \\ud83d\\ude42\", \"twice\": 1, \"twice\": null}";
        let expected =
            json!({"low": "-Infinity", "odd": ["NaN", "Infinity"], "long": 1e30, "text": "é NaN 🙂", "twice": null});
        let marked = format!("\u{feff}{text}");
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for bytes in [text.into(), marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(read_bytes(&bytes).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_no_object_is_refused_with_its_cause() {
        let cases: [(&[u8], &str); 4] = [
            (b"{\n\"a\": nan}", "line 2"),
            (b"null", "not a JSON object"),
            (b"{\"a\": \"caf\xe9\"}", "not valid UTF-8"),
            (&[b'['; 100_000], "recursion limit"),
        ];
        for (bytes, expected) in cases {
            let message = read_bytes(bytes).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
