//! The command line's grammar and help.

pub(crate) mod admin;
pub(crate) mod channels;
pub(crate) mod mcp;
pub(crate) mod resources;
mod values;

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, builder::PossibleValuesParser};
use dispatchd_domain::Roles;
use dispatchd_workspace::{FileKind, ModelChoice};

use self::values::wait;

pub(crate) const SCRIPT: &str = "script";

/// Runs a company's AI agents. Dispatch hands each request to the right app agent, and the answer
/// comes back once, even if the process is killed on the way.
#[derive(Parser)]
#[command(
    name = "dispatchd",
    version,
    after_help = "\
Start here, with no key and no server:
  dispatchd init shop --template shop
  dispatchd -w shop invoke dispatch \"Where is order 1042?\"

Results go to stdout and progress to stderr. The exit status is 0, 1 for a failure, or 2 for a wrong call."
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub(crate) struct Global {
    /// The folder that holds dispatchd.yaml [default: .]
    #[arg(short, long, global = true, value_name = "DIR")]
    pub(crate) workspace: Option<PathBuf>,
    /// Where SQLite's files go [default: .dispatchd in the workspace]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Replaces the default model. Providers: anthropic, openai, gemini, ollama, openai-compatible, scripted
    #[arg(long, global = true, value_name = "PROVIDER:MODEL")]
    pub(crate) model: Option<ModelChoice>,
    /// Act as this email or service:NAME, not as the owner
    #[arg(long = "as", global = true, value_name = "WHO")]
    pub(crate) act_as: Option<String>,
    /// Act in this organization, as the owner may
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) org: Option<String>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) server: ServerOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Options for a server elsewhere")]
pub(crate) struct ServerOptions {
    /// Its HTTP address, for `invoke`, `chat` and `action` [env: DISPATCHD_URL]
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) server_url: Option<String>,
    /// The address of its admin API [env: DISPATCHD_GRPC_URL]
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) grpc_url: Option<String>,
    /// The bearer token [env: DISPATCHD_TOKEN]
    #[arg(long, global = true, value_name = "TOKEN")]
    pub(crate) server_token: Option<String>,
    /// The authority to trust for the admin API, as PEM [env: DISPATCHD_GRPC_CA]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) grpc_ca: Option<PathBuf>,
    /// A client certificate for the admin API [env: DISPATCHD_GRPC_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) grpc_cert: Option<PathBuf>,
    /// That certificate's key [env: DISPATCHD_GRPC_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) grpc_key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a workspace that answers at once, with no key
    Init(Init),
    /// Report every error in the workspace's files, each with its line and a remedy
    Check,
    /// Test the database, NATS, each model's key, each action's program and the sandbox
    #[command(after_help = "Each model is sent one short prompt, which its provider may bill.")]
    Doctor,
    /// Serve A2A and actions over HTTP and the admin API over gRPC, and reload the workspace when it changes
    #[command(after_help = "\
Environment:
  DATABASE_URL           Postgres, in place of SQLite in the data folder
  NATS_URL               NATS with JetStream, in place of the bus in this process
  NATS_CA, NATS_CERT, NATS_KEY, NATS_CREDS  The files of its TLS and its login
  NATS_REPLICAS          How many NATS servers hold the stream [default: 1]
  DISPATCHD_ADMIN_TOKEN  The owner's bearer token. With SQLite, one is made in the data folder
  DISPATCHD_MASTER_KEY   The vault's key: 32 bytes in base64. With SQLite, one is made in the data folder
  DISPATCHD_MASTER_KEY_PREVIOUS  The key before it, until `secrets rotate-key` has run
  DISPATCHD_CONTROL_URL  The admin API, for a node without the control role
  DISPATCHD_NODE_TOKEN   The one token that may resolve secrets there
  DISPATCHD_METRICS_TOKEN  A token that reads /metrics and nothing else
  ACCESS_TOKEN(S)        Static bearer tokens, with commas between them. Each is a member of its own
  A2A_SECRET             The key of HS256 JWTs, whose `sub` is an email. Required with NATS
  DISPATCHD_PUBLIC_URL   The address that agent cards give
  RUST_LOG               What to log, such as dispatchd=debug
  DISPATCHD_LOG_FORMAT   text or json
  OTEL_EXPORTER_OTLP_ENDPOINT  Where to send traces")]
    Serve(Serve),
    /// Ask an app's agent, and show its delegations and calls as it works
    #[command(after_help = "\
