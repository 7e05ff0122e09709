//! The flags and the environment, read once.

use std::path::PathBuf;

use dispatchd_domain::{Code, Result};
use dispatchd_identity::Credentials;
use dispatchd_net::Url;
use dispatchd_workspace::{Env, Loaded, ModelChoice, Severity, Stamps, Workspace};

use crate::{cli::Global, data_folder::DataFolder, output};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) env: Env,
    pub(crate) workspace: PathBuf,
    pub(crate) data: DataFolder,
    pub(crate) model: Option<ModelChoice>,
    pub(crate) json: bool,
    /// A server to be a client of, and the token for it.
    pub(crate) url: Option<String>,
    pub(crate) token: Option<String>,
}

impl Settings {
    pub(crate) fn read(global: Global) -> Self {
        #[expect(clippy::disallowed_methods, reason = "the one place that reads the environment")]
        let variables = std::env::vars_os();
        let env: Env = variables
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let variable = |name| env.get(name).map(|value| value.trim().to_owned());
        Self {
            data: DataFolder::at(
                global.data_dir.unwrap_or_else(|| global.workspace.join(".dispatchd")),
            ),
            workspace: global.workspace,
            model: global.model,
            json: global.json,
            url: global.server_url.or_else(|| variable("DISPATCHD_URL")),
            token: global.server_token.or_else(|| variable("DISPATCHD_TOKEN")),
            env,
        }
    }

    /// A value from a secret's file often ends in a line break.
    fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(str::trim)
    }

    pub(crate) fn database_url(&self) -> Option<&str> {
        self.variable("DATABASE_URL")
    }

    /// The server's URL, and the key that signs envelopes.
    pub(crate) fn nats(&self) -> Result<Option<(&str, &str)>> {
        let Some(url) = self.variable("NATS_URL") else { return Ok(None) };
        let unsigned = || {
            Code::Misconfigured.because("NATS_URL needs A2A_SECRET, the key that signs envelopes. Give every node the same one.")
        };
        Ok(Some((url, self.variable("A2A_SECRET").ok_or_else(unsigned)?)))
    }

    pub(crate) fn public_url(&self) -> Result<Option<String>> {
        self.variable("DISPATCHD_PUBLIC_URL")
            .map(|url| base_url("DISPATCHD_PUBLIC_URL", url))
            .transpose()
    }

    pub(crate) fn credentials(&self) -> Credentials {
        let listed =
            ["ACCESS_TOKEN", "ACCESS_TOKENS"].into_iter().filter_map(|name| self.variable(name));
        let tokens = listed
            .flat_map(|list| list.split([',', '\n']))
            .map(str::trim)
            .filter(|token| !token.is_empty());
        Credentials {
            admin_token: self.variable("DISPATCHD_ADMIN_TOKEN").map(str::to_owned),
            access_tokens: tokens.map(str::to_owned).collect(),
            a2a_secret: self.variable("A2A_SECRET").map(str::to_owned),
            ..Credentials::default()
        }
    }

    pub(crate) fn read_workspace(&self) -> Loaded {
        Workspace::load(&self.workspace, &self.env, self.model.as_ref())
    }

    /// The workspace, for a command that cannot go on without it. Its problems go to stderr.
    pub(crate) fn require_workspace(&self) -> Result<(Workspace, Stamps)> {
        let Loaded { workspace, problems, stamps } = self.read_workspace();
        problems.iter().for_each(output::progress);
        let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
        let broken = || {
            Code::Misconfigured
                .because(format!("The workspace has {}.", output::counted(errors, "error")))
        };
        Ok((workspace.ok_or_else(broken)?, stamps))
    }
}

/// An HTTP address with no slash at its end.
pub(crate) fn base_url(what: &str, text: &str) -> Result<String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        _ => Err(Code::Misconfigured
            .because(format!("{what} must look like https://agents.example.com."))),
    }
}
