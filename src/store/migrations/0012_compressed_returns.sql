-- The template of one state run, against which similar runs are compressed.
CREATE TABLE return_dictionaries (
    id BIGINT PRIMARY KEY,
    -- The job that it was taken from.
    jid TEXT NOT NULL,
    -- Set when that job's data is deleted. Its returns are then compressed anew, and it goes.
    retired BOOLEAN NOT NULL,
    template_compressed BLOB NOT NULL
);

-- Null unless the return is a state run.
ALTER TABLE results ADD COLUMN states_total BIGINT;
ALTER TABLE results ADD COLUMN states_failed BIGINT;
ALTER TABLE results ADD COLUMN states_changed BIGINT;
ALTER TABLE results ADD COLUMN states_would_change BIGINT;
-- Whether its unchanged states have been dropped.
ALTER TABLE results ADD COLUMN thinned BOOLEAN NOT NULL DEFAULT FALSE;
-- A return is either in `return_json` or in these. The size and digest are those of its JSON.
ALTER TABLE results ADD COLUMN return_bytes BIGINT;
ALTER TABLE results ADD COLUMN return_digest BIGINT;
ALTER TABLE results ADD COLUMN return_dictionary BIGINT REFERENCES return_dictionaries;
ALTER TABLE results ADD COLUMN return_compressed BLOB;
CREATE INDEX results_by_dictionary ON results (return_dictionary) WHERE return_dictionary IS NOT NULL;

-- Whether a minion's schedule started it.
ALTER TABLE jobs ADD COLUMN scheduled BOOLEAN NOT NULL DEFAULT FALSE;
-- Scheduled, and nothing in it failed, changed or would change.
ALTER TABLE jobs ADD COLUMN routine BOOLEAN NOT NULL DEFAULT FALSE;
-- Whether it has a compressed state run with unchanged states.
ALTER TABLE jobs ADD COLUMN thinnable BOOLEAN NOT NULL DEFAULT FALSE;
-- False for a job that is older than this column, until its large returns are compressed.
ALTER TABLE jobs ADD COLUMN converted BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX jobs_routine ON jobs (jid) WHERE routine;
CREATE INDEX jobs_thinnable ON jobs (scheduled, jid) WHERE thinnable;
CREATE INDEX jobs_unconverted ON jobs (jid) WHERE NOT converted;

-- Routine jobs up to this jid were dropped, and scheduled ones must not be imported again.
ALTER TABLE history_floor ADD COLUMN routine_jid TEXT NOT NULL DEFAULT '';
