-- MCP clients that act for a person here, and the services that a person has signed in to.

-- For a token that was given to an MCP client: the one address at which it works, and that client.
ALTER TABLE token ADD COLUMN resource TEXT;
ALTER TABLE token ADD COLUMN client_id TEXT;
CREATE INDEX client_expiring ON token (expires_at) WHERE client_id IS NOT NULL;

-- The codes, access tokens and refresh tokens that stand for such a token, and end with it.
CREATE TABLE voucher (
    -- SHA-256, in hex.
    hash       TEXT   NOT NULL PRIMARY KEY,
    org        TEXT   NOT NULL,
    token_id   TEXT   NOT NULL,
    kind       TEXT   NOT NULL,
    -- For a code: PKCE's challenge, a space, and the redirect URI. For a refresh token: the hash of what it was given for.
    terms      TEXT   NOT NULL,
    expires_at BIGINT NOT NULL,
    spent_at   BIGINT,
    FOREIGN KEY (org, token_id) REFERENCES token (org, id) ON DELETE CASCADE
);
CREATE INDEX voucher_of_token ON voucher (org, token_id);
CREATE INDEX voucher_expiring ON voucher (expires_at);

-- A command that waits for someone to let it in.
CREATE TABLE device (
    hash       TEXT   NOT NULL PRIMARY KEY,
    user_code  TEXT   NOT NULL UNIQUE,
    wish       TEXT   NOT NULL,
    expires_at BIGINT NOT NULL,
    -- Who has decided, and whether they agreed.
    org        TEXT,
    subject    TEXT,
    allowed    BIGINT
);

-- The MCP servers that they have added for themselves, as a JSON map of names to addresses.
ALTER TABLE member ADD COLUMN servers TEXT NOT NULL DEFAULT '{}';

CREATE INDEX pause_for_sign_in ON pause (org, subject) WHERE kind = 'signIn' AND resolution IS NULL;
