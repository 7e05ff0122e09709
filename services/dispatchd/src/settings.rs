//! The flags and the environment, read once.

use std::path::PathBuf;

use dispatchd_a2a::CardKey;
use dispatchd_bus::{NatsFiles, NatsSettings};
use dispatchd_domain::{Code, Result, counted};
use dispatchd_identity::{Credentials, HostCheck};
use dispatchd_net::Url;
use dispatchd_sandbox::{Backend, Bubblewrap};
use dispatchd_vault::{Key, MasterKeys};
use dispatchd_workspace::{Env, Folder, Loaded, ModelChoice, Severity, Stamps, Workspace};

use crate::{
    cli::{FolderOptions, Global},
    data_folder::DataFolder,
    login::Remote,
    output,
};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) env: Env,
    pub(crate) workspace: PathBuf,
    pub(crate) data: DataFolder,
    pub(crate) model: Option<ModelChoice>,
    pub(crate) json: bool,
    pub(crate) act_as: Option<String>,
    pub(crate) org: Option<String>,
    /// What the flags and the environment say of a server to be a client of.
    pub(crate) given: Remote,
    /// Whether a flag names a folder, which outranks a stored login.
    names_folder: bool,
    /// `--folder`
    pub(crate) folder: Option<Folder>,
    /// That of a program which dispatchd runs inside.
    pub(crate) host_check: Option<HostCheck>,
}

impl Settings {
    pub(crate) fn read(global: Global) -> Self {
        #[expect(clippy::disallowed_methods, reason = "the one place that reads the environment")]
        let variables = std::env::vars_os();
        let env: Env = variables
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let variable = |name| env.get(name).map(|value| value.trim().to_owned());
        let path = |name| variable(name).map(PathBuf::from);
        let given = Remote {
            url: global.server.server_url.or_else(|| variable("DISPATCHD_URL")),
            grpc_url: global.server.grpc_url.or_else(|| variable("DISPATCHD_GRPC_URL")),
            token: global.server.server_token.or_else(|| variable("DISPATCHD_TOKEN")),
            grpc_ca: global.server.grpc_ca.or_else(|| path("DISPATCHD_GRPC_CA")),
            grpc_cert: global.server.grpc_cert.or_else(|| path("DISPATCHD_GRPC_CERT")),
            grpc_key: global.server.grpc_key.or_else(|| path("DISPATCHD_GRPC_KEY")),
        };
        let names_folder = global.workspace.is_some() || global.data_dir.is_some();
        let workspace = global.workspace.unwrap_or_else(|| ".".into());
        Self {
            data: DataFolder::at(global.data_dir.unwrap_or_else(|| workspace.join(".dispatchd"))),
            workspace,
            model: global.model,
            json: global.json,
            act_as: global.act_as,
            org: global.org,
            given,
            names_folder,
            folder: None,
            host_check: None,
            env,
        }
    }

    /// The server elsewhere that commands are to use, if there is one.
    pub(crate) fn remote(&self) -> Result<Option<Remote>> {
        if self.given.url.is_some() || self.given.grpc_url.is_some() {
            return Ok(Some(self.given.clone()));
        }
        let file =
            self.login_file().filter(|_| !self.names_folder && self.database_url().is_none());
        let Some(login) = file.map(|file| Remote::load(&file)).transpose()?.flatten() else {
            return Ok(None);
        };
        // Someone who stands in a workspace may have forgotten that they are logged in.
        if self.has_workspace() {
            let url = login.grpc_url.as_deref().or(login.url.as_deref()).unwrap_or_default();
            output::progress(format_args!(
                "Using the server at {url}. For this folder, give `-w .`."
            ));
        }
        Ok(Some(Remote { token: self.given.token.clone().or(login.token.clone()), ..login }))
    }

    /// For a command that works on the databases themselves.
    pub(crate) fn refuse_remote(&self, command: &str) -> Result<()> {
        if self.given.url.is_some() || self.given.grpc_url.is_some() {
            return Err(Code::InvalidInput.because(format!(
                "`{command}` works on DATABASE_URL or the data folder, not through a server. Unset the server's URL."
            )));
        }
        Ok(())
    }

    /// These settings, for a look at the workspace's own data whatever login is stored.
    pub(crate) fn for_own_data(&self) -> Self {
        Self { names_folder: true, model: None, ..self.clone() }
    }

    pub(crate) fn require_login_file(&self) -> Result<PathBuf> {
        self.login_file().ok_or_else(|| {
            Code::Misconfigured
                .because("There is no folder to keep a login in. Set HOME or XDG_CONFIG_HOME.")
        })
    }

    fn login_file(&self) -> Option<PathBuf> {
        Some(self.config_folder()?.join("dispatchd/login.json"))
    }

    pub(crate) fn config_folder(&self) -> Option<PathBuf> {
        self.folder_in("XDG_CONFIG_HOME").or_else(|| Some(self.folder_in("HOME")?.join(".config")))
    }

    pub(crate) fn folder_in(&self, variable: &str) -> Option<PathBuf> {
        self.variable(variable).map(PathBuf::from)
    }

    pub(crate) fn has_workspace(&self) -> bool {
        ["dispatchd.yaml", "dispatchd.yml"].iter().any(|file| self.workspace.join(file).exists())
    }

    pub(crate) fn master_keys(&self, is_embedded: bool) -> Result<MasterKeys> {
        let key = |name| self.variable(name).map(|text| Key::parse(name, text)).transpose();
        let (current, previous) =
            (key("DISPATCHD_MASTER_KEY")?, key("DISPATCHD_MASTER_KEY_PREVIOUS")?);
        if current.is_none() && previous.is_some() {
            return Err(Code::Misconfigured
                .because("DISPATCHD_MASTER_KEY_PREVIOUS is set without DISPATCHD_MASTER_KEY. Set that to the new key."));
        }
        Ok(MasterKeys { current, previous, file: is_embedded.then(|| self.data.master_key_path()) })
    }

