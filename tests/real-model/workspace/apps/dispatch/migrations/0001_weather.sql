CREATE TABLE weather (city TEXT PRIMARY KEY, report TEXT NOT NULL);
INSERT INTO weather VALUES ('Paris', '29 C, sunny'), ('Oslo', '3 C, snow');
