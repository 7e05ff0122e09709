//! Application state: what a person's pages and their agents leave for each other.

use dispatchd_domain::{Code, MAX_NESTING, Result, abridge, nests_too_deep};
use dispatchd_identity::Member;
use dispatchd_store::StateKey;
use dispatchd_workspace::App;
use serde_json::Value;

use crate::Agents;

const MAX_KEY_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 64 << 10;

impl Agents {
    /// `null` if it is not set.
    pub async fn state(&self, member: &Member, app: &App, key: &str) -> Result<Value> {
        let StateKey { principal, app, key } = state_key(member, app, key)?;
        let found = self.store.state_list(&principal, Some(&app), Some(&key)).await?.pop();
        Ok(found.map(|record| record.value).unwrap_or_default())
    }

    /// `null` deletes it.
    pub async fn state_set(
        &self,
        member: &Member,
        app: &App,
        key: &str,
        value: &Value,
    ) -> Result<()> {
        let key = state_key(member, app, key)?;
        if value.to_string().len() > MAX_VALUE_BYTES || nests_too_deep(value) {
            return Err(Code::TooLarge.because(format!("A value of state may be {MAX_VALUE_BYTES} bytes long, and nested {MAX_NESTING} levels deep.")));
        }
        self.store.state_set(key, Some(value).filter(|value| !value.is_null())).await
    }
}

fn state_key(member: &Member, app: &App, key: &str) -> Result<StateKey> {
    member.authorize_app(app)?;
    if !(1..=MAX_KEY_BYTES).contains(&key.len())
        || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    {
        return Err(Code::InvalidInput.because(format!(
            "{:?} is not a key, which is up to {MAX_KEY_BYTES} of A-Z, a-z, 0-9 and - _ . :",
            abridge(key, 80)
        )));
    }
    Ok(StateKey { principal: member.principal.clone(), app: app.name.clone(), key: key.to_owned() })
}
