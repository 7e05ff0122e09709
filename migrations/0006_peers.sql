-- What A2A's callers and remote agents need beside a task.

-- When a parked conversation is to look again at the remote agent that it waits for.
ALTER TABLE conversation ADD COLUMN alarm_at BIGINT;

CREATE INDEX conversation_alarm ON conversation (alarm_at) WHERE alarm_at IS NOT NULL;

-- These two spare the end of an ordinary task a look into the tables below.
ALTER TABLE task ADD COLUMN has_webhooks BIGINT NOT NULL DEFAULT 0;
ALTER TABLE task ADD COLUMN file_bytes BIGINT NOT NULL DEFAULT 0;
-- For a task that a remote agent is working on: the letter that cancels it there, and the token by
-- which that agent says that it has news.
ALTER TABLE task ADD COLUMN recall TEXT;
ALTER TABLE task ADD COLUMN callback TEXT;

CREATE TABLE webhook (
    task_id TEXT NOT NULL,
    id      TEXT NOT NULL,
    org     TEXT NOT NULL,
    webhook TEXT NOT NULL,
    PRIMARY KEY (task_id, id)
);

-- The files that a root task gives with its answer.
CREATE TABLE artifact (
    task_id TEXT   NOT NULL,
    -- What made it. A call that is repeated after a crash makes no second copy.
    source  TEXT   NOT NULL,
    org     TEXT   NOT NULL,
    -- The bytes of the files before it, which gives their order.
    start   BIGINT NOT NULL,
    file    TEXT   NOT NULL,
    PRIMARY KEY (task_id, source)
);

-- For a caller's list of these. An ordinary task is never in it, and so never pays for it.
CREATE INDEX task_ended_badly ON task (org, subject, app, state, updated_at, id) WHERE state IN ('failed', 'canceled');
