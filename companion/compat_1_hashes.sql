
-- Hash values. pg_sketch accepts one as a key of the class 'other'. Each is stored like a bigint.

CREATE TYPE sketch_hll.hll_hashval;

-- The library recognizes the type by this function's symbol.
CREATE FUNCTION sketch_hll.hll_hashval_in(cstring, oid, integer) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval_in(cstring, oid, integer) IS 'I/O';

CREATE FUNCTION sketch_hll.hll_hashval_out(sketch_hll.hll_hashval) RETURNS cstring
    AS 'int8out' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval_out(sketch_hll.hll_hashval) IS 'I/O';

CREATE FUNCTION sketch_hll.hll_hashval_recv(internal) RETURNS sketch_hll.hll_hashval
    AS 'int8recv' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval_recv(internal) IS 'I/O';

CREATE FUNCTION sketch_hll.hll_hashval_send(sketch_hll.hll_hashval) RETURNS bytea
    AS 'int8send' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval_send(sketch_hll.hll_hashval) IS 'I/O';

CREATE TYPE sketch_hll.hll_hashval (
    INPUT = sketch_hll.hll_hashval_in, OUTPUT = sketch_hll.hll_hashval_out,
    RECEIVE = sketch_hll.hll_hashval_recv, SEND = sketch_hll.hll_hashval_send, LIKE = bigint
);
COMMENT ON TYPE sketch_hll.hll_hashval IS 'a 64-bit hash, which a sketch uses without hashing it again';

CREATE FUNCTION sketch_hll.hll_hashval_eq(sketch_hll.hll_hashval, sketch_hll.hll_hashval) RETURNS boolean
    AS 'int8eq' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval_eq(sketch_hll.hll_hashval, sketch_hll.hll_hashval) IS 'implementation of the = operator';

CREATE OPERATOR sketch_hll.= (
    LEFTARG = sketch_hll.hll_hashval, RIGHTARG = sketch_hll.hll_hashval, FUNCTION = sketch_hll.hll_hashval_eq,
    COMMUTATOR = OPERATOR(sketch_hll.=), NEGATOR = OPERATOR(sketch_hll.<>), RESTRICT = eqsel, JOIN = eqjoinsel
);
COMMENT ON OPERATOR sketch_hll.= (sketch_hll.hll_hashval, sketch_hll.hll_hashval) IS 'equal';

CREATE FUNCTION sketch_hll.hll_hashval_ne(sketch_hll.hll_hashval, sketch_hll.hll_hashval) RETURNS boolean
    AS 'int8ne' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval_ne(sketch_hll.hll_hashval, sketch_hll.hll_hashval) IS 'implementation of the <> operator';

CREATE OPERATOR sketch_hll.<> (
    LEFTARG = sketch_hll.hll_hashval, RIGHTARG = sketch_hll.hll_hashval, FUNCTION = sketch_hll.hll_hashval_ne,
    COMMUTATOR = OPERATOR(sketch_hll.<>), NEGATOR = OPERATOR(sketch_hll.=), RESTRICT = neqsel, JOIN = neqjoinsel
);
COMMENT ON OPERATOR sketch_hll.<> (sketch_hll.hll_hashval, sketch_hll.hll_hashval) IS 'not equal';

CREATE FUNCTION sketch_hll.hll_hashval(bigint) RETURNS sketch_hll.hll_hashval
    AS 'int8up' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval(bigint) IS 'the number as a hash value, without hashing it';

CREATE FUNCTION sketch_hll.hll_hashval_int4(integer) RETURNS sketch_hll.hll_hashval
    AS 'int48' LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hashval_int4(integer) IS 'the number as a hash value, without hashing it';

-- The casts are explicit, so that an unhashed number is never mistaken for a hash value.
CREATE CAST (bigint AS sketch_hll.hll_hashval) WITHOUT FUNCTION;
COMMENT ON CAST (bigint AS sketch_hll.hll_hashval) IS 'the number as a hash value, without hashing it';
CREATE CAST (integer AS sketch_hll.hll_hashval) WITH FUNCTION sketch_hll.hll_hashval_int4(integer);
COMMENT ON CAST (integer AS sketch_hll.hll_hashval) IS 'the number as a hash value, without hashing it';

-- The second argument of each hash function is the seed.

CREATE FUNCTION sketch_hll.hll_hash_boolean(boolean, integer DEFAULT 0) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hash_boolean(boolean, integer) IS 'the hash that postgresql-hll computes for the value and the seed';

CREATE FUNCTION sketch_hll.hll_hash_smallint(smallint, integer DEFAULT 0) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hash_smallint(smallint, integer) IS 'the hash that postgresql-hll computes for the value and the seed';

CREATE FUNCTION sketch_hll.hll_hash_integer(integer, integer DEFAULT 0) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hash_integer(integer, integer) IS 'the hash that postgresql-hll computes for the value and the seed';

CREATE FUNCTION sketch_hll.hll_hash_bigint(bigint, integer DEFAULT 0) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hash_bigint(bigint, integer) IS 'the hash that postgresql-hll computes for the value and the seed';

CREATE FUNCTION sketch_hll.hll_hash_bytea(bytea, integer DEFAULT 0) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hash_bytea(bytea, integer) IS 'the hash that postgresql-hll computes for the value and the seed';

CREATE FUNCTION sketch_hll.hll_hash_text(text, integer DEFAULT 0) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hash_text(text, integer) IS 'the hash that postgresql-hll computes for the value and the seed';

CREATE FUNCTION sketch_hll.hll_hash_any(anyelement, integer DEFAULT 0) RETURNS sketch_hll.hll_hashval
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION sketch_hll.hll_hash_any(anyelement, integer) IS 'the hash that postgresql-hll computes for the value and the seed';
