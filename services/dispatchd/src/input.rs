//! What commands read from stdin.

use std::io::{self, IsTerminal, Read};

use dispatchd_domain::{Code, Error, Result, SecretValue};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

/// The argument, or stdin if that is `-`.
pub(crate) fn text(argument: &str) -> Result<String> {
    match argument {
        "-" => io::read_to_string(io::stdin()).map_err(unreadable),
        text => Ok(text.to_owned()),
    }
}

/// Arguments stay in the shell's history, and other users can see them.
pub(crate) fn refuse_in_arguments(what: &str, stray: &[String]) -> Result<()> {
    if stray.is_empty() {
        return Ok(());
    }
    Err(Code::InvalidInput.because(format!(
        "{what} is read from stdin, and never from an argument. Pipe it in, or leave it out to type it."
    )))
}

/// What is piped in, or else a line that is typed unseen.
pub(crate) fn secret(what: &str) -> Result<SecretValue> {
    let mut bytes = Vec::new();
    if io::stdin().is_terminal() {
        let line = rpassword::prompt_password(format!("{what} (hidden): "));
        if !rest_of_paste().map_err(unreadable)?.trim_ascii().is_empty() {
            let cause =
                "Several lines were pasted, and nothing was stored. Give a file instead: `< FILE`.";
            return Err(Code::InvalidInput.because(cause));
        }
        bytes = line.map_err(unreadable)?.into();
    } else {
        io::stdin()
            .take(SecretValue::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(unreadable)?;
    }
    if bytes.trim_ascii().is_empty() {
        return Err(
            Code::InvalidInput.because(format!("{what} is read from stdin, and cannot be empty."))
        );
    }
    SecretValue::from_bytes(&bytes).map_err(|error| Code::InvalidInput.because(error.message))
}

/// Takes what arrives until the terminal has been quiet for a moment. Left there, the shell would
/// show it, run it and keep it in its history.
fn rest_of_paste() -> io::Result<Vec<u8>> {
    const TENTHS_OF_A_SECOND: u8 = 2;
    let (mut stdin, mut rest) = (io::stdin(), Vec::new());
    let usual = tcgetattr(&stdin)?;
    let mut quiet = usual.clone();
    quiet.local_modes.remove(LocalModes::ECHO | LocalModes::ICANON);
    quiet.special_codes[SpecialCodeIndex::VMIN] = 0;
    quiet.special_codes[SpecialCodeIndex::VTIME] = TENTHS_OF_A_SECOND;
    tcsetattr(&stdin, OptionalActions::Now, &quiet)?;
    let read = stdin.read_to_end(&mut rest);
    tcsetattr(&stdin, OptionalActions::Now, &usual)?;
    read.map(|_| rest)
}

fn unreadable(error: io::Error) -> Error {
    Code::InvalidInput.because(format!("stdin cannot be read: {error}"))
}
