-- The workspace of each conversation that has used a sandbox.

CREATE TABLE sandbox (
    conversation_id TEXT NOT NULL PRIMARY KEY,
    org             TEXT NOT NULL,
    -- New at each save, so that a node can tell whether the sandbox that it has kept is current.
    version         TEXT NOT NULL,
    -- The hosts that a script has chosen in place of the app's.
    network         TEXT
);

CREATE TABLE sandbox_piece (
    conversation_id TEXT   NOT NULL,
    path            TEXT   NOT NULL,
    number          BIGINT NOT NULL,
    org             TEXT   NOT NULL,
    -- What is at the path. JSON's null in every piece but the first.
    node            TEXT   NOT NULL,
    base64          TEXT   NOT NULL,
    PRIMARY KEY (conversation_id, path, number)
);
