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
    -- The position of the last compaction, where a replay starts.
    base          BIGINT NOT NULL DEFAULT 0,
    -- The task whose turn was under way at the last step.
    serving       TEXT,
    -- 1 if its tasks wait on each other's sub-agents, and so on each other's pauses.
    entangled     BIGINT NOT NULL DEFAULT 0,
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

-- A result that was too long to show the model whole, in pieces.
CREATE TABLE long_result (
    call_id TEXT   NOT NULL,
    -- The byte at which this piece begins, and the length of the whole.
    start   BIGINT NOT NULL,
    length  BIGINT NOT NULL,
    org     TEXT   NOT NULL,
    piece   TEXT   NOT NULL,
    PRIMARY KEY (call_id, start)
);

-- Each wait for a person: an approval, a question or a budget.
CREATE TABLE pause (
    id              TEXT NOT NULL PRIMARY KEY,
    org             TEXT NOT NULL,
    -- Who asked for the task.
    subject         TEXT NOT NULL,
    kind            TEXT NOT NULL,
    conversation_id TEXT NOT NULL,
    task_id         TEXT NOT NULL,
    -- The task and the conversation at the top of the tree.
    root_id         TEXT NOT NULL,
    tree_id         TEXT NOT NULL,
    -- Its place among the open pauses of the tree, in the order of their commits.
    number          BIGINT NOT NULL,
    expires_at      BIGINT,
    pause           TEXT NOT NULL,
    -- Both are NULL while it is open, and are set once.
    resolution      TEXT,
    resolved_at     BIGINT
);

-- The two conditions mean the same. They differ so that Postgres cannot read all of one index in place of the other.
CREATE INDEX pause_of_root ON pause (root_id, id) WHERE resolution IS NULL;
CREATE INDEX pause_of_tree ON pause (tree_id, number) WHERE resolved_at IS NULL;
CREATE INDEX pause_expiring ON pause (expires_at) WHERE resolution IS NULL AND expires_at IS NOT NULL;
CREATE INDEX approval_of_org ON pause (org, id) WHERE kind = 'approval';
CREATE INDEX approval_pending ON pause (org, id, expires_at) WHERE kind = 'approval' AND resolution IS NULL;

-- Whom an approval concerns: its requester, and each email and group that may decide it.
CREATE TABLE approval_party (
    pause_id TEXT NOT NULL,
    party    TEXT NOT NULL,
    org      TEXT NOT NULL,
    PRIMARY KEY (pause_id, party)
);

CREATE INDEX approval_of_party ON approval_party (org, party, pause_id);

-- The running total of one budget for one task, person, app or month, in dollars or tokens.
CREATE TABLE ledger (
    org       TEXT NOT NULL,
    name      TEXT NOT NULL,
    spent     DOUBLE PRECISION NOT NULL DEFAULT 0,
    -- What admins have added to the limit.
    extension DOUBLE PRECISION NOT NULL DEFAULT 0,
    PRIMARY KEY (org, name)
);

-- What a model call that is under way may still cost. It counts while its epoch owns the conversation.
CREATE TABLE reservation (
    conversation_id TEXT   NOT NULL,
    ledger          TEXT   NOT NULL,
    org             TEXT   NOT NULL,
    unit            TEXT   NOT NULL,
    epoch           BIGINT NOT NULL,
    -- Tells the call from the owner's earlier ones.
    attempt         BIGINT NOT NULL,
    -- The estimate of the prompt, which the ledger has been charged already.
    prepaid         DOUBLE PRECISION NOT NULL,
    held            DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (conversation_id, ledger)
);

CREATE INDEX reservation_of_ledger ON reservation (org, ledger);

-- On Postgres, the login that confines an app to its own schema.
CREATE TABLE app_login (
    app      TEXT NOT NULL PRIMARY KEY,
    password TEXT NOT NULL
);
