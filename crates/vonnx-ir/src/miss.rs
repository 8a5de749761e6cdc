//! Why a rewrite did not apply.

/// A pass or a pattern that found what it looks for, but had to leave it as it was. This is how a user learns why a
/// model is slow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miss {
    pub rewrite: &'static str,
    pub reason: String,
}

/// What a pass or a pattern gives: its result, or why there is none.
pub(crate) type Match<T> = Result<T, Mismatch>;

#[derive(Debug)]
pub(crate) enum Mismatch {
    /// There is nothing here of the kind that it looks for.
    Unrelated,
    Because(String),
}

impl Mismatch {
    pub(crate) fn into_miss(self, rewrite: &'static str) -> Option<Miss> {
        match self {
            Mismatch::Unrelated => None,
            Mismatch::Because(reason) => Some(Miss { rewrite, reason }),
        }
    }
}

impl From<&str> for Mismatch {
    fn from(reason: &str) -> Mismatch {
        Mismatch::Because(reason.to_owned())
    }
}

/// Gives `reason` as the cause of a miss, unless the condition holds.
pub(crate) fn require(condition: bool, reason: &str) -> Match<()> {
    if condition { Ok(()) } else { Err(reason.into()) }
}
