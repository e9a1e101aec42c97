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
    message_body TEXT,
    -- How many notices the message stands for, and how many dropped ones it tells of.
    message_notices BIGINT NOT NULL DEFAULT 0,
    message_dropped BIGINT NOT NULL DEFAULT 0,
    -- A gateway takes the lease by raising this from the value that it has seen.
    attempts BIGINT NOT NULL DEFAULT 0,
    -- Whether the last attempt has no result yet.
    sending BOOLEAN NOT NULL DEFAULT FALSE,
    -- Why the message was last refused or not delivered.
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

-- The calls whose failure has been told, so that their next runs are no news.
CREATE TABLE failing_calls (
    call_sha256 TEXT NOT NULL,
    -- The newest run that failed.
    jid TEXT NOT NULL,
    -- Whether that run, or a later one, has succeeded since.
    mended BOOLEAN NOT NULL,
    recorded_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (call_sha256)
);
CREATE INDEX failing_calls_by_age ON failing_calls (recorded_at);

-- The pending keys that have been told.
CREATE TABLE pending_keys (
    -- Empty in a SQLite store.
    master TEXT NOT NULL,
    minion TEXT NOT NULL,
    PRIMARY KEY (master, minion)
);
