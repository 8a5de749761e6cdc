//! Tries a request again after a failure that may pass.

use std::thread;
use std::time::Duration;

const MAX_RETRIES: u32 = 6;
/// It doubles with each retry, so all of them span half a minute.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// The length of the hub's window for rate limits.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub(super) enum Failure {
    Final(String),
    /// With the wait that the server asked for.
    Transient(String, Option<Duration>),
    /// A download broke off, but got further than before. It goes on at once, with all its retries.
    Advanced(String),
}

impl Failure {
    pub fn transient(problem: String) -> Failure {
        Failure::Transient(problem, None)
    }
}

/// Calls `attempt` on a thread of its own, since reqwest's blocking client panics within a caller's async runtime.
pub(super) fn with_retries<T: Send>(mut attempt: impl FnMut() -> Result<T, Failure> + Send) -> Result<T, String> {
    let mut retries = 0;
    loop {
        let outcome = thread::scope(|scope| scope.spawn(&mut attempt).join());
        match outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(result) => return Ok(result),
            Err(Failure::Final(problem)) => return Err(problem),
            Err(Failure::Advanced(problem)) => {
                tracing::info!("{problem}; resuming");
                retries = 0;
            }
            Err(Failure::Transient(problem, asked)) => {
                let wait = asked.unwrap_or(FIRST_WAIT * (1 << retries));
                if retries == MAX_RETRIES || wait > LONGEST_WAIT {
                    return Err(format!("{problem}; try again later"));
                }
                tracing::warn!("{problem}; trying again in {wait:?}");
                thread::sleep(wait);
                retries += 1;
            }
        }
    }
}
