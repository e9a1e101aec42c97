-- api, cli, schedule, salt-call, orchestration or other.
ALTER TABLE jobs ADD COLUMN source TEXT NOT NULL DEFAULT 'other';
-- The runner that started it.
ALTER TABLE jobs ADD COLUMN parent TEXT;
-- Whether it is a state run or an orchestration that was asked to change nothing.
ALTER TABLE jobs ADD COLUMN dry_run BOOLEAN NOT NULL DEFAULT FALSE;

UPDATE jobs SET source = CASE WHEN owner_name IS NOT NULL THEN 'api' WHEN scheduled THEN 'schedule' ELSE 'cli' END
WHERE owner_name IS NOT NULL OR scheduled OR user_name IN ('root', 'salt') OR substr(user_name, 1, 5) = 'sudo_';

CREATE INDEX jobs_by_source ON jobs (source, jid);
CREATE INDEX jobs_by_parent ON jobs (parent, jid) WHERE parent IS NOT NULL;
CREATE INDEX jobs_dry_runs ON jobs (jid) WHERE dry_run;
