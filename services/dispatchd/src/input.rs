//! What commands read from stdin.

use std::io::{self, IsTerminal, Read};

use dispatchd_domain::{Code, Error, Result, SecretValue};

/// The argument, or stdin if that is `-`.
pub(crate) fn text(argument: &str) -> Result<String> {
    match argument {
        "-" => io::read_to_string(io::stdin()).map_err(unreadable),
        text => Ok(text.to_owned()),
    }
}

/// What is piped in, or else a line that is typed unseen.
pub(crate) fn secret(prompt: &str) -> Result<SecretValue> {
    let mut bytes = Vec::new();
    if io::stdin().is_terminal() {
        bytes =
            rpassword::prompt_password(format!("{prompt} (hidden): ")).map_err(unreadable)?.into();
    } else {
        io::stdin()
            .take(SecretValue::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(unreadable)?;
    }
    SecretValue::from_bytes(&bytes)
        .map_err(|error| Code::InvalidInput.because(format!("{error} It is read from stdin.")))
}

fn unreadable(error: io::Error) -> Error {
    Code::InvalidInput.because(format!("stdin cannot be read: {error}"))
}
