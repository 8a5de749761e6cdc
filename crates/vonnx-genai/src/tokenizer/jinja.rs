//! Jinja as `transformers` sets it up for chat templates. They come from strangers, so they read no files and must end.

use std::io::{self, Write};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::{nesting, python_json};

/// What a template may spend: a fixed amount, and more for each byte that it is given. A unit of fuel buys one
/// instruction, or `FUEL_BYTES` of the strings and lists that the template builds.
const FUEL: (usize, usize) = (1 << 20, 256);
const OUTPUT_BYTES: (usize, usize) = (1 << 20, 16);
pub const FUEL_BYTES: usize = 64;
/// However long the conversation, a template builds at most 512 MiB.
const MOST_FUEL: usize = (512 << 20) / FUEL_BYTES;

pub fn render(template: &str, variables: &serde_json::Map<String, serde_json::Value>) -> Result<String, String> {
    let given = template.len() + serde_json::to_vec(variables).map_or(0, |text| text.len());
    let allowance = |(fixed, per_byte): (usize, usize)| fixed + per_byte * given;
    let mut output = Bounded { bytes: Vec::new(), limit: allowance(OUTPUT_BYTES) };
    // Jinja reads every line ending as "\n", which matters for a template that Git has checked out on Windows.
    let source = nesting::guard(&without_generation_tags(&template.replace("\r\n", "\n")), syntax());
    let environment = environment(allowance(FUEL).min(MOST_FUEL) as u64);
    let template = environment.template_from_str(&source).map_err(describe)?;
    template.render_captured_to(Serde(variables), &mut output).map_err(describe)?;
    String::from_utf8(output.bytes).map_err(|error| error.to_string())
}

fn syntax() -> SyntaxConfig {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().expect("the delimiters are the default ones")
}

fn environment<'a>(fuel: u64) -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_syntax(syntax());
    environment.set_fuel(Some(fuel));
    environment.set_recursion_limit(150);
    environment.set_unknown_method_callback(python_method);
    environment.add_filter("tojson", python_json::tojson);
    environment.add_filter(nesting::FILTER, nesting::shallow);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(refusal)
    });
    // As in Python, where None cannot be iterated over and strings and dicts are sequences.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map | ValueKind::String)
    });
    environment
}

/// Python's methods of strings and dicts. The library pays for the result of `format` only once it has built it.
fn python_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    if let ("format", Some(pattern)) = (method, value.as_str()) {
        let fields = || pattern.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let widths = fields().flat_map(|field| field.split(|letter: char| !letter.is_ascii_digit()));
        let padding = widths.filter_map(|width| width.parse().ok()).fold(0, u64::saturating_add);
        // The filter pays as it writes, so this also bounds arguments that are lists.
        let mut longest = 0;
        for argument in args {
            longest = longest.max(state.apply_filter("string", std::slice::from_ref(argument))?.len().unwrap_or(0));
        }
        state.consume_fuel(padding.saturating_add((fields().count() * longest) as u64) / FUEL_BYTES as u64)?;
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args)
}

pub fn refusal(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

fn describe(error: Error) -> String {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it runs for too long or takes too much memory".to_owned(),
        (ErrorKind::WriteFailure, _) => "it writes too much".to_owned(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    error.line().map_or(cause.clone(), |line| format!("{cause} (line {line})"))
}

/// `{% generation %}` marks the assistant's part for training, and changes no text.
fn without_generation_tags(template: &str) -> String {
    let rewrite = |part: &str| {
        let name = part.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match name {
            Some("generation") => part.replacen("generation", "if true", 1),
            Some("endgeneration") => part.replacen("endgeneration", "endif", 1),
            _ => part.to_owned(),
        }
    };
    template.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.limit - self.bytes.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
