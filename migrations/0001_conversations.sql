-- One file serves SQLite and Postgres, so the only types are TEXT, BIGINT and DOUBLE PRECISION.
-- Times are milliseconds since the Unix epoch. JSON is TEXT.

-- One lease for each running process, on the database's clock.
CREATE TABLE node (
    id         TEXT   NOT NULL PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    -- What a server says of itself. NULL for a command that does its own work.
    report     TEXT
);

CREATE TABLE conversation (
    id            TEXT   NOT NULL PRIMARY KEY,
    org           TEXT   NOT NULL,
    subject       TEXT   NOT NULL,
    app           TEXT   NOT NULL,
    context_id    TEXT   NOT NULL,
    -- The conversation at the top of its delegation tree.
    root_id       TEXT   NOT NULL,
    -- The newest journal format that it holds.
    format        BIGINT NOT NULL,
    -- The node that is working on it. NULL while it is parked or idle.
    owner         TEXT,
    -- Raised by each claim and checked by each step.
    epoch         BIGINT NOT NULL,
    -- Claims from a failed owner since the last step.
    takeovers     BIGINT NOT NULL DEFAULT 0,
    position      BIGINT NOT NULL DEFAULT 0,
    inbox_written BIGINT NOT NULL,
    open_tasks    BIGINT NOT NULL,
    -- NULL when there is nothing to do. Otherwise, when a sweeper may take it if it has no owner.
    wake_at       BIGINT,
    UNIQUE (org, subject, app, context_id)
);

CREATE INDEX conversation_awake ON conversation (wake_at) WHERE wake_at IS NOT NULL;

-- Notices that the journal does not hold yet.
CREATE TABLE inbox (
    conversation_id TEXT   NOT NULL,
    number          BIGINT NOT NULL,
    org             TEXT   NOT NULL,
    notice          TEXT   NOT NULL,
    PRIMARY KEY (conversation_id, number)
);

CREATE TABLE journal (
    conversation_id TEXT   NOT NULL,
    position        BIGINT NOT NULL,
    org             TEXT   NOT NULL,
    entry           TEXT   NOT NULL,
    created_at      BIGINT NOT NULL,
    PRIMARY KEY (conversation_id, position)
);

CREATE TABLE task (
    id                 TEXT   NOT NULL PRIMARY KEY,
    org                TEXT   NOT NULL,
    subject            TEXT   NOT NULL,
    app                TEXT   NOT NULL,
    conversation_id    TEXT   NOT NULL,
    root_id            TEXT   NOT NULL,
    parent_id          TEXT,
    state              TEXT   NOT NULL,
    created_at         BIGINT NOT NULL,
    updated_at         BIGINT NOT NULL,
    -- What its own model calls spent, for sums.
    input_tokens       BIGINT NOT NULL DEFAULT 0,
    output_tokens      BIGINT NOT NULL DEFAULT 0,
    cache_read_tokens  BIGINT NOT NULL DEFAULT 0,
    cache_write_tokens BIGINT NOT NULL DEFAULT 0,
    usd                DOUBLE PRECISION NOT NULL DEFAULT 0,
    -- What it spent with all that it delegated.
    usage              TEXT,
    outcome            TEXT,
    request            TEXT   NOT NULL
);

CREATE INDEX task_recent ON task (org, subject, app, updated_at, id);
CREATE INDEX task_of_org ON task (org, id);
CREATE INDEX task_of_subject ON task (org, subject, id);
CREATE INDEX task_of_app ON task (org, app, id);
-- The condition on created_at always holds. Only listings state it, which keeps Postgres from choosing
-- this index to find one working task: on a new table it looks as cheap as the key, and plans are kept.
CREATE INDEX task_not_completed ON task (org, state, id) WHERE state <> 'completed' AND created_at > 0;
CREATE INDEX task_of_conversation ON task (conversation_id);
CREATE INDEX task_children ON task (parent_id) WHERE parent_id IS NOT NULL;

-- On Postgres, the login that confines an app to its own schema.
CREATE TABLE app_login (
    app      TEXT NOT NULL PRIMARY KEY,
    password TEXT NOT NULL
);
