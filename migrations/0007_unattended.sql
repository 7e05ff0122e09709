-- Stored resources, jobs and their runs.

-- Each version of each stored resource.
CREATE TABLE resource (
    org         TEXT   NOT NULL,
    -- A subject, or '' for one that the whole organization shares.
    owner       TEXT   NOT NULL,
    path        TEXT   NOT NULL,
    version     BIGINT NOT NULL,
    -- What is shared as one: a skill's folder, or else the path.
    unit        TEXT   NOT NULL,
    -- The root task that wrote it, and the one that wrote the next version. Each is '-' if no task did, and
    -- the second is '' while there is no next. So a tree's prompts can go on showing what it began with.
    made_by     TEXT   NOT NULL,
    replaced_by TEXT   NOT NULL DEFAULT '',
    replaced_at BIGINT,
    -- A call that is repeated after a crash makes no second version.
    call_id     TEXT,
    author      TEXT   NOT NULL,
    created_at  BIGINT NOT NULL,
    -- All three are NULL in a version that deletes it, and the brief also if no prompt mentions it.
    bytes       BIGINT,
    brief       TEXT,
    content     TEXT,
    PRIMARY KEY (org, owner, path, version)
);
CREATE INDEX resource_current ON resource (org, owner, unit) WHERE replaced_at IS NULL;
CREATE INDEX resource_briefed ON resource (org, owner, replaced_by, unit) WHERE brief IS NOT NULL;

-- Who else may read a personal resource.
CREATE TABLE resource_share (
    org   TEXT NOT NULL,
    -- A subject, or group:NAME.
    party TEXT NOT NULL,
    owner TEXT NOT NULL,
    unit  TEXT NOT NULL,
    PRIMARY KEY (org, party, owner, unit)
);
CREATE INDEX resource_share_of_owner ON resource_share (org, owner, unit);

-- A stored job's row is written with its resource. Those of the workspace's files are kept up by the workers.
CREATE TABLE job (
    org     TEXT NOT NULL,
    id      TEXT NOT NULL,
    -- Whom it runs as.
    subject TEXT NOT NULL,
    stored  BIGINT NOT NULL,
    -- The events that a stored job waits for.
    pattern TEXT,
    -- Digests of the definition, and of the part of it that decides due_at.
    digest  TEXT NOT NULL,
    timing  TEXT NOT NULL,
    -- The earliest of its times that has no run yet.
    due_at  BIGINT,
    spec    TEXT NOT NULL,
    PRIMARY KEY (org, id)
);
CREATE INDEX job_due ON job (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX job_awaiting ON job (org, pattern) WHERE pattern IS NOT NULL;
CREATE INDEX job_of_subject ON job (org, subject, id);

-- Each firing, whether or not it came to a task.
CREATE TABLE job_run (
    -- Its task has the same.
    id         TEXT   NOT NULL PRIMARY KEY,
    org        TEXT   NOT NULL,
    job_id     TEXT   NOT NULL,
    subject    TEXT   NOT NULL,
    state      TEXT   NOT NULL,
    -- What fired it, for people.
    cause      TEXT   NOT NULL,
    due_at     BIGINT NOT NULL,
    -- When a node last set out to make its task.
    started_at BIGINT,
    ended_at   BIGINT,
    note       TEXT,
    -- What it is to do. NULL once it has ended.
    run_order  TEXT
);
CREATE INDEX job_run_of_job ON job_run (org, job_id, id);
CREATE INDEX job_run_open ON job_run (org, job_id, state, id) WHERE ended_at IS NULL;
CREATE INDEX job_run_counted ON job_run (org, job_id, due_at) WHERE state <> 'skipped';

-- The one way past the audit log's triggers: records from before this id have had their time.
CREATE TABLE audit_horizon (
    org      TEXT NOT NULL PRIMARY KEY,
    first_id TEXT NOT NULL
);
