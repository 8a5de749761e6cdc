//! Requests to the hub.
//!
//! The `hf-hub` crate does not fit: 1.0 brings an async runtime and hundreds of crates, and the versions before it fail
//! on mirrors that send no ETag with a range.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::settings::Settings;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const PATH: &AsciiSet = &SEGMENT.remove(b'/');

pub(super) struct Client {
    settings: Settings,
    repository: String,
    /// Made at the first request, since reading the system's certificates takes time.
    agent: OnceCell<Agent>,
}

/// A file whose contents are yet to be read.
pub(super) struct Download {
    file: String,
    body: Body,
    progress: bool,
}

impl Client {
    pub fn new(settings: Settings, repository: &str) -> Client {
        Client { settings, repository: repository.to_owned(), agent: OnceCell::new() }
    }

    /// The commit at `revision`, and its files.
    pub fn list(&self, revision: &str) -> Result<(String, Vec<String>), String> {
        let path = format!("api/models/{}/revision/{}", self.repository, utf8_percent_encode(revision, SEGMENT));
        let text = self.get(&path, "such model or revision")?.read_to_vec().map_err(|error| error.to_string())?;
        let listing: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let (Some(commit), Some(files)) = (listing["sha"].as_str(), listing["siblings"].as_array()) else {
            return Err(format!("{} did not answer with a list of files", self.settings.endpoint));
        };
        Ok((commit.to_owned(), files.iter().filter_map(|file| file["rfilename"].as_str()).map(String::from).collect()))
    }

    pub fn open(&self, commit: &str, file: &str) -> Result<Download, String> {
        let path = format!("{}/resolve/{commit}/{}", self.repository, utf8_percent_encode(file, PATH));
        let body = self.get(&path, &format!("file {file}"))?;
        tracing::info!("downloading {file} from {}", self.repository);
        Ok(Download { file: file.to_owned(), body, progress: self.settings.progress })
    }

    fn get(&self, path: &str, wanted: &str) -> Result<Body, String> {
        let Settings { endpoint, token, offline, .. } = &self.settings;
        if *offline {
            return Err(format!("HF_HUB_OFFLINE is set, and the cache has no {wanted}"));
        }
        let mut request = self.agent.get_or_init(|| agent(&self.settings)).get(format!("{endpoint}/{path}"));
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        request.call().map(|response| response.into_body()).map_err(|error| match error {
            // The hub answers alike for what is absent and what is private.
            ureq::Error::StatusCode(status @ (401 | 403 | 404)) => format!(
                "the hub has no {wanted} (HTTP {status}); check the spelling, or set HF_TOKEN if it is private or gated"
            ),
            ureq::Error::StatusCode(status) => format!("{endpoint} answered with HTTP {status}; try again later"),
            error => format!("cannot reach {endpoint} ({error})"),
        })
    }
}

impl Download {
    pub fn save(self, sink: &mut impl Write) -> Result<(), String> {
        let bar = match (self.progress, self.body.content_length()) {
            (false, _) => ProgressBar::hidden(),
            (true, Some(length)) => ProgressBar::new(length),
            (true, None) => ProgressBar::no_length(),
        };
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        let bar = bar.with_style(style.expect("the template is valid")).with_message(self.file.clone());
        let mut source = io::BufReader::with_capacity(1 << 20, bar.wrap_read(self.body.into_reader()));
        let copied = io::copy(&mut source, sink);
        bar.finish_and_clear();
        copied.map(drop).map_err(|error| format!("the download of {} broke off ({error}); try again", self.file))
    }
}

fn agent(settings: &Settings) -> Agent {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    #[allow(deprecated, reason = "the other provider, aws-lc, adds minutes of C to every first build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots)))
        .unversioned_rustls_crypto_provider(crypto);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("vonnx/", env!("CARGO_PKG_VERSION")))
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(settings.timeout))
        .timeout_per_read(Some(settings.timeout));
    config.build().new_agent()
}