    /// A value from a secret's file often ends in a line break.
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(str::trim)
    }

    pub(crate) fn database_url(&self) -> Option<&str> {
        self.variable("DATABASE_URL")
    }

    pub(crate) fn nats<'a>(&'a self, workspace: &'a str) -> Result<Option<NatsSettings<'a>>> {
        let Some(url) = self.variable("NATS_URL") else { return Ok(None) };
        let wrong = |cause: &str| Code::Misconfigured.because(cause);
        let secret = self.variable("A2A_SECRET").ok_or_else(|| {
            wrong("NATS_URL needs A2A_SECRET, the key that signs envelopes. Give every node the same one.")
        })?;
        let replicas = self
            .variable("NATS_REPLICAS")
            .unwrap_or("1")
            .parse()
            .ok()
            .filter(|count| (1..=5).contains(count));
        let replicas =
            replicas.ok_or_else(|| wrong("NATS_REPLICAS must be a number from 1 to 5."))?;
        let identity = match (self.file("NATS_CERT")?, self.file("NATS_KEY")?) {
            (Some(_), None) | (None, Some(_)) => {
                return Err(wrong("Set both NATS_CERT and NATS_KEY."));
            }
            (certificate, key) => certificate.zip(key),
        };
        let files =
            NatsFiles { ca: self.file("NATS_CA")?, identity, creds: self.file("NATS_CREDS")? };
        Ok(Some(NatsSettings { url, files, replicas, workspace, secret }))
    }

    /// The error does not quote the variable, which may hold a key in place of its path.
    fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        match self.variable(name).map(PathBuf::from) {
            Some(path) if !path.is_file() => Err(Code::Misconfigured
                .because(format!("{name} must be the path of a file, and there is none there."))),
            path => Ok(path),
        }
    }

    pub(crate) fn public_url(&self) -> Result<Option<String>> {
        self.variable("DISPATCHD_PUBLIC_URL")
            .map(|url| base_url("DISPATCHD_PUBLIC_URL", url))
            .transpose()
    }

    /// As `host:port`, which is how gRPC's clients take an address.
    pub(crate) fn public_grpc(&self) -> Result<Option<String>> {
        const NAME: &str = "DISPATCHD_PUBLIC_GRPC";
        let is_address = |text: &str| {
            let has_port =
                text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            has_port && Url::parse(&format!("http://{text}")).is_ok_and(|url| url.path() == "/")
        };
        match self.variable(NAME) {
            Some(text) if !is_address(text) => Err(Code::Misconfigured
                .because(format!("{NAME} must be a host and a port, as grpc.example.com:443 is."))),
            address => Ok(address.map(str::to_owned)),
        }
    }

    pub(crate) fn card_key(&self) -> Result<Option<CardKey>> {
        const NAME: &str = "DISPATCHD_CARD_KEY";
        self.variable(NAME).map(|pem| CardKey::from_pem(NAME, pem)).transpose()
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
            node_token: self.variable("DISPATCHD_NODE_TOKEN").map(str::to_owned),
            metrics_token: self.variable("DISPATCHD_METRICS_TOKEN").map(str::to_owned),
            access_tokens: tokens.map(str::to_owned).collect(),
            a2a_secret: self.variable("A2A_SECRET").map(str::to_owned),
            host: self.host_check.clone(),
            ..Credentials::default()
        }
    }

    pub(crate) fn read_workspace(&self) -> Loaded {
        let mut loaded = Workspace::load(&self.workspace, &self.env, self.model.as_ref());
        loaded.workspace.iter_mut().for_each(|workspace| workspace.folder.clone_from(&self.folder));
        loaded
    }

    pub(crate) fn isolation(&self) -> Box<dyn Backend> {
        let (search_path, data_folder) =
            (self.env.get("PATH").map(str::to_owned), self.data.path().to_owned());
        Box::new(Bubblewrap { search_path, data_folder, workspace: self.workspace.clone() })
    }

    /// These settings, for a command that gives `app` a folder to work on.
    pub(crate) fn with_folder(
        &self,
        app: &str,
        FolderOptions { folder, write }: &FolderOptions,
    ) -> Result<Self> {
        let Some(folder) = folder else { return Ok(self.clone()) };
        let wrong = |cause: String| Code::InvalidInput.because(cause);
        let path = folder.canonicalize().ok().filter(|path| path.is_dir());
        let path = path
            .ok_or_else(|| wrong(format!("--folder: there is no folder {}.", folder.display())))?;
        // A broken workspace is reported when it is needed.
        if let Some(workspace) = self.read_workspace().workspace
            && !workspace.reaches_a_sandbox(&workspace.app(app)?.name)
        {
            return Err(wrong(format!(
                "--folder needs a sandbox, and {app} has none. Add `tools: [sandbox]` to its AGENTS.md."
            )));
        }
        Ok(Self { folder: Some(Folder { path, is_writable: *write }), ..self.clone() })
    }

    /// The workspace, for a command that cannot go on without it. Its problems go to stderr.
    pub(crate) fn require_workspace(&self) -> Result<(Workspace, Stamps)> {
        let Loaded { workspace, problems, stamps } = self.read_workspace();
        problems.iter().for_each(output::progress);
        let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
        let broken = || {
            Code::Misconfigured.because(format!("The workspace has {}.", counted(errors, "error")))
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
        _ => Err(Code::Misconfigured.because(format!(
            "{what} must start with http:// or https://, as https://agents.example.com does."
        ))),
    }
}
