-- Times are Unix seconds. A login is valid only while its row exists.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    eauth TEXT NOT NULL,
    name TEXT NOT NULL,
    groups_json TEXT NOT NULL,
    -- The rules that the master kept at login, under keep_acl_in_token.
    rules_json TEXT,
    -- Only where the master decides this user's calls.
    salt_token TEXT,
    started_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);

-- Tokens of Salt's own that were logged out here; Salt's copy may be out of our reach.
CREATE TABLE revoked_salt_tokens (
    sha256 TEXT PRIMARY KEY,
    expires_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE job_owners (
    jid TEXT PRIMARY KEY,
    eauth TEXT NOT NULL,
    name TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX job_owners_by_age ON job_owners (created_at);
