-- Format 1. A change here needs a new SCHEMA_VERSION and a migration.

CREATE TABLE features (
    encoder TEXT NOT NULL,
    item TEXT NOT NULL,
    vector BLOB NOT NULL,  -- little-endian float32
    PRIMARY KEY (encoder, item)
);