Examples:
  dispatchd invoke dispatch \"Where is order 1042?\"
  dispatchd invoke billing \"Refund order 1042\" --as ben@example.com --context-id refunds
  git log -5 | dispatchd invoke dispatch -

It uses the server that is running on this data folder, or else does the work itself. Ctrl-C cancels the task.
If the task stops for an approval, a question or a budget, it prints that and how to go on.")]
    Invoke(Invoke),
    /// Talk to an app's agent, and give approvals and answers as they come up
    #[command(after_help = "\
Examples:
  dispatchd chat
  dispatchd chat billing --as ben@example.com --resume

Ctrl-C cancels the turn. Ctrl-D leaves, and what waits for a person goes on waiting.")]
    Chat(Chat),
    /// Call one action with no model, or list the actions
    #[command(
        override_usage = "dispatchd action [APP[/NAME]] [--FIELD=VALUE]... [--input JSON] [OPTIONS]",
        after_help = "\
Examples:
  dispatchd action                    lists every action with its fields
  dispatchd action orders/track-order --order=1042
  dispatchd action orders/track-order --input '{\"order\": 1042}'

A field that shares its name with an option, such as `model`, goes in --input."
    )]
    Action(Action),
    /// Run the apps' evals, with mocked actions and databases of their own
    #[command(after_help = "\
Examples:
  dispatchd eval
  dispatchd eval billing --model anthropic:NAME --repeat 5 --junit evals.xml
  dispatchd eval late-parcel --from-task ID")]
    Eval(Eval),
    #[command(flatten)]
    Admin(admin::Admin),
    /// Bring dispatchd's tables and the apps' up to date, as `serve` does at its start
    Migrate,
    /// Copy the databases into a new folder, while a server runs or not
    #[command(after_help = "On Postgres it runs pg_dump. The master key is not in the backup.")]
    Backup { dir: PathBuf },
    /// Fill an empty data folder or Postgres database from a backup, and pause its work
    #[command(after_help = "\
Examples:
  dispatchd restore backups/monday
  DATABASE_URL=postgres://… dispatchd restore backups/monday    moves from SQLite to Postgres

Work stays paused until `dispatchd resume`.")]
    Restore { dir: PathBuf },
    /// Set up Claude Code, Codex, Cursor, VS Code or Cowork to use a server's apps
    #[command(after_help = "\
Examples:
  dispatchd connect https://agents.example.com --client claude-code,cursor
  dispatchd connect https://agents.example.com/apps/billing --all --scope project

The clients and the scope are remembered for the next time. The rest of each file is kept.")]
    Connect(mcp::Connect),
    /// Serve MCP on stdin and stdout
    #[command(
        after_help = "It uses the server that other commands use, or else does the work itself."
    )]
    Mcp(mcp::Mcp),
    /// Store a server's address and a token, for later commands to use
    #[command(after_help = "\
Examples:
  dispatchd login https://agents.example.com                      you allow it in your browser
  dispatchd login https://agents.example.com:50051 < token.txt

