//! One use of a sandbox: it is brought up to date, used, and saved.

use std::sync::Arc;

use async_trait::async_trait;
use dispatchd_actions::Outlet;
use dispatchd_domain::{
    BuiltIn, ChosenNetwork, Code, Node, Piece, Result, Timestamp, abridge, percent_encoded,
};
use dispatchd_net::{Relayed, Request};
use dispatchd_sandbox::{Exit, Limits, Mount, Ran, Sandbox, Spec};
use dispatchd_store::{Claim, SandboxRecord};
use dispatchd_workspace::{App, HostPattern, KeySource, SeedFile, Workspace};
use tokio::sync::MutexGuard;

use super::Open;
use crate::{outlasting, scene::Scene};

/// If it is dropped before it is closed, its sandbox goes with all that has not been saved.
pub(crate) struct Session<'a> {
    scene: Scene<'a>,
    own: MutexGuard<'a, Option<Box<Open>>>,
    open: Open,
    network: Option<ChosenNetwork>,
}

impl<'a> Scene<'a> {
    pub(crate) async fn open_sandbox(self) -> Result<Session<'a>> {
        let (mut own, spec) =
            (self.desk.own.lock().await, sandbox_spec(&self.revision.workspace, self.app));
        let (kept, saved) = match &self.desk.claim {
            Some(claim) => {
                let saved =
                    outlasting(|| self.agents.store.sandbox_get(claim.conversation())).await?;
                let kept = self.agents.workbench.take(claim.conversation());
                (kept.filter(|kept| kept.saved == saved && kept.spec == spec), saved)
            }
            None => (own.take().map(|open| *open), None),
        };
        let open = match kept {
            Some(kept) => kept,
            None => self.start_sandbox(spec, saved).await?,
        };
        let network = open.saved.as_ref().and_then(|saved| saved.network.clone());
        Ok(Session { scene: self, own, open, network })
    }

    async fn start_sandbox(self, spec: Spec, saved: Option<SandboxRecord>) -> Result<Open> {
        let (store, workbench) = (&self.agents.store, &self.agents.workbench);
        let room = workbench.make_room().await?;
        let mut sandbox = Sandbox::start(&*workbench.backend, &spec).await?;
        match self.desk.claim.as_ref().filter(|_| saved.is_some()).map(Claim::conversation) {
            Some(conversation) => {
                let mut after = Some((String::new(), 0));
                while let Some((path, number)) = after {
                    let pieces =
                        outlasting(|| store.sandbox_pieces(conversation, (&path, number))).await?;
                    after = pieces.last().map(|last| (last.path.clone(), last.number));
                    sandbox.load(pieces).await?;
                }
            }
            None => sandbox.load(self.app.sandbox.seed.iter().flat_map(pieces).collect()).await?,
        }
        sandbox.loaded(saved.is_some()).await?;
        Ok(Open { sandbox, spec, saved, _room: room })
    }
}

