-- Every job that the gateway has seen, whoever started it. Jids sort by time.
CREATE TABLE jobs (
    jid TEXT PRIMARY KEY,
    -- minion, runner or wheel
    kind TEXT NOT NULL,
    -- The functions of a list are joined by commas.
    function TEXT NOT NULL,
    -- {fun, arg, tgt, tgt_type}, as in Salt's `new` event.
    call_json TEXT NOT NULL,
    -- Salt's `user` field, which is free text.
    user_name TEXT NOT NULL,
    -- Only for a job that a gateway started.
    owner_eauth TEXT,
    owner_name TEXT,
    done BOOLEAN NOT NULL,
    -- False while nothing shows that the master published it.
    confirmed BOOLEAN NOT NULL,
    warnings_json TEXT NOT NULL,
    recorded_at DOUBLE PRECISION NOT NULL,
    -- About what the job and its results take, for retention by size.
    bytes BIGINT NOT NULL
);
CREATE INDEX jobs_by_age ON jobs (recorded_at, bytes);
CREATE INDEX jobs_running ON jobs (jid) WHERE NOT done;

CREATE TABLE results (
    jid TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    minion TEXT NOT NULL,
    outcome TEXT NOT NULL,
    reason TEXT,
    retcode BIGINT,
    pid BIGINT,
    truncated BOOLEAN NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    -- Last, so that reading the other columns skips a large one.
    return_json TEXT,
    PRIMARY KEY (jid, minion)
);
CREATE INDEX results_by_minion ON results (minion, jid, outcome);
CREATE INDEX results_by_outcome ON results (jid, outcome, minion);

-- Jobs up to this jid were dropped from the history, and must not be imported again.
CREATE TABLE history_floor (jid TEXT NOT NULL);
INSERT INTO history_floor VALUES ('');

CREATE TABLE syndic_minions (
    minion TEXT PRIMARY KEY,
    syndic TEXT NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE idempotency_keys (
    eauth TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    request_sha256 TEXT NOT NULL,
    -- A jid or a rollout's id, once it is known.
    resource TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (eauth, name, key)
);

CREATE TABLE rollouts (
    id TEXT PRIMARY KEY,
    owner_eauth TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    groups_json TEXT NOT NULL,
    rules_json TEXT,
    call_json TEXT NOT NULL,
    batch_size BIGINT NOT NULL,
    batch_wait DOUBLE PRECISION NOT NULL,
    max_failures BIGINT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    -- The batch that is out, from before its publish until its outcomes are recorded.
    batch_jid TEXT,
    next_batch_at DOUBLE PRECISION NOT NULL,
    -- New for each holder, and a condition of every write, so that a former holder changes nothing.
    lease TEXT,
    lease_until DOUBLE PRECISION NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    -- The key that started it, and that each batch needs again.
    api_key TEXT,
    -- Names the master that it was started beside.
    home TEXT NOT NULL
);
CREATE INDEX rollouts_with_work ON rollouts (id) WHERE state = 'running' OR batch_jid IS NOT NULL;

CREATE TABLE rollout_minions (
    rollout TEXT NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    minion TEXT NOT NULL,
    -- Set once, before the publish: a minion with a jid is never sent the job again.
    jid TEXT,
    outcome TEXT,
    reason TEXT,
    unconfirmed BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (rollout, minion)
);
