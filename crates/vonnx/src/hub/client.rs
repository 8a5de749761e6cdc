//! Requests to the hub.
//!
//! The `hf-hub` crate does not fit. Version 1.0 neither resumes a download nor retries one that breaks off. Version 0.5
//! gives up on HTTP 429, has no timeouts, and corrupts a file if a mirror ignores the range that it resumes with.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{HeaderMap, RANGE};

use super::retry::{Failure, with_retries};
use super::settings::Settings;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const PATH: &AsciiSet = &SEGMENT.remove(b'/');

pub(super) struct Client {
    pub settings: Settings,
    repository: String,
    /// Made at the first request, since reading the system's certificates takes time.
    http: OnceLock<Result<reqwest::blocking::Client, String>>,
    /// Until the hub has answered once, a failure to connect means that the machine is offline, and is not retried.
    was_reached: AtomicBool,
}

impl Client {
    pub fn new(settings: Settings, repository: &str) -> Client {
        Client {
            settings,
            repository: repository.to_owned(),
            http: OnceLock::new(),
            was_reached: AtomicBool::new(false),
        }
    }

    /// The commit at `revision`, and its files.
    pub fn list(&self, revision: &str) -> Result<(String, Vec<String>), String> {
        let path = format!("api/models/{}/revision/{}", self.repository, utf8_percent_encode(revision, SEGMENT));
        let text = with_retries(|| {
            let response =
                self.get(&path, "such model or revision", |request| request.timeout(self.settings.listing_timeout))?;
            response
                .bytes()
                .map_err(|error| Failure::transient(format!("the list of files broke off ({})", cause(&error))))
        })?;
        let listing: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let (Some(commit), Some(files)) = (listing["sha"].as_str(), listing["siblings"].as_array()) else {
            return Err(format!("{} did not answer with a list of files", self.settings.endpoint));
        };
        Ok((commit.to_owned(), files.iter().filter_map(|file| file["rfilename"].as_str()).map(String::from).collect()))
    }

    /// Asks for a file from `offset` on. The hub may send all of it, or answer that it is not that long.
    pub fn open(&self, commit: &str, file: &str, offset: u64) -> Result<Response, Failure> {
        let path = format!("{}/resolve/{commit}/{}", self.repository, utf8_percent_encode(file, PATH));
        self.get(&path, &format!("file {file}"), |request| match offset {
            0 => request,
            _ => request.header(RANGE, format!("bytes={offset}-")),
        })
    }

    fn get(
        &self,
        path: &str,
        wanted: &str,
        adjust: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let Settings { endpoint, token, offline, .. } = &self.settings;
        if *offline {
            return Err(Failure::Final(format!("HF_HUB_OFFLINE is set, and the cache has no {wanted}")));
        }
        let http = self.http.get_or_init(|| connect(&self.settings).map_err(|error| cause(&*error)));
        let request = adjust(http.clone().map_err(Failure::Final)?.get(format!("{endpoint}/{path}")));
        let response = token.iter().fold(request, RequestBuilder::bearer_auth).send().map_err(|error| {
            let problem = format!("cannot reach {endpoint} ({})", cause(&error));
            let is_offline = (error.is_connect() || error.is_timeout()) && !self.was_reached.load(Ordering::Relaxed);
            if error.is_request() && !is_offline { Failure::transient(problem) } else { Failure::Final(problem) }
        })?;
        self.was_reached.store(true, Ordering::Relaxed);
        let status = response.status().as_u16();
        let answered = || format!("{endpoint} answered with HTTP {status}");
        match status {
            200 | 206 | 416 => Ok(response),
            // The hub answers alike for what is absent and what is private.
            401 | 403 | 404 => Err(Failure::Final(format!(
                "the hub has no {wanted} (HTTP {status}); check the spelling, or set HF_TOKEN if it is private or gated"
            ))),
            408 | 429 | 500 | 502..=504 => Err(Failure::Transient(answered(), asked_wait(status, response.headers()))),
            _ => Err(Failure::Final(answered())),
        }
    }
}

/// From `Retry-After`, or for a 429 from the hub's own `RateLimit: "api";r=0;t=55`.
fn asked_wait(status: u16, headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let reset = || header("ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="));
    header("retry-after").or_else(|| reset().filter(|_| status == 429))?.trim().parse().ok().map(Duration::from_secs)
}

/// The innermost error, as the outer ones say only that a request failed.
pub(super) fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// reqwest reads the proxy variables, and drops the token when a redirect leaves the host.
fn connect(settings: &Settings) -> Result<reqwest::blocking::Client, Box<dyn Error>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "the other provider, aws-lc, adds minutes of C to every first build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let builder = reqwest::blocking::Client::builder()
        .tls_backend_preconfigured(tls.with_root_certificates(roots).with_no_client_auth())
        .user_agent(&settings.user_agent)
        .connect_timeout(settings.timeout)
        .timeout(settings.timeout);
    Ok(builder.build()?)
}
