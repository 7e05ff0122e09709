//! A workspace with its storage, and the built program running on it.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{Client, Fake, Grpc, setting, unique, until};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_dispatchd");
pub(crate) const ADMIN_TOKEN: &str = "admin-token-of-the-tests";
pub(crate) const METRICS_TOKEN: &str = "metrics-token-of-the-tests";
pub(crate) const SECRET: &str = "a2a-secret-of-the-tests-32-bytes";
pub(crate) const MASTER_KEY: &str = "dGhlLW1hc3Rlci1rZXktb2YtdGhlLXRlc3RzLTMyLWI=";
pub(crate) const FINANCE: &str = "groups: { finance: [ben@example.com] }";
/// What [`Server::commits`] needs.
pub(crate) const LOG_COMMITS: (&str, &str) = ("RUST_LOG", "dispatchd_store::writer=debug");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Engine {
    Embedded,
    Cluster,
}

pub(crate) struct Site {
    folder: TempDir,
    pub(crate) name: String,
    pub(crate) env: BTreeMap<String, String>,
}

/// The URL of a new, empty Postgres database.
pub(crate) async fn new_database() -> String {
    let (server, name) = (setting("DISPATCHD_TEST_POSTGRES"), unique());
    let mut connection = sqlx::PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .execute(&mut connection)
        .await
        .unwrap();
    format!("{}/{name}", server.rsplit_once('/').unwrap().0)
}

