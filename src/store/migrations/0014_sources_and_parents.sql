-- api, cli, schedule, salt-call, orchestration or other.
ALTER TABLE jobs ADD COLUMN source TEXT NOT NULL DEFAULT 'other';
-- Whether it is a state run or an orchestration that was asked to change nothing.
ALTER TABLE jobs ADD COLUMN dry_run BOOLEAN NOT NULL DEFAULT FALSE;
-- True if a state changed something. It stays so if that return is withdrawn, and so only narrows a search.
ALTER TABLE jobs ADD COLUMN may_have_changed BOOLEAN NOT NULL DEFAULT FALSE;
-- False for a job that is older than these columns, until its load and returns have been read for them.
ALTER TABLE jobs ADD COLUMN classified BOOLEAN NOT NULL DEFAULT FALSE;

-- The runner that started it, and the key of that step in `job_steps`.
ALTER TABLE jobs ADD COLUMN parent TEXT;
ALTER TABLE jobs ADD COLUMN parent_step TEXT;
-- The link is a guess, or was noted by a worker. If neither, the parent's result names the job.
ALTER TABLE jobs ADD COLUMN parent_guessed BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE jobs ADD COLUMN parent_noted BOOLEAN NOT NULL DEFAULT FALSE;

UPDATE jobs SET source = CASE WHEN owner_name IS NOT NULL THEN 'api' WHEN scheduled THEN 'schedule' ELSE 'cli' END
WHERE owner_name IS NOT NULL OR scheduled OR user_name IN ('root', 'salt') OR substr(user_name, 1, 5) = 'sudo_';

CREATE INDEX jobs_by_source ON jobs (source, jid);
-- As `jobs_by_function`, for a limited user who leaves out the schedules.
CREATE INDEX jobs_unscheduled_by_function ON jobs ((substr(kind, 1, 1) || substr(function, 1, 100)), jid)
    WHERE source <> 'schedule';
CREATE INDEX jobs_by_parent ON jobs (parent, jid) WHERE parent IS NOT NULL;
CREATE INDEX jobs_dry_runs ON jobs (jid) WHERE dry_run;
CREATE INDEX jobs_dry_runs_by_source ON jobs (source, jid) WHERE dry_run;
CREATE INDEX jobs_changed ON jobs (jid) WHERE may_have_changed;
CREATE INDEX jobs_changed_by_source ON jobs (source, jid) WHERE may_have_changed;
CREATE INDEX jobs_unclassified ON jobs (jid) WHERE NOT classified;

-- How far each minion has come in a state run that was started with `state_events`.
CREATE TABLE job_progress (
    jid TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    minion TEXT NOT NULL,
    done BIGINT NOT NULL,
    total BIGINT,
    failed BIGINT NOT NULL,
    -- The id of the state that ended last. Null where the job's returns are not stored.
    last_state TEXT,
    PRIMARY KEY (jid, minion)
);

-- The steps of an orchestration, as they begin and end.
CREATE TABLE job_steps (
    jid TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    -- Sorts by the time at which the step began.
    step TEXT NOT NULL,
    id TEXT NOT NULL,
    sls TEXT,
    function TEXT NOT NULL,
    state TEXT NOT NULL,
    changed BOOLEAN NOT NULL,
    -- Salt's `__run_num__`, by which the step is found in the orchestration's result.
    run_number BIGINT,
    -- How many steps the orchestration has.
    total BIGINT,
    -- Whether only its `args` event tells of it.
    guessed BOOLEAN NOT NULL,
    started_at DOUBLE PRECISION,
    ended_at DOUBLE PRECISION,
    PRIMARY KEY (jid, step)
);