With the admin API's address, the token is read from stdin, unless --server-token or DISPATCHD_TOKEN gives it.")]
    Login {
        /// The server's HTTP address, or that of its admin API
        url: Option<String>,
        /// Caught here, since clap's own refusal would print it.
        #[arg(hide = true)]
        token: Vec<String>,
    },
    /// Forget the stored server and token
    Logout,
    /// Print the JSON Schema of a kind of workspace file, or a script's types, for an editor
    Schema {
        #[arg(value_parser = PossibleValuesParser::new(FileKind::ALL.map(FileKind::name).into_iter().chain([SCRIPT])))]
        kind: String,
    },
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example:\n  source <(dispatchd completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Init {
    /// Where to make it [default: the workspace]
    pub(crate) dir: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Template::Headless)]
    pub(crate) template: Template,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Template {
    /// One small app that keeps notes
    Headless,
    /// Dispatch alone, to talk to, with memory and a skill
    Chat,
    /// An app with tables, pages, a public page and extensions
    App,
    /// Three apps for orders, billing and a catalog
    Shop,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// The HTTP address and port. Port 0 takes any free one
    #[arg(long, value_name = "ADDRESS", default_value = crate::listen::USUAL_ADDRESS)]
    pub(crate) listen: SocketAddr,
    /// The gRPC address and port, for the admin API and A2A [default: 127.0.0.1:50051, or any free port if --listen takes one]
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) grpc_listen: Option<SocketAddr>,
    /// Serve gRPC over TLS, with this certificate chain as PEM
    #[arg(long, value_name = "FILE", requires = "grpc_tls_key")]
    pub(crate) grpc_tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "grpc_tls_cert")]
    pub(crate) grpc_tls_key: Option<PathBuf>,
    /// Take only clients with a certificate from this authority. They need a token too
    #[arg(long, value_name = "FILE", requires = "grpc_tls_cert")]
    pub(crate) grpc_client_ca: Option<PathBuf>,
    /// Treat a request to an app with no credential as a plain member. Only on loopback
    #[arg(long)]
    pub(crate) allow_anonymous: bool,
    /// The parts that this node plays. Fewer than all need Postgres and NATS
    #[arg(long, value_name = "LIST", default_value = "gateway,worker,control")]
    pub(crate) roles: Roles,
    /// Pause work on every node until `dispatchd resume`. Messages are still accepted
    #[arg(long)]
    pub(crate) paused: bool,
    /// How long to keep trying to reach Postgres and NATS
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = wait)]
    pub(crate) start_timeout: Duration,
    /// How long to go on serving after SIGTERM, for a load balancer to notice
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = wait)]
    pub(crate) drain_delay: Duration,
    /// How long a stop waits for the calls that are running
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = wait)]
    pub(crate) drain_timeout: Duration,
}

#[derive(Args)]
pub(crate) struct Invoke {
    /// The app to ask, or the URL of any A2A agent. `dispatch` picks an app for you
    pub(crate) app: String,
    /// The message, or - to read it from stdin
    pub(crate) prompt: String,
    /// Any name for a conversation. Give it again to go on with that conversation
    #[arg(long, value_name = "ID")]
    pub(crate) context_id: Option<String>,
    /// The task whose question this answers
    #[arg(long, value_name = "ID")]
    pub(crate) task_id: Option<String>,
    /// With a URL, a header to send, such as 'Authorization: Bearer TOKEN'. Give it once for each
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    pub(crate) header: Vec<String>,
    /// A folder in which to save the files that come with the answer
    #[arg(long, value_name = "DIR")]
    pub(crate) files: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) folder: FolderOptions,
}

#[derive(Args)]
pub(crate) struct FolderOptions {
    /// A folder to work on, which sandboxes get at /folder
    #[arg(long, value_name = "DIR")]
    pub(crate) folder: Option<PathBuf>,
    /// Let them change it
    #[arg(long, requires = "folder")]
    pub(crate) write: bool,
}

#[derive(Args)]
pub(crate) struct Chat {
    /// The app to talk to
    #[arg(default_value = "dispatch")]
    pub(crate) app: String,
    /// Any name for a conversation. Give it again to go on with that conversation
    #[arg(long, value_name = "ID")]
    pub(crate) context_id: Option<String>,
    /// Go on with your latest conversation with the app
    #[arg(long, conflicts_with = "context_id")]
    pub(crate) resume: bool,
    #[command(flatten)]
    pub(crate) folder: FolderOptions,
}

