//! A call's wait for its person to sign in at a connection, and the end of that wait.

use std::sync::Arc;

use dispatchd_actions::Halt;
use dispatchd_domain::{
    Code, Error, Need, Principal, Resolution, Result, SecretValue, SignInNeed, Trail,
};
use dispatchd_oauth::Broker;
use dispatchd_store::PauseRecord;
use dispatchd_vault::SignInStep;
use dispatchd_workspace::Service;

use crate::Agents;

impl Agents {
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    pub async fn take_sign_in_step(
        &self,
        trail: &Trail,
        service: &Arc<Service>,
        step: SignInStep,
    ) -> Result<Option<SecretValue>> {
        self.broker.take(&self.revision().workspace, trail, service, step).await
    }

    /// What the calls that wait for this person were refused with.
    pub async fn sign_in_challenges(
        &self,
        who: &Principal,
        connection: &str,
    ) -> Result<Vec<String>> {
        let challenge = |record: PauseRecord| {
            if let Need::SignIn(need) = &record.pause.need {
                Some(need.challenge.clone())
            } else {
                None
            }
        };
        Ok(self
            .awaiting_sign_in(who, connection)
            .await?
            .into_iter()
            .filter_map(challenge)
            .collect())
    }

    /// Has the calls that waited for it run again. Gives how many requests go on.
    pub async fn signed_in(&self, who: &Principal, connection: &str) -> Result<usize> {
        let mut count = 0;
        for record in self.awaiting_sign_in(who, connection).await? {
            count += usize::from(self.resolve(record, Resolution::SignedIn, None).await?);
        }
        Ok(count)
    }

    async fn awaiting_sign_in(
        &self,
        who: &Principal,
        connection: &str,
    ) -> Result<Vec<PauseRecord>> {
        let mut open = self.store.pauses_for_sign_in(&who.org, &who.subject).await?;
        open.retain(|record| record.connection() == Some(connection) && record.ending().is_none());
        Ok(open)
    }

    /// The link names its person, so that nobody else takes it for theirs.
    pub(crate) fn sign_in_need(
        &self,
        who: &Principal,
        connection: String,
        challenge: String,
    ) -> Result<SignInNeed> {
        if !who.is_person() {
            return Err(Code::Forbidden.because(format!(
                "{connection} takes a person's own sign-in, and {} is no person.",
                who.subject
            )));
        }
        let url = format!(
            "{}/connections/{connection}?for={}",
            self.home_url,
            dispatchd_domain::percent_encoded(&who.subject)
        );
        Ok(SignInNeed { connection, url, challenge })
    }

    /// For a caller who cannot wait for a person.
    pub(crate) fn give_up(&self, who: &Principal, halt: Halt) -> Error {
        match halt {
            Halt::Failed(error) => error,
            Halt::SignIn { connection, challenge } => {
                self.sign_in_need(who, connection, challenge).map_or_else(
                    |refusal| refusal,
                    |SignInNeed { connection, url, .. }| {
                        Code::SignInRequired.because(format!(
                            "Sign in to {connection} at {url} and then try again."
                        ))
                    },
                )
            }
            Halt::Asks { question, .. } => Code::ActionFailed
                .because(format!("Nobody is there to answer this: {}", question.text)),
        }
    }
}
