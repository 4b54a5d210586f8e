-- This only adds, so that a process of an earlier format that is still running goes on working.

-- Where each chunk of a checkpoint's files lies. Two runs that race may each pack the same one.
CREATE TABLE packed_chunks (
    -- BLAKE3, in hexadecimal.
    hash TEXT NOT NULL,
    pack TEXT NOT NULL REFERENCES blobs (key) ON DELETE CASCADE,
    start BIGINT NOT NULL,
    PRIMARY KEY (hash, pack)
);
CREATE INDEX packed_chunks_by_pack ON packed_chunks (pack);
