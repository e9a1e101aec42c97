CREATE TABLE journal (
    -- Random, and part of every event's id.
    name TEXT NOT NULL,
    -- Counts the starts. It is the high part of each number, so no number is used twice.
    run INTEGER NOT NULL,
    -- Events below this number have been dropped.
    floor INTEGER NOT NULL
);
INSERT INTO journal VALUES (lower(hex(randomblob(6))), 0, 0);

CREATE TABLE events (
    number INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    tag TEXT NOT NULL,
    -- Empty for a gap, which belongs to every job.
    jid TEXT,
    owner_eauth TEXT,
    owner_name TEXT,
    json TEXT NOT NULL
);
CREATE INDEX events_by_jid ON events (jid) WHERE jid IS NOT NULL;
