//! Keeps a template from nesting values without end, which would overflow the stack when they are compared or dropped.
//!
//! Only a namespace carries a value from one turn of a loop to the next, or lets one hold itself. So each assignment to
//! one is followed by another, of a plain copy that is not too deep.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use super::jinja::refusal;

/// The name of [`shallow`] in a template.
pub const FILTER: &str = "_shallow";

/// Far beyond the schema of any tool.
const MOST_DEPTH: usize = 100;

/// The template with those assignments, on the lines of the first. One with a syntax error is left for the parser.
pub fn guard(source: &str, syntax: SyntaxConfig) -> String {
    let Ok(tokens) = tokenize(source, false, syntax).collect::<Result<Vec<_>, _>>() else { return source.to_owned() };
    let (mut guarded, mut copied, mut open_blocks) = (String::new(), 0, Vec::new());
    for tag in tokens.split_inclusive(|(token, _)| matches!(token, Token::BlockEnd)) {
        let start = tag.iter().position(|(token, _)| matches!(token, Token::BlockStart)).unwrap_or(tag.len());
        let targets = match &tag[start..] {
            [_, (Token::Ident("set"), _), rest @ ..] => {
                let end =
                    rest.iter().position(|(token, _)| matches!(token, Token::Assign | Token::Pipe | Token::BlockEnd));
                let (names, after) = rest.split_at(end.unwrap_or(rest.len()));
                let paths = names.split(|(token, _)| !matches!(token, Token::Ident(_) | Token::Dot));
                let dotted = paths.filter(|path| path.len() > 1);
                let targets = Vec::from_iter(dotted.map(|path| Vec::from_iter(path.iter().filter_map(name)).join(".")));
                if !matches!(after.first(), Some((Token::Assign, _))) {
                    open_blocks.push(targets);
                    continue;
                }
                targets
            }
            [_, (Token::Ident("endset"), _), ..] => open_blocks.pop().unwrap_or_default(),
            _ => continue,
        };
        // Before the tag's own end, which then still decides what becomes of the white space after it.
        let Some([(_, last), (Token::BlockEnd, _)]) = tag.last_chunk() else { continue };
        guarded += &source[std::mem::replace(&mut copied, last.end_offset as usize)..copied];
        guarded.extend(targets.iter().map(|path| format!(" %}}{{% set {path} = {path} | {FILTER}")));
    }
    guarded + &source[copied..]
}

fn name<'a, T>((token, _): &(Token<'a>, T)) -> Option<&'a str> {
    if let Token::Ident(name) = token { Some(name) } else { None }
}

/// A copy in plain lists and dicts. Lazy sequences and namespaces hide what they hold, or can change later.
pub fn shallow(state: &mut State, value: Value) -> Result<Value, Error> {
    copy(state, value, 0)
}

fn copy(state: &mut State, value: Value, depth: usize) -> Result<Value, Error> {
    state.consume_fuel(1)?;
    if value.as_object().is_none() {
        return Ok(value);
    } else if depth == MOST_DEPTH || value.kind() == ValueKind::Plain {
        return Err(refusal("it nests values too deeply"));
    }
    let mut inner = |value: Value| copy(state, value, depth + 1);
    if value.kind() == ValueKind::Map {
        let pairs = value.try_iter()?.map(|key| Ok((inner(key.clone())?, inner(value.get_item(&key)?)?)));
        return Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>, Error>>()?));
    }
    let items = value.try_iter()?.map(inner).collect::<Result<Vec<_>, _>>()?;
    Ok(if value.is_tuple() { Value::from_object(minijinja::value::Tuple::from(items)) } else { items.into() })
}
