-- Identity, the vault, event dedup and the audit log. A flag is 0 or 1. Ids that we generate sort
-- by time, so an index that ends in one serves for order, for paging and for a period.

CREATE TABLE org (
    name       TEXT NOT NULL PRIMARY KEY,
    created_at BIGINT
);

INSERT INTO org (name) VALUES ('default');

CREATE TABLE member (
    org        TEXT   NOT NULL,
    subject    TEXT   NOT NULL,
    role       TEXT   NOT NULL,
    disabled   BIGINT NOT NULL DEFAULT 0,
    -- A service account from dispatchd.yaml, which counts only while that file names it.
    declared   BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (org, subject)
);

CREATE TABLE group_member (
    org     TEXT NOT NULL,
    subject TEXT NOT NULL,
    name    TEXT NOT NULL,
    PRIMARY KEY (org, subject, name),
    FOREIGN KEY (org, subject) REFERENCES member (org, subject) ON DELETE CASCADE
);

CREATE INDEX group_by_name ON group_member (org, name);

CREATE TABLE token (
    -- SHA-256, in hex. A token is random, so it needs no salt and no slow hash.
    hash        TEXT   NOT NULL PRIMARY KEY,
    org         TEXT   NOT NULL,
    id          TEXT   NOT NULL,
    subject     TEXT   NOT NULL,
    -- With a space between them.
    scopes      TEXT   NOT NULL,
    description TEXT   NOT NULL,
    created_at  BIGINT NOT NULL,
    expires_at  BIGINT,
    revoked_at  BIGINT,
    UNIQUE (org, id),
    FOREIGN KEY (org, subject) REFERENCES member (org, subject) ON DELETE CASCADE
);

CREATE INDEX token_of_member ON token (org, subject, id);

-- The data keys, each encrypted by a master key that is never in the database.
CREATE TABLE vault_key (
    version BIGINT NOT NULL PRIMARY KEY,
    -- The master key's fingerprint.
    master  TEXT   NOT NULL,
    sealed  TEXT   NOT NULL
);

CREATE TABLE secret (
    org         TEXT   NOT NULL,
    -- A person's email, or '' for the workspace.
    owner       TEXT   NOT NULL,
    name        TEXT   NOT NULL,
    key_version BIGINT NOT NULL REFERENCES vault_key (version),
    sealed      TEXT   NOT NULL,
    origins     TEXT   NOT NULL,
    updated_at  BIGINT NOT NULL,
    PRIMARY KEY (org, owner, name)
);

CREATE TABLE secret_grant (
    org   TEXT NOT NULL,
    owner TEXT NOT NULL,
    name  TEXT NOT NULL,
    app   TEXT NOT NULL,
    PRIMARY KEY (org, owner, name, app),
    FOREIGN KEY (org, owner, name) REFERENCES secret (org, owner, name) ON DELETE CASCADE
);

CREATE TABLE grant_request (
    org        TEXT   NOT NULL,
    name       TEXT   NOT NULL,
    app        TEXT   NOT NULL,
    subject    TEXT   NOT NULL,
    reason     TEXT   NOT NULL,
    task_id    TEXT   NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (org, name, app, subject)
);

-- The first copy of each message and event, for as long as limits.dedupFor.
CREATE TABLE event (
    org        TEXT   NOT NULL,
    source     TEXT   NOT NULL,
    id         TEXT   NOT NULL,
    app        TEXT   NOT NULL,
    task_id    TEXT   NOT NULL,
    -- The earlier task that the message went on with. An answer to a question is stored as no task of its own.
    continued  TEXT,
    -- Of the app and the body.
    digest     TEXT   NOT NULL,
    duplicates BIGINT NOT NULL DEFAULT 0,
    mismatches BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (org, source, id)
);

-- The condition on created_at keeps these for listings, as on task_not_completed.
CREATE INDEX event_recent ON event (org, task_id) WHERE created_at > 0;
CREATE INDEX event_of_source ON event (org, source, task_id) WHERE created_at > 0;
CREATE INDEX event_duplicated ON event (org, task_id) WHERE duplicates > 0;

CREATE TABLE audit (
    org       TEXT NOT NULL,
    id        TEXT NOT NULL,
    subject   TEXT NOT NULL,
    operation TEXT NOT NULL,
    target    TEXT NOT NULL,
    outcome   TEXT NOT NULL,
    task_id   TEXT,
    -- The whole record. The columns above are for finding it.
    record    TEXT NOT NULL,
    PRIMARY KEY (org, id)
);

CREATE INDEX audit_of_subject ON audit (org, subject, id);
CREATE INDEX audit_of_operation ON audit (org, operation, id);
CREATE INDEX audit_of_target ON audit (org, target, id);
CREATE INDEX audit_of_task ON audit (org, task_id, id);
CREATE INDEX audit_failed ON audit (org, id) WHERE outcome <> 'OK';
