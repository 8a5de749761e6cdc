//! Messages from the command line or standard input, and Ctrl-C.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use vonnx::{CancelToken, ErrorKind};

use crate::{INTERRUPTED, Interrupted};

enum Event {
    Input(io::Result<Vec<u8>>),
    /// Wakes a wait for input. The token says whether it still needs an answer.
    Interrupt,
}

pub struct User<'a> {
    /// What is left of `--prompt`, if it was given.
    script: Option<std::slice::Iter<'a, String>>,
    /// For someone at a terminal.
    editor: Option<DefaultEditor>,
    /// Where the editor keeps what was typed, from one run to the next.
    history: Option<PathBuf>,
    /// Ctrl-C cancels it, and the answer replaces it.
    interrupted: Arc<Mutex<CancelToken>>,
    events: (Sender<Event>, Receiver<Event>),
}

impl<'a> User<'a> {
    /// Takes over Ctrl-C, unless the process was started to ignore it.
    pub fn new(prompts: &'a [String], keeps_history: bool) -> Result<Self> {
        let (interrupted, events) = (Arc::<Mutex<CancelToken>>::default(), mpsc::channel());
        let (token, wake) = (interrupted.clone(), events.0.clone());
        let _ = ctrlc::try_set_handler(move || {
            let token = lock(&token);
            // The first has had no answer, as while shaders compile.
            if token.is_cancelled() {
                std::process::exit(INTERRUPTED.into());
            }
            token.cancel();
            let _ = wake.send(Event::Interrupt);
        });
        let script = (!prompts.is_empty()).then(|| prompts.iter());
        // The prompt goes to the terminal even when the answers go to a file.
        let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().behavior(behavior).auto_add_history(true).build();
        let editor = (script.is_none() && io::stdin().is_terminal()).then(|| DefaultEditor::with_config(config));
        let mut editor = editor.transpose().context("cannot use the terminal")?;
        let history = dirs::data_local_dir().filter(|_| keeps_history).map(|data| data.join("vonnx/chat_history"));
        if let (Some(editor), Some(path)) = (&mut editor, &history) {
            // The first run has none, and a damaged one is written anew.
            let _ = editor.load_history(path);
        }
        Ok(User { editor, history, script, interrupted, events })
    }

    /// Whether someone is typing, and so can go on after a failure or Ctrl-C.
    pub fn is_present(&self) -> bool {
        self.editor.is_some()
    }

    /// Whether Ctrl-C was pressed since the last call.
    pub fn has_interrupted(&self) -> bool {
        let mut token = lock(&self.interrupted);
        token.is_cancelled() && std::mem::take(&mut *token).is_cancelled()
    }

    /// Returns whether the work was done. If not, [`has_interrupted`](Self::has_interrupted) will say so.
    pub fn may_cancel(&self, work: impl FnOnce() -> vonnx::Result<()>) -> vonnx::Result<bool> {
        let token = lock(&self.interrupted).clone();
        match token.watch(work) {
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub fn next_message(&mut self) -> Result<Option<String>> {
        if let Some(script) = &mut self.script {
            return match script.next() {
                Some(dash) if dash == "-" => self.read(|bytes| io::stdin().read_to_end(bytes)).map(Some),
                prompt => Ok(prompt.cloned()),
            };
        }
        loop {
            match self.next_line()? {
                Some(line) if line.trim().is_empty() => {}
                line => return Ok(line.map(|line| line.trim_end_matches(['\r', '\n']).to_owned())),
            }
        }
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        let Some(editor) = &mut self.editor else {
            let line = self.read(|bytes| io::stdin().lock().read_until(b'\n', bytes))?;
            return Ok(Some(line).filter(|line| !line.is_empty()));
        };
        super::note("");
        match editor.readline("> ") {
            Err(ReadlineError::Eof) => Ok(None),
            Err(ReadlineError::Interrupted) => Err(Interrupted.into()),
            line => {
                self.save_history();
                line.map(Some).context("cannot read the terminal")
            }
        }
    }

    fn save_history(&mut self) {
        let (Some(editor), Some(path)) = (&mut self.editor, &self.history) else { return };
        let made = path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(ReadlineError::from);
        if let Err(cause) = made.and_then(|()| editor.append_history(path)) {
            super::note(format_args!("[cannot save the history to {}: {cause}]", path.display()));
            self.history = None;
        }
    }

    /// Reads on another thread, since a signal does not end a read. That lets Ctrl-C close the device in good order.
    fn read(&self, fill: fn(&mut Vec<u8>) -> io::Result<usize>) -> Result<String> {
        let sender = self.events.0.clone();
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ = sender.send(Event::Input(fill(&mut bytes).map(|_| bytes)));
        });
        loop {
            match self.events.1.recv()? {
                Event::Input(bytes) => {
                    return Ok(String::from_utf8_lossy(&bytes.context("cannot read standard input")?).into_owned());
                }
                Event::Interrupt if self.has_interrupted() => return Err(Interrupted.into()),
                Event::Interrupt => {}
            }
        }
    }
}

fn lock(token: &Mutex<CancelToken>) -> MutexGuard<'_, CancelToken> {
    token.lock().unwrap_or_else(PoisonError::into_inner)
}
