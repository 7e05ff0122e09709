//! The names of the tools that dispatchd itself gives an agent.

macro_rules! built_ins {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum BuiltIn {
            $($variant,)*
        }

        impl BuiltIn {
            pub const ALL: [Self; [$($name,)*].len()] = [$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

built_ins! {
    CallAgent = "call-agent",
    AgentTeams = "agent-teams",
    AskUser = "ask-user",
    RequestSecret = "request-secret",
    SendPlatformMessage = "send-platform-message",
    Resources = "resources",
    ManageJobs = "manage-jobs",
    ViewScreen = "view-screen",
    Navigate = "navigate",
    Extensions = "extensions",
    ToolSearch = "tool-search",
    CallTool = "call-tool",
    ReadMore = "read-more",
    Bash = "bash",
    ReadFile = "read_file",
    WriteFile = "write_file",
    EditFile = "edit_file",
    SendFile = "send_file",
    RunCode = "run-code",
    WebRequest = "web-request",
    DbSchema = "db-schema",
    DbQuery = "db-query",
    DbExec = "db-exec",
    DbPatch = "db-patch",
}

impl BuiltIn {
    pub const IN_THE_SANDBOX: [Self; 5] =
        [Self::Bash, Self::ReadFile, Self::WriteFile, Self::EditFile, Self::SendFile];

    /// The SQL tools are actions, which an app has by its `database` key.
    pub fn is_action(self) -> bool {
        matches!(self, Self::DbSchema | Self::DbQuery | Self::DbExec | Self::DbPatch)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }
}

impl std::fmt::Display for BuiltIn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
