//! What the host and the guest say to each other. A frame is two lengths, JSON and bytes.

use std::io;

use dispatchd_domain::{Error, Piece};
use serde::{Deserialize, Serialize};

use crate::Limits;

pub(crate) const HEAD_BYTES: usize = 8;

/// Each but `Load` is answered by reports that end in `Done` or `Refused`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Start {
        limits: Limits,
        authority: String,
    },
    Load(Piece),
    /// What has been loaded is the saved state, or else a change like any other.
    Loaded {
        is_saved: bool,
    },
    Run(String),
    Read(String),
    Write(String),
    Changes,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Piece(Piece),
    Cut(String, u32),
    /// With a command's output.
    Ended(Ending),
    Done,
    Refused(Error),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Ending {
    Exited {
        status: i32,
        is_full: bool,
    },
    /// It has passed the limit that this names.
    Stopped(String),
}

pub(crate) fn frame(message: &impl Serialize, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(message)?;
    let length =
        |part: &[u8]| u32::try_from(part.len()).map(u32::to_be_bytes).map_err(io::Error::other);
    Ok([&length(&json)?[..], &length(bytes)?, &json, bytes].concat())
}

/// Room for the JSON and for the bytes that follow this head.
pub(crate) fn room(head: [u8; HEAD_BYTES], max_bytes: usize) -> io::Result<[Vec<u8>; 2]> {
    let [a, b, c, d, rest @ ..] = head;
    let lengths = [[a, b, c, d], rest].map(|length| u32::from_be_bytes(length) as usize);
    if lengths.iter().any(|length| *length > max_bytes) {
        return Err(io::Error::other("a message is too long"));
    }
    Ok(lengths.map(|length| vec![0; length]))
}
