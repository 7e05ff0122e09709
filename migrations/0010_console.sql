-- Sign-in, shared threads, application state and the feed of changes.

-- An argon2 hash, as a PHC string.
ALTER TABLE member ADD COLUMN password TEXT;

-- 1 for a place that the identity provider has given, which lasts until it says otherwise.
ALTER TABLE group_member ADD COLUMN vouched BIGINT NOT NULL DEFAULT 0;

-- A browser's session is a token that only a cookie can carry.
ALTER TABLE token ADD COLUMN is_session BIGINT NOT NULL DEFAULT 0;
CREATE INDEX session_expiring ON token (expires_at) WHERE is_session = 1;

-- A link at which someone chooses their password, once.
CREATE TABLE ticket (
    -- SHA-256, in hex.
    hash       TEXT   NOT NULL PRIMARY KEY,
    org        TEXT   NOT NULL,
    -- '' for one that makes the first owner.
    subject    TEXT   NOT NULL,
    -- Who has made it.
    issuer     TEXT   NOT NULL,
    -- It opens no account that has risen above this.
    role       TEXT   NOT NULL,
    expires_at BIGINT NOT NULL
);

-- The recent tries at signing in, for one email or from one address.
CREATE TABLE attempt (
    name       TEXT   NOT NULL PRIMARY KEY,
    tries      BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- How its request begins, so that a list of threads need not read their first requests.
ALTER TABLE task ADD COLUMN title TEXT;
DROP INDEX task_of_conversation;
CREATE INDEX task_of_conversation ON task (conversation_id, id);

-- Who else may read a conversation, with all that it has delegated.
CREATE TABLE conversation_share (
    conversation_id TEXT NOT NULL,
    -- A subject, or group:NAME.
    party           TEXT NOT NULL,
    org             TEXT NOT NULL,
    PRIMARY KEY (conversation_id, party)
);
CREATE INDEX conversation_share_of_party ON conversation_share (org, party);

CREATE TABLE app_state (
    org        TEXT   NOT NULL,
    subject    TEXT   NOT NULL,
    app        TEXT   NOT NULL,
    name       TEXT   NOT NULL,
    value      TEXT   NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (org, subject, app, name)
);

-- A write keeps this row locked until its commit, so versions become visible in their order.
CREATE TABLE feed_head (
    org     TEXT   NOT NULL PRIMARY KEY,
    version BIGINT NOT NULL
);

CREATE TABLE feed (
    org      TEXT   NOT NULL,
    version  BIGINT NOT NULL,
    -- The one party who is told, if it is not for everyone.
    audience TEXT,
    news     TEXT   NOT NULL,
    PRIMARY KEY (org, version)
);
