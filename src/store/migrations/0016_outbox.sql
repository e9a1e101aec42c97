-- In these tables `master` is the master's id on PostgreSQL, and empty on SQLite.

-- The destinations that any gateway has, so that whichever records a change adds the notices for
-- all of them. Addresses and secrets stay in the config.
CREATE TABLE notify_destinations (
    master TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Joined by commas.
    events TEXT NOT NULL,
    -- A gateway has taken it out of its config. One that still has it clears this.
    removed BOOLEAN NOT NULL,
    renewed_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (master, name)
);

-- One for each destination and topic. It has one message out at a time, which keeps the order.
CREATE TABLE notice_queues (
    master TEXT NOT NULL,
    destination TEXT NOT NULL,
    topic TEXT NOT NULL,
    -- The position of the newest notice. The row's lock puts positions in the order of commits.
    newest BIGINT NOT NULL,
    -- How many notices are in no message yet.
    waiting BIGINT NOT NULL,
    -- The notices up to this position have been gathered, and wait only for their turn.
    gathered BIGINT NOT NULL DEFAULT 0,
    -- How many notices were dropped that no message has told of yet.
    dropped BIGINT NOT NULL DEFAULT 0,
    message_id TEXT,
    message_body TEXT,
    -- How many notices the message stands for.
    message_notices BIGINT NOT NULL DEFAULT 0,
    -- A gateway takes the lease by raising this from the value that it has seen.
    attempts BIGINT NOT NULL DEFAULT 0,
    -- Whether the last attempt has no result yet.
    sending BOOLEAN NOT NULL DEFAULT FALSE,
    -- Whether the last attempt with a result failed.
    failing BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (master, destination, topic)
);

CREATE TABLE notices (
    master TEXT NOT NULL,
    destination TEXT NOT NULL,
    topic TEXT NOT NULL,
    position BIGINT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    jid TEXT,
    function TEXT,
    source TEXT,
    recorded_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (master, destination, topic, position)
);
