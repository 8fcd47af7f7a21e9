use crate::server::Failure;

/// Why a test's call has failed. It names objects and fields, and quotes nothing of their contents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A manifest cannot be read, or the server refuses one of its objects.
    #[error("document {document}, at line {line}: {reason}")]
    Manifest {
        /// Its position among the documents that are not empty, from 1.
        document: usize,
        /// The line at which the syntax breaks, or else that at which the document begins.
        line: usize,
        /// What is wrong.
        reason: String,
    },
    /// The server refuses an object, or has none of that name.
    #[error("{message}")]
    Refused {
        /// The HTTP status that a client would get.
        code: u16,
        /// What is wrong.
        message: String,
    },
    /// A client has asked for something that a real server does, and this one does not model.
    #[error("{0}")]
    Unmodelled(String),
    /// The operator does not come to rest. The text says what keeps it busy.
    #[error("the operator does not come to rest:{0}")]
    NotAtRest(String),
}

impl From<Failure> for Error {
    fn from(Failure { code, message, .. }: Failure) -> Self {
        Self::Refused { code, message }
    }
}
