-- One text serves SQLite and PostgreSQL. Times are Unix seconds.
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
    expires_at DOUBLE PRECISION NOT NULL,
    signing_key TEXT NOT NULL,
    -- Set if an API key stood in for the password.
    api_key TEXT,
    address TEXT NOT NULL,
    ended BOOLEAN NOT NULL DEFAULT FALSE
);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
CREATE INDEX sessions_by_user ON sessions (name, eauth);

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
