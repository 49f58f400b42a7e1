
-- The type hll, which stores a sketch.

CREATE TYPE sketch_hll.hll;

CREATE FUNCTION sketch_hll.hll_in(cstring, oid, integer) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_compat_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_in(cstring, oid, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_out(sketch_hll.hll) RETURNS cstring
    AS 'MODULE_PATHNAME', 'pg_sketch_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_out(sketch_hll.hll) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_recv(internal, oid, integer) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_compat_recv' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_recv(internal, oid, integer) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_send(sketch_hll.hll) RETURNS bytea
    AS 'byteasend' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_send(sketch_hll.hll) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_typmod_in(cstring[]) RETURNS integer
    AS 'MODULE_PATHNAME', 'hll_compat_typmod_in' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_typmod_in(cstring[]) IS 'support function of pg_sketch_hll_compat';
CREATE FUNCTION sketch_hll.hll_typmod_out(integer) RETURNS cstring
    AS 'MODULE_PATHNAME', 'hll_compat_typmod_out' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_typmod_out(integer) IS 'support function of pg_sketch_hll_compat';

-- PREFERRED resolves a call that has an untyped argument, or both an hll and a sketch, to the overload for hll.
CREATE TYPE sketch_hll.hll (
    INPUT = sketch_hll.hll_in, OUTPUT = sketch_hll.hll_out, RECEIVE = sketch_hll.hll_recv, SEND = sketch_hll.hll_send,
    TYPMOD_IN = sketch_hll.hll_typmod_in, TYPMOD_OUT = sketch_hll.hll_typmod_out,
    INTERNALLENGTH = VARIABLE, STORAGE = main, PREFERRED = true
);
COMMENT ON TYPE sketch_hll.hll IS 'a sketch, with postgresql-hll''s modifiers; also accepts postgresql-hll''s bytes';

CREATE FUNCTION sketch_hll.hll_apply_typmod(sketch_hll.hll, integer) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_compat_apply_typmod' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_apply_typmod(sketch_hll.hll, integer) IS 'support function of pg_sketch_hll_compat';
CREATE CAST (sketch_hll.hll AS sketch_hll.hll) WITH FUNCTION sketch_hll.hll_apply_typmod(sketch_hll.hll, integer) AS IMPLICIT;
COMMENT ON CAST (sketch_hll.hll AS sketch_hll.hll) IS 'converts to the precision log2m';

-- Both casts are implicit, so that every function for one type accepts the other.
CREATE CAST (sketch_hll.hll AS sketch) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (sketch_hll.hll AS sketch) IS 'the same bytes';
CREATE CAST (sketch AS sketch_hll.hll) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (sketch AS sketch_hll.hll) IS 'the same bytes';

CREATE FUNCTION sketch_hll.hll_from_bytea(bytea) RETURNS sketch_hll.hll
    AS 'MODULE_PATHNAME', 'hll_compat_from_bytea' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_from_bytea(bytea) IS 'support function of pg_sketch_hll_compat';
CREATE CAST (bytea AS sketch_hll.hll) WITH FUNCTION sketch_hll.hll_from_bytea(bytea) AS ASSIGNMENT;
COMMENT ON CAST (bytea AS sketch_hll.hll) IS 'validates a sketch, or imports a postgresql-hll value';
CREATE CAST (sketch_hll.hll AS bytea) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (sketch_hll.hll AS bytea) IS 'the stored bytes';

CREATE FUNCTION sketch_hll.hll_eq(sketch_hll.hll, sketch_hll.hll) RETURNS boolean
    AS 'byteaeq' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_eq(sketch_hll.hll, sketch_hll.hll) IS 'compares the stored bytes';
CREATE FUNCTION sketch_hll.hll_ne(sketch_hll.hll, sketch_hll.hll) RETURNS boolean
    AS 'byteane' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_ne(sketch_hll.hll, sketch_hll.hll) IS 'compares the stored bytes';
CREATE OPERATOR sketch_hll.= (
    LEFTARG = sketch_hll.hll, RIGHTARG = sketch_hll.hll, FUNCTION = sketch_hll.hll_eq,
    COMMUTATOR = OPERATOR(sketch_hll.=), NEGATOR = OPERATOR(sketch_hll.<>), RESTRICT = pg_catalog.eqsel, JOIN = pg_catalog.eqjoinsel
);
COMMENT ON OPERATOR sketch_hll.= (sketch_hll.hll, sketch_hll.hll) IS 'compares the stored bytes';
CREATE OPERATOR sketch_hll.<> (
    LEFTARG = sketch_hll.hll, RIGHTARG = sketch_hll.hll, FUNCTION = sketch_hll.hll_ne,
    COMMUTATOR = OPERATOR(sketch_hll.<>), NEGATOR = OPERATOR(sketch_hll.=), RESTRICT = pg_catalog.neqsel, JOIN = pg_catalog.neqjoinsel
);
COMMENT ON OPERATOR sketch_hll.<> (sketch_hll.hll, sketch_hll.hll) IS 'compares the stored bytes';
