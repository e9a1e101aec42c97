-- The masters whose gateways share this database. Its times are by the database's clock.
CREATE TABLE masters (
    name TEXT PRIMARY KEY,
    -- Random. A master that was forgotten and has come back has a new one.
    registration TEXT NOT NULL,
    -- These two tell masters apart: see `salt::MasterIdentity`.
    marker TEXT NOT NULL,
    run_digest TEXT,
    -- Of the master's own key, which a hot pair shares.
    key_fingerprint TEXT,
    -- The markers of the masters that were refused this name, joined by spaces.
    refused TEXT NOT NULL DEFAULT '',
    salt_version TEXT,
    heard_at DOUBLE PRECISION NOT NULL,
    -- The rest is written only while there are several masters.
    rules_json TEXT,
    rules_digest TEXT,
    -- Rises with each change of its rows in `master_minions`.
    inventory_version BIGINT NOT NULL DEFAULT 0,
    inventory_at DOUBLE PRECISION,
    key_count BIGINT NOT NULL DEFAULT 0,
    minion_count BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE master_gateways (
    id TEXT PRIMARY KEY,
    master TEXT NOT NULL REFERENCES masters ON DELETE CASCADE,
    host TEXT NOT NULL,
    version TEXT NOT NULL,
    run_digest TEXT,
    is_connected BOOLEAN NOT NULL,
    heard_at DOUBLE PRECISION NOT NULL
);

-- Each minion key of each master.
CREATE TABLE master_minions (
    master TEXT NOT NULL REFERENCES masters ON DELETE CASCADE,
    minion TEXT NOT NULL,
    state TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    presence TEXT NOT NULL,
    is_syndic BOOLEAN NOT NULL,
    os TEXT,
    osrelease TEXT,
    saltversion TEXT,
    -- The `inventory_version` that last changed it.
    version BIGINT NOT NULL,
    PRIMARY KEY (minion, master, state)
);
CREATE INDEX master_minions_by_version ON master_minions (master, version);

-- The master through which the run came. A minion sends a scheduled run's return to each of its
-- masters, and the return's digest finds the second copy.
ALTER TABLE state_runs ADD COLUMN master TEXT;
ALTER TABLE state_runs ADD COLUMN return_digest BIGINT;
ALTER TABLE state_changes ADD COLUMN master TEXT;
ALTER TABLE state_changes ADD COLUMN return_digest BIGINT;
