-- Chat channels: what comes in from them, what goes out to them, and who is who. They all belong to
-- the organization `default`.

-- For a root that was asked for in a chat: where its answer goes. The first two are for finding it.
ALTER TABLE task ADD COLUMN chat TEXT;
ALTER TABLE task ADD COLUMN thread TEXT;
ALTER TABLE task ADD COLUMN address TEXT;

CREATE INDEX task_in_chat ON task (chat, thread) WHERE chat IS NOT NULL AND state = 'working';

CREATE TABLE channel (
    name     TEXT NOT NULL PRIMARY KEY,
    org      TEXT NOT NULL,
    -- NULL for one from dispatchd.yaml, whose row is there for its lease and its health.
    settings TEXT,
    -- The node that listens to it.
    owner    TEXT,
    -- What that node last found.
    health   TEXT
);

-- A queue of parcels that are handled in order, by one node at a time. It exists while any waits.
CREATE TABLE lane (
    name    TEXT   NOT NULL PRIMARY KEY,
    org     TEXT   NOT NULL,
    inbound BIGINT NOT NULL,
    waiting BIGINT NOT NULL,
    due_at  BIGINT NOT NULL,
    owner   TEXT,
    -- New with each claim, and checked by each write under it.
    claim   TEXT
);

CREATE INDEX lane_due ON lane (inbound, due_at);

-- The outbox, and what a channel has acknowledged and not yet acted on.
CREATE TABLE parcel (
    id         TEXT   NOT NULL PRIMARY KEY,
    org        TEXT   NOT NULL,
    -- What makes a second copy of it a duplicate, if it can have one.
    dedup_key  TEXT,
    lane       TEXT   NOT NULL,
    inbound    BIGINT NOT NULL,
    channel    TEXT,
    address    TEXT,
    kind       TEXT   NOT NULL,
    task_id    TEXT,
    -- For the card of a pause, which is changed when the pause ends.
    pause_id   TEXT,
    -- pending, sent or parked.
    state      TEXT   NOT NULL DEFAULT 'pending',
    tries      BIGINT NOT NULL DEFAULT 0,
    -- 1 from when it is handed to a node until that node knows what became of its last call.
    unsure     BIGINT NOT NULL DEFAULT 0,
    progress   TEXT,
    error      TEXT,
    updated_at BIGINT NOT NULL,
    -- NULL once it is sent.
    letter     TEXT
);

CREATE UNIQUE INDEX parcel_once ON parcel (dedup_key) WHERE dedup_key IS NOT NULL;
CREATE INDEX parcel_in_lane ON parcel (lane, id) WHERE state = 'pending';
CREATE INDEX parcel_not_sent ON parcel (state, channel, id) WHERE state <> 'sent';
CREATE INDEX parcel_of_pause ON parcel (pause_id) WHERE pause_id IS NOT NULL;

-- The message in which a task's work is shown until its answer takes its place.
CREATE TABLE draft (
    task_id   TEXT   NOT NULL PRIMARY KEY,
    org       TEXT   NOT NULL,
    opened_at BIGINT NOT NULL,
    -- NULL until the platform has said what it made.
    posted    TEXT
);

-- One person's place in a thread that the bot takes part in.
CREATE TABLE seat (
    chat       TEXT NOT NULL,
    thread     TEXT NOT NULL,
    subject    TEXT NOT NULL,
    org        TEXT NOT NULL,
    -- The command that last gave them a new conversation here, or ''.
    generation TEXT NOT NULL DEFAULT '',
    -- The last message that their conversation knows of.
    heard      TEXT NOT NULL,
    PRIMARY KEY (chat, thread, subject)
);

-- Which member a platform's user is.
CREATE TABLE chat_identity (
    channel    TEXT   NOT NULL,
    user_id    TEXT   NOT NULL,
    org        TEXT   NOT NULL,
    subject    TEXT   NOT NULL,
    -- 1 if they gave a code. Otherwise the platform vouched for their email, and is asked again.
    by_code    BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (channel, user_id)
);

CREATE INDEX chat_identity_of_subject ON chat_identity (subject);

CREATE TABLE link_code (
    -- SHA-256, in hex.
    hash       TEXT   NOT NULL PRIMARY KEY,
    org        TEXT   NOT NULL,
    subject    TEXT   NOT NULL,
    expires_at BIGINT NOT NULL,
    -- The message that used it.
    used_by    TEXT
);

CREATE TABLE destination (
    name        TEXT NOT NULL PRIMARY KEY,
    org         TEXT NOT NULL,
    destination TEXT NOT NULL
);
