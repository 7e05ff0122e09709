CREATE TABLE notes (
    org    TEXT    NOT NULL,
    author TEXT    NOT NULL,
    number INTEGER NOT NULL,
    text   TEXT    NOT NULL,
    PRIMARY KEY (org, author, number)
);
