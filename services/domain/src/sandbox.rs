//! A sandbox's workspace, as it is stored. These shapes are a file format.

use serde::{Deserialize, Serialize};

/// One stretch of a file. A change to a large file costs the stretches that it touches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// From the workspace, percent-encoded, since a name need not be text.
    pub path: String,
    pub number: u32,
    /// Each path has a piece 0, and only that has this.
    pub node: Option<Node>,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    /// `modified` is in nanoseconds since 1970.
    File {
        mode: u32,
        modified: u64,
    },
    Folder,
    /// Its bytes are its target.
    Link,
}

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub pieces: Vec<Piece>,
    /// Each path that has become shorter, with how many pieces it has left.
    pub cuts: Vec<(String, u32)>,
}

/// The hosts that a script has chosen for a conversation's sandbox, in place of the app's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChosenNetwork {
    /// The script's action, whose credentials go with it.
    pub by: String,
    pub allow: Vec<String>,
}

impl Piece {
    pub const BYTES: usize = 64 << 10;
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.cuts.is_empty()
    }
}
