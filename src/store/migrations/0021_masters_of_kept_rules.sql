-- The master that issued a row's `rules_json` and `salt_token`, which count on no other. Null if an
-- earlier version stored the row.
ALTER TABLE sessions ADD COLUMN rules_master TEXT;
ALTER TABLE rollouts ADD COLUMN rules_master TEXT;
