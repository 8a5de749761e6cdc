//! Generates one reply, and prints it as it comes.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use vonnx::genai::{Generator, Tokenizer};

use super::thinking::{Parts, Splitter};
use super::user::User;
use crate::text;

pub struct Stop<'a> {
    pub max_tokens: usize,
    pub end_tokens: &'a [i32],
    pub user: &'a User<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Finished,
    MaxTokens,
    FullContext,
    Interrupted,
}

/// It displays as a line of figures.
pub struct Reply {
    pub text: String,
    pub end: End,
    prompt_tokens: usize,
    cached_tokens: usize,
    tokens: usize,
    until_first_token: Duration,
    until_last_token: Duration,
}

pub fn stream(
    generator: &mut Generator,
    tokenizer: &Tokenizer,
    prompt: &[i32],
    splitter: Splitter,
    stop: &Stop,
    out: &mut dyn Write,
) -> Result<Reply> {
    let start = Instant::now();
    // A template may rewrite earlier turns, and a reply's text may encode to other tokens than were generated.
    let common = generator.sequence(0)?.iter().zip(prompt).take_while(|(cached, wanted)| cached == wanted).count();
    let cached_tokens = common.min(prompt.len() - 1);
    generator.rewind_to(cached_tokens)?;
    stop.user.may_cancel(|| generator.append_tokens(&prompt[cached_tokens..]))?;

    let (mut decoder, mut printer) = (tokenizer.create_stream(), Printer { out, splitter, text: String::new() });
    let (mut tokens, mut until_first_token) = (0, None);
    let end = loop {
        if stop.user.has_interrupted() {
            break End::Interrupted;
        } else if tokens == stop.max_tokens {
            break End::MaxTokens;
        } else if generator.is_done() {
            break End::FullContext;
        }
        if !stop.user.may_cancel(|| generator.generate_next_token())? {
            continue;
        }
        until_first_token.get_or_insert_with(|| start.elapsed());
        tokens += 1;
        match generator.next_tokens()[0] {
            token if stop.end_tokens.contains(&token) => break End::Finished,
            token => printer.print(&decoder.decode(token)?)?,
        }
    };
    let until_last_token = start.elapsed();
    let until_first_token = until_first_token.unwrap_or(until_last_token);
    printer.print(&decoder.finish())?;
    let text = printer.finish()?;
    writeln!(out)?;
    Ok(Reply { text, end, prompt_tokens: prompt.len(), cached_tokens, tokens, until_first_token, until_last_token })
}

struct Printer<'a> {
    out: &'a mut dyn Write,
    splitter: Splitter,
    text: String,
}

impl Printer<'_> {
    fn print(&mut self, piece: &str) -> io::Result<()> {
        self.text += piece;
        let parts = self.splitter.push(piece);
        self.show(&parts)
    }

    /// The whole reply, with its thinking.
    fn finish(mut self) -> io::Result<String> {
        let parts = self.splitter.finish();
        self.show(&parts).map(|()| self.text)
    }

    fn show(&mut self, Parts { thinking, answer }: &Parts) -> io::Result<()> {
        if !thinking.is_empty() {
            let thinking = console::style(harmless(thinking, io::stderr())).for_stderr().dim();
            let _ = write!(io::stderr(), "{thinking}");
        }
        self.out.write_all(harmless(answer, io::stdout()).as_bytes())?;
        self.out.flush()
    }
}

/// A model's control characters must not steer the terminal.
fn harmless(text: &str, stream: impl IsTerminal) -> String {
    text.chars()
        .filter(|letter| !letter.is_control() || matches!(letter, '\n' | '\t') || !stream.is_terminal())
        .collect()
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Reply { prompt_tokens, cached_tokens, tokens, .. } = self;
        let wait = text::duration(self.until_first_token);
        write!(f, "[prompt: {prompt_tokens} tokens, {cached_tokens} cached, {wait}; reply: {tokens} tokens")?;
        if *tokens > 1 {
            let seconds = (self.until_last_token - self.until_first_token).as_secs_f64();
            write!(f, ", {:.1} tokens/s", (tokens - 1) as f64 / seconds)?;
        }
        f.write_str(match self.end {
            End::Finished => "]",
            End::MaxTokens => "; stopped by --max-tokens]",
            End::FullContext => "; the context is full]",
            End::Interrupted => "; interrupted]",
        })
    }
}
