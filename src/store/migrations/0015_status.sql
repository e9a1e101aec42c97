-- The fleet's status. Its times are Unix microseconds. `call_json` is a `RunCall`, by which rights
-- are decided. Every `text_json`, `states_json` and `changes_json` quotes a return, and is null
-- once that may no longer be kept.

-- A few of each minion's runs, from which the next two tables are derived.
CREATE TABLE state_runs (
    minion TEXT NOT NULL,
    jid TEXT NOT NULL,
    -- Counts the state functions of a list.
    part BIGINT NOT NULL,
    at BIGINT NOT NULL,
    arrived_at BIGINT NOT NULL,
    verdict_json TEXT NOT NULL,
    -- The states that it ran, unless it was a whole highstate.
    ran BLOB,
    call_json TEXT NOT NULL,
    -- The states that failed, would change or changed.
    states_json TEXT,
    PRIMARY KEY (minion, jid, part)
);

-- A minion's row is also the lock on its runs and findings.
CREATE TABLE minion_status (
    minion TEXT PRIMARY KEY,
    status TEXT NOT NULL DEFAULT 'unknown',
    since BIGINT,
    -- The run that shows the status.
    jid TEXT,
    call_json TEXT,
    last_run_at BIGINT,
    highstate_at BIGINT,
    -- When that highstate arrived. Staleness counts from here, since a minion's clock may be behind.
    heard_at BIGINT,
    -- The usual time between two highstates, and the time without one that makes it stale.
    usual_interval BIGINT,
    allowance BIGINT,
    -- Set while it has missed its highstates, even if a failure outranks that.
    stale_at BIGINT,
    -- The highstate that last ended that.
    resumed_at BIGINT,
    has_findings BOOLEAN NOT NULL DEFAULT FALSE,
    -- The master through which it last reported, and whether that has had a key for it.
    master TEXT,
    had_key BOOLEAN NOT NULL DEFAULT FALSE,
    -- Set by a restore, until the row is derived again.
    outdated BOOLEAN NOT NULL DEFAULT FALSE
);

-- Each state that fails, drifts or changes on every run.
CREATE TABLE state_findings (
    minion TEXT NOT NULL,
    status TEXT NOT NULL,
    -- Causes come first. The states of one `names` list have a row each.
    place BIGINT NOT NULL,
    state BIGINT NOT NULL,
    by_requisite BOOLEAN NOT NULL,
    dry_run BOOLEAN NOT NULL,
    every_run BOOLEAN NOT NULL,
    since BIGINT NOT NULL,
    first_jid TEXT NOT NULL,
    last_good_jid TEXT,
    -- The latest run that shows it.
    jid TEXT NOT NULL,
    call_json TEXT NOT NULL,
    text_json TEXT,
    PRIMARY KEY (minion, status, place)
);
CREATE INDEX state_findings_by_state ON state_findings (status, state, minion);

-- Each state that changed something.
CREATE TABLE state_changes (
    at BIGINT NOT NULL,
    -- Orders the changes of one time.
    id BIGINT NOT NULL,
    minion TEXT NOT NULL,
    jid TEXT NOT NULL,
    state BIGINT NOT NULL,
    failed BOOLEAN NOT NULL,
    truncated BOOLEAN NOT NULL,
    -- About what it takes with its indexes and names, for retention by size.
    bytes BIGINT NOT NULL,
    owner_name TEXT,
    call_json TEXT NOT NULL,
    text_json TEXT,
    changes_json TEXT,
    PRIMARY KEY (at, id)
);
CREATE UNIQUE INDEX state_changes_by_job ON state_changes (jid, minion, id);
CREATE INDEX state_changes_by_minion ON state_changes (minion, at, id, bytes);
CREATE INDEX state_changes_by_owner ON state_changes (owner_name, at, id) WHERE owner_name IS NOT NULL;

-- The digests of the names by which a change is found.
CREATE TABLE state_change_names (
    at BIGINT NOT NULL,
    id BIGINT NOT NULL,
    name BIGINT NOT NULL,
    -- The state's id is shown to more users than its other names.
    is_id BOOLEAN NOT NULL,
    PRIMARY KEY (at, id, name)
);
CREATE INDEX state_change_names_by_name ON state_change_names (name, at, id, is_id);

-- Each stretch in which a gateway heard its master's bus. Only that time can make a minion stale.
CREATE TABLE status_watches (
    id TEXT PRIMARY KEY,
    master TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL
);

CREATE TABLE status_build (
    -- When a gateway first kept status here. Earlier runs notify nobody.
    began_at BIGINT,
    -- The jobs below this jid have yet to be read into the status. Null once none is left.
    unread_below TEXT
);
INSERT INTO status_build VALUES (NULL, 'z');