impl Site {
    pub(crate) fn empty() -> Self {
        let env = [
            ("PATH", setting("PATH").as_str()),
            ("DISPATCHD_ADMIN_TOKEN", ADMIN_TOKEN),
            ("A2A_SECRET", SECRET),
            ("DISPATCHD_METRICS_TOKEN", METRICS_TOKEN),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self { folder: tempfile::tempdir().unwrap(), name: unique(), env: env.into() }
    }

    pub(crate) async fn on(engine: Engine) -> Self {
        let mut site = Self::empty();
        if engine == Engine::Cluster {
            site.set("DATABASE_URL", &new_database().await)
                .set("NATS_URL", &setting("DISPATCHD_TEST_NATS"))
                .set("DISPATCHD_MASTER_KEY", MASTER_KEY);
        }
        site
    }

    /// The app `shop` behind Dispatch, with the fake as the model and as the service of its actions.
    pub(crate) async fn with_fake(engine: Engine, fake: &Fake) -> Self {
        let mut site = Self::on(engine).await;
        site.set("FAKE", &fake.url).configure("openai-compatible", "", "").app("shop", "");
        for (action, path, more) in [
            ("charge", "ok", ""),
            ("slow-charge", "hold", ""),
            ("slow-read", "hold", "readOnly: true"),
        ] {
            site.action(
                action,
                &format!(
                    "{more}\nhttp: {{ method: POST, url: '${{env.FAKE}}/tool/{path}/{action}' }}"
                ),
            );
        }
        site
    }

    /// With the action `pay` too, which sends the secret `PAY` as its bearer token.
    pub(crate) async fn with_secret(engine: Engine, fake: &Fake) -> Self {
        let site = Self::with_fake(engine, fake).await;
        let headers = "{ Authorization: 'Bearer ${keys.PAY}' }";
        site.action(
            "pay",
            &format!("http: {{ url: '${{env.FAKE}}/tool/ok/pay', headers: {headers} }}"),
        );
        site
    }

    /// With the action `refund` too, which takes the approval of finance, and so of Ben.
    pub(crate) async fn with_refund(engine: Engine, fake: &Fake) -> Self {
        let mut site = Self::with_fake(engine, fake).await;
        site.configure("openai-compatible", "", FINANCE)
            .refund("needsApproval: true\napproval: { by: [group:finance] }");
        site
    }

    pub(crate) fn refund(&self, guard: &str) -> &Self {
        let runner = "http: { method: POST, url: '${env.FAKE}/tool/ok/refund' }";
        self.action("refund", &format!("input: {{ cents: integer?, note: {{ type: string, default: none }} }}\n{guard}\n{runner}"))
    }

    pub(crate) fn profile(&self, slug: &str, front_matter: &str) -> &Self {
        self.write(
            &format!("apps/shop/agents/{slug}.md"),
            format!("---\ndescription: Does {slug}.\n{front_matter}\n---\nBe {slug}.\n"),
        )
    }

    pub(crate) fn job(&self, name: &str, front_matter: &str, prompt: &str) -> &Self {
        self.write(
            &format!("apps/shop/jobs/{name}.md"),
            format!("---\n{front_matter}\n---\n{prompt}\n"),
        )
    }

    /// Writes `dispatchd.yaml`, with more keys for the model and more for the file.
    pub(crate) fn configure(&mut self, provider: &str, model: &str, rest: &str) -> &mut Self {
        let default = format!(
            "provider: {provider}, model: fake, baseUrl: '${{env.FAKE}}', apiKey: '${{env.MODEL_KEY}}', {model}"
        );
        self.write(
            "dispatchd.yaml",
            format!("name: {}\nmodels:\n  default: {{ {default} }}\n{rest}\n", self.name),
        );
        self.set("MODEL_KEY", super::fake::KEY)
    }

    pub(crate) fn app(&self, name: &str, front_matter: &str) -> &Self {
        self.write(
            &format!("apps/{name}/AGENTS.md"),
            format!("---\ndescription: All about {name}.\n{front_matter}\n---\nBe {name}.\n"),
        )
    }

    /// For tests that count tokens, since a prompt is paid for by its length.
    pub(crate) fn with_short_prompts(&self) -> &Self {
        let off = "toolsOff: [resources, manage-jobs]";
        self.write("apps/dispatch/AGENTS.md", format!("---\n{off}\n---\n")).app("shop", off)
    }

    pub(crate) fn connection(&self, name: &str, yaml: &str) -> &Self {
        self.write(&format!("connections/{name}.yaml"), yaml)
    }

    /// A connection that is the only one of `shop`.
    pub(crate) fn using(&self, name: &str, yaml: &str) -> &Self {
        self.connection(name, yaml).app("shop", &format!("connections: [{name}]"))
    }

    /// Lets webhooks and cards lead to this origin.
    pub(crate) fn allow(&mut self, origin: &str) -> &mut Self {
        self.configure(
            "openai-compatible",
            "",
            &format!("egress: {{ allowPrivate: ['{origin}'] }}"),
        )
    }

    /// The action `report` makes a file of 300,000 bytes.
    pub(crate) fn report(&self) -> &Self {
        self.write(
            "apps/shop/report.json",
            serde_json::json!({ "name": "../a.csv", "text": "é".repeat(150_000) }).to_string(),
        );
        self.action("report", "artifact: true\ncommand: [cat, report.json]")
    }

    pub(crate) fn action(&self, name: &str, yaml: &str) -> &Self {
        self.write(
            &format!("apps/shop/actions/{name}.yaml"),
            format!("description: Does {name}.\n{yaml}\n"),
        )
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub(crate) fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
        self
    }

    /// Writes an authority as `NAME-ca.pem`, and a certificate from it as `NAME.pem` and `NAME.key`.
    pub(crate) fn certify(&self, name: &str) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, name);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        self.write(&format!("{name}-ca.pem"), authority.pem())
            .write(&format!("{name}.pem"), certificate.pem())
            .write(&format!("{name}.key"), key.serialize_pem());
    }

    /// Any program, in the workspace and with no environment but the site's.
    pub(crate) fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.folder.path()).env_clear().envs(&self.env);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    /// One of the repository's Python or Node programs.
    pub(crate) fn client(&self, path: &str, arguments: &[&str]) -> Command {
        let program = if path.ends_with(".py") {
            setting("DISPATCHD_TEST_PYTHON")
        } else {
            "node".to_owned()
        };
        let mut command =
            self.program(&program, &[super::repository().join(path).to_str().unwrap()]);
        command.args(arguments).env("NODE_PATH", setting("DISPATCHD_TEST_NODE_PATH"));
        command
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Ran {
        self.program(PROGRAM, arguments).output().await.unwrap().into()
    }

    pub(crate) async fn pipe(&self, arguments: &[&str], stdin: &str) -> Ran {
        let mut process = self.program(PROGRAM, arguments).stdin(Stdio::piped()).spawn().unwrap();
        let written = process.stdin.take().unwrap().write_all(stdin.as_bytes()).await;
        assert!(written.err().is_none_or(|error| error.kind() == std::io::ErrorKind::BrokenPipe));
        process.wait_with_output().await.unwrap().into()
    }

    pub(crate) async fn serve(&self) -> Server {
        self.serve_with(&[], &[]).await
    }

    pub(crate) async fn serve_with(&self, arguments: &[&str], env: &[(&str, &str)]) -> Server {
        let mut command = self.program(PROGRAM, &["serve", "--listen", "127.0.0.1:0"]);
        command.args(arguments).envs(env.iter().copied());
        self.start(command).await
    }

    /// A node without the control role, and so without the master key.
    pub(crate) async fn serve_under(
        &self,
        control: &str,
        flags: &[&str],
        env: &[(&str, &str)],
    ) -> Server {
        let mut command = self.program(PROGRAM, &["serve", "--listen", "127.0.0.1:0"]);
        command
            .args(flags)
            .env_remove("DISPATCHD_MASTER_KEY")
            .env("DISPATCHD_CONTROL_URL", control)
            .envs(env.iter().copied());
        self.start(command).await
    }

    pub(crate) async fn start(&self, mut command: Command) -> Server {
        let control =
            command.as_std().get_envs().find(|(name, _)| *name == "DISPATCHD_CONTROL_URL");
        let control = control.and_then(|(_, url)| Some(url?.to_str()?.to_owned()));
        let log = self.path(&format!(".{}.log", unique()));
        let mut process = command.stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
        let mut lines = lines_of(&mut process);
        let mut url = async || {
            let line = lines.next_line().await.unwrap().unwrap_or_else(|| {
                panic!("serve did not start:\n{}", fs::read_to_string(&log).unwrap())
            });
            line.rsplit(' ').next().unwrap().to_owned()
        };
        let client = Client::new(&url().await);
        let admin = match control {
            Some(control) => control,
            None => url().await,
        };
        // All its lines come in one write.
        let rest = String::from_utf8_lossy(lines.get_ref().buffer());
        let setup_link =
            rest.split_whitespace().find(|word| word.contains("/join/")).map(str::to_owned);
        Server { client, admin: Grpc::new(&admin), setup_link, process, log }
    }

    pub(crate) async fn database(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        let embedded = format!("sqlite://{}", self.path(".dispatchd/dispatchd.db").display());
        AnyConnection::connect(self.env.get("DATABASE_URL").unwrap_or(&embedded)).await.unwrap()
    }

    pub(crate) async fn execute(&self, sql: &str) -> sqlx::Result<()> {
        sqlx::query(AssertSqlSafe(sql)).execute(&mut self.database().await).await.map(drop)
    }

    pub(crate) async fn count(&self, from: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {from}")))
            .fetch_one(&mut self.database().await)
            .await
            .unwrap()
    }

    pub(crate) async fn comes_to_rest(&self) {
        until("no conversation has work", async || {
            self.count("conversation WHERE wake_at IS NOT NULL").await == 0
        })
        .await;
    }

    /// Waits for all work to end. Then each task must have ended once, in a journal with no gap.
    pub(crate) async fn assert_settled(&self, tasks: i64) {
        self.comes_to_rest().await;
        assert_eq!(self.count("task").await, tasks);
        assert_eq!(self.count(r#"journal WHERE entry LIKE '{"ended"%'"#).await, tasks);
        for leftovers in [
            "task WHERE state = 'working'",
            "inbox",
            "pause WHERE resolution IS NULL",
            "conversation WHERE owner IS NOT NULL OR open_tasks <> 0",
            "conversation c WHERE position <> (SELECT count(*) FROM journal j WHERE conversation_id = c.id AND j.position < c.position)",
        ] {
            assert_eq!(self.count(leftovers).await, 0, "{leftovers}");
        }
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub(crate) struct Server {
    /// Calls as the owner.
    client: Client,
    pub(crate) admin: Grpc,
    pub(crate) setup_link: Option<String>,
    pub(crate) process: Child,
    log: PathBuf,
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub(crate) fn lines_of(process: &mut Child) -> Lines<BufReader<ChildStdout>> {
    BufReader::new(process.stdout.take().unwrap()).lines()
}

pub(crate) fn signal(process: &Child, signal: Signal) {
    let pid = Pid::from_raw(process.id().unwrap().try_into().unwrap()).unwrap();
    kill_process(pid, signal).unwrap();
    // Its other threads run on until one of them has been scheduled to take the signal.
    if signal == Signal::STOP {
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT).unwrap();
    }
}

impl Server {
    /// Calls as a member, with a token that may decide approvals.
    pub(crate) async fn approver(&self, email: &str) -> Client {
        self.with_token(Some(&self.admin.token("", email, "MEMBER", &["approve"]).await))
    }

    /// Calls the admin API as a member, with a token of their own.
    pub(crate) async fn own(&self, email: &str) -> Grpc {
        self.admin.with_token(Some(&self.admin.token("", email, "MEMBER", &[]).await))
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The name of each write that is committed during `work`.
    pub(crate) async fn commits(&self, work: impl Future<Output = ()>) -> Vec<String> {
        let before = self.log().len();
        work.await;
        let name =
            |line: &str| Some(line.split_once("committed write=")?.1.trim_matches('"').to_owned());
        self.log()[before..].lines().filter_map(name).collect()
    }

    pub(crate) async fn logs(&self, phrase: &str) {
        until(&format!("the log says {phrase:?}"), async || self.log().contains(phrase)).await;
    }

    pub(crate) async fn stop(mut self, how: Signal) -> ExitStatus {
        signal(&self.process, how);
        self.process.wait().await.unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "The log of {}:\n{}",
                self.url,
                fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
    }
}
