//! Sends `tracing` events to a session's logger.

use std::fmt::{self, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

use crate::ort::c_string;
use crate::ort::sys::{self, OrtChar, OrtLogger, OrtLoggingLevel};

#[derive(Clone)]
pub struct Logger(Dispatch);

impl Logger {
    /// # Safety
    /// `logger` is alive during every call of [`Logger::scope`].
    pub unsafe fn new(logger: *const OrtLogger) -> Logger {
        Logger(Dispatch::new(Forwarder(logger)))
    }

    /// Runs `body` with this thread's events going to the session.
    pub fn scope<T>(&self, body: impl FnOnce() -> T) -> T {
        tracing::dispatcher::with_default(&self.0, body)
    }
}

struct Forwarder(*const OrtLogger);

// SAFETY: ORT's loggers may be used from any thread.
unsafe impl Send for Forwarder {}
// SAFETY: as above.
unsafe impl Sync for Forwarder {}

fn severity(metadata: &Metadata) -> OrtLoggingLevel {
    match *metadata.level() {
        Level::ERROR => sys::ORT_LOGGING_LEVEL_ERROR,
        Level::WARN => sys::ORT_LOGGING_LEVEL_WARNING,
        Level::INFO => sys::ORT_LOGGING_LEVEL_INFO,
        _ => sys::ORT_LOGGING_LEVEL_VERBOSE,
    }
}

impl Subscriber for Forwarder {
    // `tracing` calls this on every subscriber from any thread, when the session's logger may be gone.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        // SAFETY: only called inside `Logger::scope`.
        let least = unsafe { get!(Logger_GetLoggingSeverityLevel(self.0)) };
        metadata.is_event() && least.is_ok_and(|least| severity(metadata) >= least)
    }

    fn event(&self, event: &Event) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let (message, metadata) = (c_string(&message), event.metadata());
        let file: Vec<_> = metadata.file().unwrap_or("").bytes().chain([0]).map(|byte| byte as OrtChar).collect();
        let line = metadata.line().unwrap_or(0) as i32;
        // SAFETY: only called inside `Logger::scope`; the strings end in a zero.
        let _ = unsafe {
            call!(Logger_LogMessage(
                self.0,
                severity(metadata),
                message.as_ptr(),
                file.as_ptr(),
                line,
                c"vonnx".as_ptr()
            ))
        };
    }

    // Spans are never enabled.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
