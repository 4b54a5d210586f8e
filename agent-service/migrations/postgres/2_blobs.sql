-- This only adds, so that a replica of format 1 that is still running goes on working.

CREATE TABLE blobs (
    -- Random. The bytes are stored under it.
    key TEXT PRIMARY KEY,
    -- BLAKE3, in hexadecimal. NULL while the bytes are being written, and again while they are being removed.
    hash TEXT UNIQUE,
    bytes BIGINT NOT NULL DEFAULT 0,
    created_ms BIGINT NOT NULL,
    -- When a blob with no hash counts as abandoned. 0 once its removal has begun.
    expires_ms BIGINT NOT NULL
);

-- Keeps a blob that no run uses yet. An upload's id is that of its pin.
CREATE TABLE blob_pins (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL REFERENCES blobs (hash),
    expires_ms BIGINT NOT NULL
);
CREATE INDEX blob_pins_by_hash ON blob_pins (hash);

CREATE TABLE blob_uses (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    hash TEXT NOT NULL REFERENCES blobs (hash),
    PRIMARY KEY (run_id, name)
);
CREATE INDEX blob_uses_by_hash ON blob_uses (hash);

-- Runs that have entries and no row: a fork that is being written, or a run that is being deleted.
CREATE TABLE hidden_runs (
    id TEXT PRIMARY KEY,
    -- When it counts as abandoned. 0 once its removal has begun.
    expires_ms BIGINT NOT NULL
);

CREATE TABLE blob_chunks (
    key TEXT NOT NULL REFERENCES blobs (key) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (key, seq)
);
