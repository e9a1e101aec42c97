-- Finds the jobs that a limited user may see among many that they may not.
CREATE INDEX jobs_by_owner ON jobs (owner_name, jid) WHERE owner_name IS NOT NULL;
-- Cut short, because PostgreSQL refuses a row whose index entry is too long.
CREATE INDEX jobs_by_function ON jobs ((substr(kind, 1, 1) || substr(function, 1, 100)), jid);

-- A rollout's next batch, the one that is out, and its failures, each without reading the rest.
CREATE INDEX rollout_minions_by_batch ON rollout_minions (jid, rollout, minion);
CREATE INDEX rollout_minions_unsettled ON rollout_minions (rollout, minion, jid, outcome, unconfirmed)
    WHERE jid IS NOT NULL AND coalesce(outcome, '') <> 'succeeded';
