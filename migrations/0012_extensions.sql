-- What extensions keep. An extension itself is a resource.
CREATE TABLE extension_item (
    org        TEXT   NOT NULL,
    -- The extension's owner, who is empty if it is shared, and its name.
    owner      TEXT   NOT NULL,
    name       TEXT   NOT NULL,
    -- Whose item it is. Empty for one that all who can open the extension share.
    subject    TEXT   NOT NULL,
    collection TEXT   NOT NULL,
    id         TEXT   NOT NULL,
    data       TEXT   NOT NULL,
    bytes      BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (org, owner, name, subject, collection, id)
);
CREATE INDEX extension_item_of_subject ON extension_item (org, subject);
