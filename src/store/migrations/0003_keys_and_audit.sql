-- The newest one signs. An older one stays while a session has it.
CREATE TABLE signing_keys (
    id TEXT PRIMARY KEY,
    secret TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL
);

-- For a start while the issuer is away.
CREATE TABLE issuer_keys (
    issuer TEXT PRIMARY KEY,
    keys_json TEXT NOT NULL
);

-- Polled by each gateway for its open streams: a notification could be lost.
CREATE TABLE revocations (total BIGINT NOT NULL);
INSERT INTO revocations VALUES (0);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    sha256 TEXT NOT NULL,
    name TEXT NOT NULL,
    owner_eauth TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    -- As of the owner's last login.
    groups_json TEXT NOT NULL,
    -- Lists of rules. A call must pass each of them, and the owner's too.
    limits_json TEXT NOT NULL,
    -- The key that made it.
    parent TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    last_used_at DOUBLE PRECISION,
    revoked BOOLEAN NOT NULL
);
CREATE INDEX api_keys_by_owner ON api_keys (owner_name, owner_eauth);

-- Ids sort by time. The record is `json`; the other columns are for finding it.
CREATE TABLE audit (
    id TEXT PRIMARY KEY,
    at DOUBLE PRECISION NOT NULL,
    shelf TEXT NOT NULL,
    user_name TEXT,
    eauth TEXT,
    action TEXT NOT NULL,
    verdict TEXT NOT NULL,
    function TEXT,
    jid TEXT,
    request_id TEXT,
    json TEXT NOT NULL
);
CREATE INDEX audit_by_shelf ON audit (shelf, id);
CREATE INDEX audit_by_user ON audit (user_name, id);
CREATE INDEX audit_by_jid ON audit (jid) WHERE jid IS NOT NULL;
