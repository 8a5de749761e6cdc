//! The environment variables that Hugging Face's own clients read.

use std::env;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

pub(super) struct Settings {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    pub progress: bool,
    /// The longest that the hub may stay silent.
    pub timeout: Duration,
    /// The longest that it may take to list a repository.
    pub listing_timeout: Duration,
    pub user_agent: String,
}

impl Settings {
    pub fn from_env() -> Result<Settings, String> {
        let user_cache = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(user_cache()?.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_home("hub"));
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok();
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        let token = token.map(|token| token.trim().to_owned());
        let origin = text("HF_HUB_USER_AGENT_ORIGIN").map(|origin| format!("; origin/{origin}")).unwrap_or_default();
        Ok(Settings {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            cache: cache.ok_or("there is no home folder for the cache; set HF_HOME")?,
            token: token.filter(|token| !token.is_empty() && !flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: flag(if text("HF_HUB_OFFLINE").is_some() { "HF_HUB_OFFLINE" } else { "TRANSFORMERS_OFFLINE" }),
            progress: !flag("HF_HUB_DISABLE_PROGRESS_BARS"),
            timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
            listing_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            user_agent: format!("vonnx/{}{origin}", env!("CARGO_PKG_VERSION")),
        })
    }
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    let expand = |value| shellexpand::env_with_context_no_errors(value, |name| env::var(name).ok()).into_owned();
    let path = value.to_str().map_or_else(|| PathBuf::from(&value), |value| expand(value).into());
    match path.strip_prefix("~") {
        Ok(rest) => Some(dirs::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn timeout(name: &str) -> Duration {
    let seconds = text(name).and_then(|seconds| seconds.parse::<u32>().ok());
    Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(30).into())
}

fn flag(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str()))
}
