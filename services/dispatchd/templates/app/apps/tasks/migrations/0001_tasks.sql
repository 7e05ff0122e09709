CREATE TABLE tasks (
    id    TEXT    NOT NULL PRIMARY KEY,
    org   TEXT    NOT NULL,
    owner TEXT    NOT NULL,
    title TEXT    NOT NULL,
    done  INTEGER NOT NULL DEFAULT 0
);

CREATE INDEX tasks_of_a_person ON tasks (org, owner, id);
