-- A ledger of format 1, as users have it stored. Every later release must open it: never change this file.
CREATE SCHEMA IF NOT EXISTS "ridethrough_app" AUTHORIZATION "app";
SET ROLE "app";
CREATE TABLE IF NOT EXISTS "ridethrough_app".commits (
  socket uuid, n bigint, committed boolean NOT NULL, result text,
  at timestamptz NOT NULL DEFAULT clock_timestamp(), PRIMARY KEY (socket, n));
CREATE TABLE IF NOT EXISTS "ridethrough_app".keys (
  key text COLLATE "C" PRIMARY KEY, value text, expires_at timestamptz NOT NULL);
CREATE INDEX IF NOT EXISTS keys_expires_at ON "ridethrough_app".keys (expires_at);
CREATE OR REPLACE FUNCTION "ridethrough_app".mark(uuid, bigint, text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF session_user <> current_user AND NOT pg_has_role(session_user, current_user, 'USAGE') THEN
    RAISE insufficient_privilege;
  END IF;
  IF current_setting('transaction_read_only') = 'on' THEN
    IF txid_current_if_assigned() IS NOT NULL THEN RAISE insufficient_privilege; END IF;
    RETURN false;
  END IF;
  INSERT INTO "ridethrough_app".commits (socket, n, committed, result) VALUES ($1, $2, true, $3);
  RETURN true;
END $$;
CREATE OR REPLACE FUNCTION "ridethrough_app".claim_key(text, OUT kept text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF session_user <> current_user AND NOT pg_has_role(session_user, current_user, 'USAGE') THEN
    RAISE insufficient_privilege;
  END IF;
  INSERT INTO "ridethrough_app".keys AS k VALUES ($1, NULL, clock_timestamp()) ON CONFLICT (key) DO UPDATE SET value = k.value
  RETURNING CASE WHEN k.expires_at > clock_timestamp() THEN k.value END INTO kept;
END $$;
CREATE OR REPLACE FUNCTION "ridethrough_app".store_key(text, text, double precision) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF session_user <> current_user AND NOT pg_has_role(session_user, current_user, 'USAGE') THEN
    RAISE insufficient_privilege;
  END IF;
  UPDATE "ridethrough_app".keys SET value = $2, expires_at = clock_timestamp() + make_interval(secs => $3) WHERE key = $1;
END $$;
CREATE OR REPLACE FUNCTION "ridethrough_app".format_version() RETURNS integer LANGUAGE sql AS 'SELECT 1';
GRANT USAGE ON SCHEMA "ridethrough_app" TO PUBLIC;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA "ridethrough_app" TO PUBLIC;
RESET ROLE;

INSERT INTO ridethrough_app.keys VALUES
  ('key:order-7', '{"result":{"id":7}}', now() + interval '1 hour'),
  ('job:backfill', '{"batches":2,"cursor":4000,"done":false}', now() + interval '1 hour');
