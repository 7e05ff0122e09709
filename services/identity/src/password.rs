//! Hashing passwords with argon2id, a few at a time.

use std::sync::Arc;

use argon2::{
    Argon2,
    password_hash::{Error, PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use dispatchd_domain::{Code, Result};
use tokio::sync::Semaphore;

const MIN_CHARS: usize = 12;
const MAX_CHARS: usize = 256;
/// Each takes 19 MiB and a core for a moment.
const AT_ONCE: usize = 2;
const WAITING: usize = 64;

pub struct Hasher {
    working: Arc<Semaphore>,
    line: Semaphore,
}

impl Default for Hasher {
    fn default() -> Self {
        Self { working: Arc::new(Semaphore::new(AT_ONCE)), line: Semaphore::new(WAITING) }
    }
}

impl Hasher {
    /// For a new one.
    pub async fn hash(&self, password: &str) -> Result<String> {
        if !(MIN_CHARS..=MAX_CHARS).contains(&password.chars().count()) {
            return Err(Code::InvalidInput.because(format!(
                "A password has {MIN_CHARS} to {MAX_CHARS} characters. A few words make a good one."
            )));
        }
        self.run(password, |password| Ok(Argon2::default().hash_password(password)?.to_string()))
            .await
    }

    /// With no hash it takes as long to say no, so that nobody learns who has one.
    pub async fn matches(&self, password: &str, hash: Option<String>) -> Result<bool> {
        self.run(password, move |password| {
            let Some(hash) = hash else {
                return Argon2::default().hash_password(password).map(|_| false);
            };
            match Argon2::default().verify_password(password, &PasswordHash::new(&hash)?) {
                Err(Error::PasswordInvalid) => Ok(false),
                verified => verified.map(|()| true),
            }
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        password: &str,
        work: impl FnOnce(&[u8]) -> Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        let busy = || {
            Code::QueueFull
                .because("Too many people are signing in just now. Try again in a moment.")
        };
        let _place = self.line.try_acquire().map_err(|_| busy())?;
        let (turn, password) =
            (self.working.clone().acquire_owned().await.map_err(|_| busy())?, password.to_owned());
        let hashing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(password.as_bytes()).map_err(|error| error.to_string())
        });
        let hashed = hashing.await.map_err(|error| error.to_string()).flatten();
        hashed.map_err(|cause| {
            Code::Internal.because(format!("The password cannot be hashed: {cause}"))
        })
    }
}