#[derive(Args)]
pub(crate) struct Action {
    /// The action to call, or an app whose actions to list
    #[arg(value_name = "APP[/NAME]")]
    pub(crate) target: Option<String>,
    /// The input as a JSON object. --FIELD=VALUE adds to it
    #[arg(long, value_name = "JSON")]
    pub(crate) input: Option<String>,
    #[arg(skip)]
    pub(crate) fields: Vec<(String, String)>,
}

#[derive(Args)]
pub(crate) struct Eval {
    /// Only this app's, or only this one. With --from-task, the new one's name
    #[arg(value_name = "APP[/NAME]")]
    pub(crate) target: Option<String>,
    /// How many times to run each [default: its file's `repeat`, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(crate) repeat: Option<u32>,
    /// The model in dispatchd.yaml that judges [default: the one named judge, or else default]
    #[arg(long, value_name = "NAME")]
    pub(crate) judge: Option<String>,
    /// Write the results to this file too, as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// Run nothing, and write an eval that expects what this task did
    #[arg(long, value_name = "ID", conflicts_with_all = ["repeat", "judge", "junit"])]
    pub(crate) from_task: Option<String>,
}

impl Cli {
    /// Exits with clap's message if the call is wrong.
    pub(crate) fn read() -> Self {
        let arguments: Vec<OsString> = std::env::args_os().collect();
        let mut grammar = Self::command().ignore_errors(true);
        let is_action = grammar
            .try_get_matches_from_mut(&arguments)
            .is_ok_and(|matches| matches.subcommand_name() == Some("action"));
        let Some(action) = grammar.find_subcommand("action").filter(|_| is_action) else {
            return Self::parse_from(arguments);
        };

        let options: Vec<_> = action.get_arguments().filter_map(clap::Arg::get_long).collect();
        let (rest, fields) = take_fields(arguments, &options);
        let mut cli = Self::parse_from(rest);
        if let Command::Action(action) = &mut cli.command {
            action.fields = fields;
        }
        cli
    }
}

/// Takes out each `--name=value`, `--name value` and bare `--name` that is not one of `options`.
/// An action's fields are known only to its server, so clap cannot be told of them.
fn take_fields(
    arguments: Vec<OsString>,
    options: &[&str],
) -> (Vec<OsString>, Vec<(String, String)>) {
    let (mut rest, mut fields) = (Vec::new(), Vec::new());
    let mut arguments = arguments.into_iter().peekable();
    while let Some(argument) = arguments.next() {
        let flag = argument.to_str().and_then(|text| text.strip_prefix("--")).unwrap_or_default();
        let (name, value) = flag
            .split_once('=')
            .map_or((flag, None), |(name, value)| (name, Some(value.to_owned())));
        if name.is_empty() || options.contains(&name) {
            rest.push(argument);
            continue;
        }
        let is_value = |next: &OsString| {
            next.to_str().is_some_and(|text| !text.starts_with("--") && text != "-w")
        };
        let value = value.or_else(|| arguments.next_if(is_value)?.into_string().ok());
        fields.push((name.to_owned(), value.unwrap_or_else(|| "true".to_owned())));
    }
    (rest, fields)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::take_fields;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn fields_come_out_and_options_stay(given in prop::collection::vec(("[a-c]{1,4}", "-?[a=é 1]{0,5}", any::<bool>()), 0..6)) {
            let spell = |(name, value, joined): &(String, String, bool)| match joined {
                true => vec![format!("--{name}={value}"), "--json".to_owned()],
                false => vec![format!("--{name}"), value.clone(), "--json".to_owned()],
            };
            let (rest, fields) = take_fields(given.iter().flat_map(spell).map(Into::into).collect(), &["json"]);
            prop_assert_eq!(rest, vec!["--json"; given.len()]);
            prop_assert_eq!(fields, given.into_iter().map(|(name, value, _)| (name, value)).collect::<Vec<_>>());
        }
    }
}
