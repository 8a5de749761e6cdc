//! Tells a reasoning model's thinking from its answer, as the text streams in.

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Undecided,
    Thinking,
    /// The space between the thinking and the answer.
    Gap,
    Answering,
}

#[derive(Debug, Default, PartialEq)]
pub struct Parts {
    pub thinking: String,
    pub answer: String,
}

/// Only a reply's start can be thinking. Later tags are the answer's own text.
pub struct Splitter {
    phase: Phase,
    /// What may be the start of a tag.
    held: String,
}

impl Splitter {
    /// Some templates open the thinking themselves, at the end of the `prompt`.
    pub fn after(prompt: &str) -> Splitter {
        let phase = if prompt.trim_end().ends_with(OPENING) { Phase::Thinking } else { Phase::Undecided };
        Splitter { phase, held: String::new() }
    }

    pub fn all_answer() -> Splitter {
        Splitter { phase: Phase::Answering, held: String::new() }
    }

    pub fn push(&mut self, piece: &str) -> Parts {
        let (mut text, mut parts) = (std::mem::take(&mut self.held) + piece, Parts::default());
        if self.phase == Phase::Undecided {
            if let Some(rest) = text.trim_start().strip_prefix(OPENING) {
                (text, self.phase) = (rest.to_owned(), Phase::Thinking);
            } else if !OPENING.starts_with(text.trim_start()) {
                self.phase = Phase::Answering;
            }
        }
        if self.phase == Phase::Thinking {
            if let Some((thinking, rest)) = text.split_once(CLOSING) {
                (parts.thinking, text, self.phase) = (format!("{thinking}\n"), rest.to_owned(), Phase::Gap);
            } else {
                let tag = text.rfind('<').filter(|&start| CLOSING.starts_with(&text[start..]));
                parts.thinking = text.drain(..tag.unwrap_or(text.len())).collect();
            }
        }
        if self.phase == Phase::Gap {
            text = text.trim_start().to_owned();
            self.phase = if text.is_empty() { Phase::Gap } else { Phase::Answering };
        }
        *if self.phase == Phase::Answering { &mut parts.answer } else { &mut self.held } = text;
        parts
    }

    pub fn finish(&mut self) -> Parts {
        let held = std::mem::take(&mut self.held);
        match self.phase {
            Phase::Thinking => Parts { thinking: held, answer: String::new() },
            _ => Parts { thinking: String::new(), answer: held },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_splits_alike_however_it_is_cut() {
        for (prompt, reply, thinking, answer) in [
            ("", "\n<think>é < 2</think>\n\nYes <think>", "é < 2\n", "Yes <think>"),
            ("assistant\n<think>\n", "Hm</think> No", "Hm\n", "No"),
            ("<think>\n\n</think>\n\n", " <thin air> </think>", "", " <thin air> </think>"),
            ("", "<think>cut </thi", "cut </thi", ""),
            ("", " <thi", "", " <thi"),
        ] {
            let letters: Vec<_> = reply.chars().collect();
            for length in 1..=letters.len() {
                let mut splitter = Splitter::after(prompt);
                let mut parts: Vec<_> =
                    letters.chunks(length).map(|piece| splitter.push(&String::from_iter(piece))).collect();
                parts.push(splitter.finish());
                let found: (String, String) = parts.into_iter().map(|parts| (parts.thinking, parts.answer)).collect();
                assert_eq!((&*found.0, &*found.1), (thinking, answer), "in pieces of {length}");
            }
        }
    }
}
