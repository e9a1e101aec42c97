-- The task that started a job or a rollout. It is apart from `jobs`, whose row any gateway may add.
CREATE TABLE job_tasks (
    -- Or the id of a rollout.
    jid TEXT PRIMARY KEY,
    task TEXT NOT NULL,
    -- The digest of its definition, and its inputs with secrets masked.
    run_json TEXT NOT NULL,
    -- Where the call holds secret inputs, and not their values. Null if it has none.
    secrets_json TEXT,
    created_at DOUBLE PRECISION NOT NULL
);

CREATE INDEX job_tasks_by_task ON job_tasks (task, jid);
CREATE INDEX job_tasks_by_age ON job_tasks (created_at);
CREATE INDEX job_tasks_with_secrets ON job_tasks (created_at) WHERE secrets_json IS NOT NULL;
