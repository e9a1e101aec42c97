-- The destinations that any gateway has, so that whichever records a change adds the notices for
-- all of them. Addresses and secrets stay in the config.
CREATE TABLE notify_destinations (
    name TEXT NOT NULL,
    -- Joined by commas.
    events TEXT NOT NULL,
    -- A gateway has taken it out of its config. One that still has it clears this.
    removed BOOLEAN NOT NULL,
    -- Jobs that began earlier notify nobody.
    added_at DOUBLE PRECISION NOT NULL,
    renewed_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (name)
);

-- Since when each master's jobs count, so that one that joins later imports its job cache in silence.
CREATE TABLE notify_masters (
    -- Empty in a SQLite store.
    master TEXT PRIMARY KEY,
    added_at DOUBLE PRECISION NOT NULL
);

-- One for each destination and topic. It has one message out at a time, which keeps the order.
CREATE TABLE notice_queues (
    destination TEXT NOT NULL,
    topic TEXT NOT NULL,
    -- The position of the newest notice. The row's lock puts positions in the order of commits.
    newest BIGINT NOT NULL,
    -- How many notices are in no message yet.
    waiting BIGINT NOT NULL,
    -- Rises whenever notices are taken out, so that only one gateway takes them.
    version BIGINT NOT NULL DEFAULT 0,
    -- A round sends all that has gathered, in one message for each kind.
    rounds BIGINT NOT NULL DEFAULT 0,
    -- The last position of a round that needs further messages.
    round_end BIGINT,
    -- How many notices were ever dropped, and how many of those a delivered message has told of.
    dropped BIGINT NOT NULL DEFAULT 0,
    dropped_told BIGINT NOT NULL DEFAULT 0,
    message_id TEXT,
    -- In every format, so that a reload can mend a wrong `format`.
    message_body TEXT,
    -- How many notices the message stands for, and how many dropped ones it tells of.
    message_notices BIGINT NOT NULL DEFAULT 0,
    message_dropped BIGINT NOT NULL DEFAULT 0,
    -- A gateway takes the lease by raising this from the value that it has seen.
    attempts BIGINT NOT NULL DEFAULT 0,
    -- Whether the last attempt has no result yet.
    sending BOOLEAN NOT NULL DEFAULT FALSE,
    -- Why the last attempt failed. Only a delivery clears it.
    failure TEXT,
    PRIMARY KEY (destination, topic)
);

CREATE TABLE notices (
    destination TEXT NOT NULL,
    topic TEXT NOT NULL,
    position BIGINT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    jid TEXT,
    function TEXT,
    source TEXT,
    -- The master whose gateway recorded the change.
    master TEXT,
    recorded_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (destination, topic, position)
);

-- How each call has been going, so that a repeated failure is no news.
CREATE TABLE call_runs (
    call_sha256 TEXT NOT NULL,
    -- Its newest success, its newest failure, and the last failure that was told. Each may be empty.
    ok_jid TEXT NOT NULL,
    failed_jid TEXT NOT NULL DEFAULT '',
    told_jid TEXT NOT NULL DEFAULT '',
    -- Short hashes of the minions on which it has failed since it last went well.
    minions TEXT NOT NULL DEFAULT '',
    recorded_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (call_sha256)
);
CREATE INDEX call_runs_by_age ON call_runs (recorded_at);

-- The pending keys that have been told.
CREATE TABLE pending_keys (
    -- Empty in a SQLite store.
    master TEXT NOT NULL,
    minion TEXT NOT NULL,
    PRIMARY KEY (master, minion)
);
