/// A failure, classed by what the caller can do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file no longer holds the bytes that were asked for. Scan it again.
    #[error("the file changed while it was being read")]
    Changed,
    /// The data breaks its format. Trying again will not help.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
