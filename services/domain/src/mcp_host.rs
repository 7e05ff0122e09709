//! The programs that `connect` and the Connect page set up as MCP clients.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum McpHost {
    ClaudeCode,
    Codex,
    Cursor,
    VsCode,
    Cowork,
}

impl McpHost {
    pub const ALL: [Self; 5] =
        [Self::ClaudeCode, Self::Codex, Self::Cursor, Self::VsCode, Self::Cowork];

    pub fn id(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Cursor => "cursor",
            Self::VsCode => "vscode",
            Self::Cowork => "cowork",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
            Self::VsCode => "VS Code",
            Self::Cowork => "Cowork",
        }
    }

    /// The key under which its file lists servers.
    pub fn list_key(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::VsCode => "servers",
            Self::ClaudeCode | Self::Cursor | Self::Cowork => "mcpServers",
        }
    }

    /// What a server's entry has there, but for its headers.
    pub fn fields(self, url: &str) -> Vec<(&'static str, &str)> {
        let kind = (!matches!(self, Self::Codex | Self::Cursor)).then_some(("type", "http"));
        kind.into_iter().chain([("url", url)]).collect()
    }

    /// Its file in a project's folder, if it reads one.
    pub fn project_file(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some(".mcp.json"),
            Self::Codex => Some(".codex/config.toml"),
            Self::Cursor => Some(".cursor/mcp.json"),
            Self::VsCode => Some(".vscode/mcp.json"),
            Self::Cowork => None,
        }
    }

    /// How a person signs in from it. `None` if it must be given a token.
    pub fn sign_in(self, name: &str) -> Option<String> {
        match self {
            Self::ClaudeCode => Some(format!("run /mcp and choose {name}")),
            Self::Codex => Some(format!("run `codex mcp login {name}`")),
            Self::Cursor | Self::VsCode => Some(format!("start {name} in its list of MCP servers")),
            Self::Cowork => None,
        }
    }
}