impl Session<'_> {
    pub(crate) async fn run(&mut self, command: &str) -> Result<Ran> {
        let Scene { app, .. } = self.scene;
        let (own, chosen) = (&app.sandbox.network, self.network.as_ref());
        let allow = match chosen {
            Some(chosen) => {
                chosen.allow.iter().map(|host| HostPattern::parse(host)).collect::<Result<_>>()?
            }
            None => own.allow.clone(),
        };
        let of_script = chosen
            .and_then(|chosen| Some((chosen.by.as_str(), app.actions.get(&chosen.by)?.network()?)));
        let granting = of_script.into_iter().chain([(BuiltIn::Bash.name(), own)]).collect();
        self.open
            .sandbox
            .run(command, &Proxied(Outlet::new(self.scene.means(), &app.name, &allow, granting)))
            .await
    }

    pub(crate) async fn read(&mut self, path: &str) -> Result<Vec<u8>> {
        self.open.sandbox.read(path).await
    }

    pub(crate) async fn read_text(&mut self, path: &str) -> Result<String> {
        String::from_utf8(self.read(path).await?).map_err(|_| {
            Code::UnsupportedMedia.because(format!(
                "{:?} is not UTF-8 text. Work on it with a command.",
                abridge(path, 300)
            ))
        })
    }

    pub(crate) async fn write(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        self.open.sandbox.write(path, bytes).await
    }

    pub(crate) fn choose(&mut self, network: Option<ChosenNetwork>) {
        self.network = network;
    }

    /// Saves what has changed, whatever the outcome, and then gives that.
    pub(crate) async fn close<T>(mut self, outcome: Result<T>) -> Result<T> {
        if let Err(unsaved) = self.save().await {
            let before = outcome.err().map(|error| format!("{error}\n")).unwrap_or_default();
            let cause =
                format!("{before}What this call did to /workspace was undone, since {unsaved}.");
            return Err(unsaved.code.because(cause));
        }
        match &self.scene.desk.claim {
            Some(claim) => self.scene.agents.workbench.put(claim.conversation().clone(), self.open),
            None => *self.own = Some(Box::new(self.open)),
        }
        outcome
    }

    async fn save(&mut self) -> Result<()> {
        let Self { scene, open, network, .. } = self;
        if !open.sandbox.is_sound() {
            return Err(Code::ActionFailed.because("its sandbox is gone"));
        }
        let record = SandboxRecord {
            version: format!("{:032x}", rand::random::<u128>()),
            network: network.clone(),
        };
        if let Some(claim) = &scene.desk.claim {
            let changes = Arc::new(open.sandbox.changes().await?);
            if changes.is_empty()
                && open.saved.as_ref().and_then(|saved| saved.network.as_ref()) == network.as_ref()
            {
                return Ok(());
            }
            if !outlasting(|| scene.agents.store.sandbox_save(claim, &record, &changes)).await? {
                return Err(
                    Code::OutcomeUnknown.because("another node has taken the conversation over")
                );
            }
        }
        open.saved = Some(record);
        Ok(())
    }
}

struct Proxied<'a>(Outlet<'a>);

#[async_trait]
impl Exit for Proxied<'_> {
    async fn relay(&self, request: Request) -> Result<Relayed> {
        self.0.relay(request).await
    }
}

/// What an app's sandboxes are made with.
pub fn sandbox_spec(workspace: &Workspace, app: &App) -> Spec {
    let limits = &workspace.limits;
    let files = workspace.keys.values().filter_map(|key| {
        if let KeySource::File(path) = &key.source { Some(path.clone()) } else { None }
    });
    Spec {
        limits: Limits {
            time: limits.sandbox_time,
            memory_bytes: limits.sandbox_memory,
            processes: limits.sandbox_processes,
            output_bytes: limits.sandbox_output_bytes,
            workspace_bytes: limits.sandbox_bytes,
            transfer_bytes: limits.request_bytes,
        },
        // An eval must change nothing outside.
        folder: (workspace.folder.as_ref().or(app.sandbox.folder.as_ref())).map(|folder| Mount {
            path: folder.path.clone(),
            is_writable: folder.is_writable && workspace.mocks.is_none(),
        }),
        secrets: files.collect(),
    }
}

fn pieces(SeedFile { path, is_program, bytes }: &SeedFile) -> impl Iterator<Item = Piece> {
    let modified = Timestamp::now().0.unsigned_abs() * 1_000_000;
    let node = Node::File { mode: if *is_program { 0o755 } else { 0o644 }, modified };
    let chunks = bytes.chunks(Piece::BYTES).chain(bytes.is_empty().then_some(&[][..]));
    (0..).zip(chunks).map(move |(number, bytes)| Piece {
        path: percent_encoded(path),
        number,
        node: (number == 0).then_some(node),
        bytes: bytes.to_vec(),
    })
}
