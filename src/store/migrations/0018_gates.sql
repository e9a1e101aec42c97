-- A rollout's stages, holds, check and retries.

-- See `StoredPlan`.
ALTER TABLE rollouts ADD COLUMN plan_json TEXT NOT NULL DEFAULT '{}';
-- With masks in place of its secrets, like `call_json`.
ALTER TABLE rollouts ADD COLUMN check_json TEXT;
-- The number of the last batch that was begun, from 1.
ALTER TABLE rollouts ADD COLUMN batch BIGINT NOT NULL DEFAULT 0;
-- The master that published `batch_jid`. Empty if an earlier version did.
ALTER TABLE rollouts ADD COLUMN batch_master TEXT NOT NULL DEFAULT '';
-- Set while the batch is being checked: the seconds that the check had used at its last try.
ALTER TABLE rollouts ADD COLUMN check_spent DOUBLE PRECISION;
ALTER TABLE rollouts ADD COLUMN check_until DOUBLE PRECISION;
-- The last batch after which it has held, and whether it still does.
ALTER TABLE rollouts ADD COLUMN held_after BIGINT NOT NULL DEFAULT 0;
ALTER TABLE rollouts ADD COLUMN held BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE rollouts ADD COLUMN retry_of TEXT;
CREATE INDEX rollouts_by_origin ON rollouts (retry_of) WHERE retry_of IS NOT NULL;

ALTER TABLE rollout_secrets ADD COLUMN check_json TEXT;

-- Made anew for its primary key: two hosts with one id and different keys are two minions.
CREATE TABLE planned_minions (
    rollout TEXT NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    minion TEXT NOT NULL,
    -- Empty if the master had no key for it, or an earlier version stored it.
    fingerprint TEXT NOT NULL DEFAULT '',
    -- Empty if an earlier version stored it; the rollout's `home` then names the master.
    master TEXT NOT NULL DEFAULT '',
    batch BIGINT NOT NULL,
    -- Its value of the grain of `group_by`.
    group_value TEXT,
    -- Set once, before the publish: a minion with a jid is never sent the job again.
    jid TEXT,
    outcome TEXT,
    reason TEXT,
    unconfirmed BOOLEAN NOT NULL DEFAULT FALSE,
    -- Null without a check, and until the job of its batch has ended.
    check_state TEXT,
    check_reason TEXT,
    check_jid TEXT,
    -- Set once, by the retry that takes it.
    retried_in TEXT,
    PRIMARY KEY (rollout, minion, fingerprint)
);
-- Earlier versions sent batches of one size, in the order of the ids.
INSERT INTO planned_minions (rollout, minion, batch, jid, outcome, reason, unconfirmed)
    SELECT rollout, minion, (row_number() OVER (PARTITION BY rollout ORDER BY minion) - 1) / batch_size + 1,
        jid, outcome, rollout_minions.reason, unconfirmed
    FROM rollout_minions JOIN rollouts ON rollouts.id = rollout;
DROP TABLE rollout_minions;
ALTER TABLE planned_minions RENAME TO rollout_minions;

-- A rollout's next batch, the one that is out, and its failures, each without reading the rest.
CREATE INDEX rollout_minions_by_batch ON rollout_minions (jid, rollout, batch, master, minion);
CREATE INDEX rollout_minions_unsettled ON rollout_minions
    (rollout, minion, fingerprint, jid, outcome, unconfirmed, check_state, retried_in)
    WHERE jid IS NOT NULL AND (coalesce(outcome, '') <> 'succeeded' OR coalesce(check_state, 'passed') <> 'passed');

-- Each job of a rollout, from before its publish.
CREATE TABLE rollout_jobs (
    jid TEXT PRIMARY KEY,
    rollout TEXT NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    batch BIGINT NOT NULL,
    -- For a try of the check, the job after which it runs.
    check_of TEXT
);
CREATE INDEX rollout_jobs_by_batch ON rollout_jobs (rollout, batch);
INSERT INTO rollout_jobs (jid, rollout, batch)
    SELECT jid, min(rollout), min(batch) FROM rollout_minions WHERE jid IS NOT NULL GROUP BY jid;

UPDATE rollouts SET
    batch = coalesce((SELECT max(batch) FROM rollout_jobs WHERE rollout = rollouts.id), 0),
    plan_json = (SELECT '{"stages":{"sizes":[' || rollouts.batch_size
        || ']},"planned":[{"stage":1,"hold":false,"batch_size":' || rollouts.batch_size
        || ',"batches":' || coalesce(max(planned.batch), 0) || ',"minions":' || count(*) || '}]}'
        FROM rollout_minions AS planned WHERE planned.rollout = rollouts.id);

-- Copied from `rollout_jobs` when the job is first saved.
ALTER TABLE jobs ADD COLUMN rollout TEXT;
ALTER TABLE jobs ADD COLUMN is_check BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE jobs SET rollout = (SELECT rollout FROM rollout_jobs WHERE rollout_jobs.jid = jobs.jid)
    WHERE jid IN (SELECT jid FROM rollout_jobs);
