-- The kinds of run that have raised an alert since the minion was last good, as a JSON list. A
-- notice has those that came before it, so that each destination can tell what it has heard.
ALTER TABLE minion_status ADD COLUMN alerts_json TEXT;
ALTER TABLE notices ADD COLUMN alerts_json TEXT;
