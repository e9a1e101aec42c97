-- A request from one gateway to the gateways of another master, and then its answer. On PostgreSQL
-- the table is unlogged: its secrets reach no replica, and a failover brings no request back.
CREATE /* UNLOGGED */ TABLE master_requests (
    id TEXT PRIMARY KEY,
    -- The master that is asked.
    master TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- If set, only the gateway that runs the runner with this jid may claim it.
    runner TEXT,
    -- Whose share of the table it takes. Empty for a gateway's own request.
    user_name TEXT NOT NULL,
    caller_json TEXT,
    -- waiting, claimed or answered
    state TEXT NOT NULL,
    -- Both by the database's clock.
    claim_by DOUBLE PRECISION NOT NULL,
    deadline DOUBLE PRECISION NOT NULL,
    bytes BIGINT NOT NULL,
    -- The request until it is claimed, and the answer until it is read.
    body_json TEXT
);
CREATE INDEX master_requests_by_master ON master_requests (master, state);

-- Each master's part of a job that was started with `masters`.
CREATE TABLE job_parts (
    jid TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    master TEXT NOT NULL,
    -- waiting, sending, sent, refused, not_reached or unknown
    state TEXT NOT NULL,
    reason TEXT,
    -- By the database's clock. A part that is still waiting then is never published.
    deadline DOUBLE PRECISION NOT NULL,
    done BOOLEAN NOT NULL,
    warnings_json TEXT NOT NULL,
    -- The target that this master published, if that is not the job's.
    target_json TEXT,
    -- The ids that another master's minion has too, and whose results here have a longer key.
    duplicates_json TEXT NOT NULL,
    PRIMARY KEY (jid, master)
);
CREATE INDEX job_parts_unsettled ON job_parts (deadline) WHERE state IN ('waiting', 'sending');

-- If set, `done` and `warnings_json` sum up the job's parts.
ALTER TABLE jobs ADD COLUMN has_parts BOOLEAN NOT NULL DEFAULT FALSE;

-- These number the changes of a job's results in the order of their commits, so that any gateway
-- can stream them. `serial` is null for a result that is older than this column.
ALTER TABLE jobs ADD COLUMN saves BIGINT NOT NULL DEFAULT 0;
ALTER TABLE results ADD COLUMN serial BIGINT;
