//! Messages from the command line or standard input, and Ctrl-C.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{Context, Result};

use crate::{INTERRUPTED, Interrupted};

enum Event {
    Input(io::Result<Vec<u8>>),
    /// Wakes a wait for input. The flag says whether it still needs an answer.
    Interrupt,
}

pub struct User<'a> {
    /// What is left of `--prompt`, if it was given.
    script: Option<std::slice::Iter<'a, String>>,
    is_present: bool,
    interrupted: Arc<AtomicBool>,
    events: (Sender<Event>, Receiver<Event>),
}

impl<'a> User<'a> {
    /// Takes over Ctrl-C, unless the process was started to ignore it.
    pub fn new(prompts: &'a [String]) -> Self {
        let (interrupted, events) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let (flag, wake) = (interrupted.clone(), events.0.clone());
        let _ = ctrlc::try_set_handler(move || {
            // The first has had no answer, as within a long prompt.
            if flag.swap(true, Ordering::SeqCst) {
                std::process::exit(INTERRUPTED.into());
            }
            let _ = wake.send(Event::Interrupt);
        });
        let script = (!prompts.is_empty()).then(|| prompts.iter());
        User { is_present: script.is_none() && io::stdin().is_terminal(), script, interrupted, events }
    }

    /// Whether someone is typing, and so can go on after a failure or Ctrl-C.
    pub fn is_present(&self) -> bool {
        self.is_present
    }

    /// Whether Ctrl-C was pressed since the last call.
    pub fn has_interrupted(&self) -> bool {
        self.interrupted.swap(false, Ordering::SeqCst)
    }

    pub fn next_message(&mut self) -> Result<Option<String>> {
        if let Some(script) = &mut self.script {
            return match script.next() {
                Some(dash) if dash == "-" => self.read(|bytes| io::stdin().read_to_end(bytes)).map(Some),
                prompt => Ok(prompt.cloned()),
            };
        }
        loop {
            self.show("\n> ");
            let line = self.read(|bytes| io::stdin().lock().read_until(b'\n', bytes));
            if !line.as_ref().is_ok_and(|line| line.ends_with('\n')) {
                self.show("\n");
            }
            match line? {
                line if line.is_empty() => return Ok(None),
                line if line.trim().is_empty() => {}
                line => return Ok(Some(line.trim_end_matches(['\r', '\n']).to_owned())),
            }
        }
    }

    fn show(&self, text: &str) {
        if self.is_present {
            let _ = io::stderr().write_all(text.as_bytes());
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
