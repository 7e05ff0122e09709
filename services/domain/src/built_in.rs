//! The names of the tools that dispatchd itself gives an agent.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuiltIn {
    CallAgent,
    AgentTeams,
    AskUser,
    RequestSecret,
    SendPlatformMessage,
    Resources,
    ManageJobs,
    ToolSearch,
    CallTool,
    ReadMore,
}

impl BuiltIn {
    pub const ALL: [Self; 10] = [
        Self::CallAgent,
        Self::AgentTeams,
        Self::AskUser,
        Self::RequestSecret,
        Self::SendPlatformMessage,
        Self::Resources,
        Self::ManageJobs,
        Self::ToolSearch,
        Self::CallTool,
        Self::ReadMore,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::CallAgent => "call-agent",
            Self::AgentTeams => "agent-teams",
            Self::AskUser => "ask-user",
            Self::RequestSecret => "request-secret",
            Self::SendPlatformMessage => "send-platform-message",
            Self::Resources => "resources",
            Self::ManageJobs => "manage-jobs",
            Self::ToolSearch => "tool-search",
            Self::CallTool => "call-tool",
            Self::ReadMore => "read-more",
        }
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
