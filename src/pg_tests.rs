//! Tests that run inside the server. They compare SQL results with the core's, and the catalog with the Rust code.

#[pgrx::pg_schema]
mod tests {
    use pg_sketch_core::bloom::BloomView;
    use pg_sketch_core::hash::hash_bytes;
    use pg_sketch_core::key::{KeyClass, Number};
    use pg_sketch_core::map::MapView;
    use pg_sketch_core::memory::{AllocatorRef, GLOBAL_ALLOCATOR, allocate_zeroed};
    use pg_sketch_core::sketch::{Precision, SketchBuilder, SketchView};
    use pg_sketch_core::ttl::TtlView;
    use pgrx::prelude::*;

    use crate::ffi;
    use crate::pg::memory;
    use crate::pg::signature::{Signature, TypeMapping};
    use crate::registry::{AggregateKind, ExtensionFunction, StoredType, is_extension_type};

    fn fetch_bytea(query: &str) -> Vec<u8> {
        Spi::get_one(query).unwrap().unwrap()
    }

    fn build_sketch(class: KeyClass, hashes: impl IntoIterator<Item = u64>) -> Vec<u8> {
        let mut builder = SketchBuilder::new(Precision::DEFAULT, class, GLOBAL_ALLOCATOR);
        hashes.into_iter().for_each(|hash| builder.insert(hash));
        builder.encode(GLOBAL_ALLOCATOR).to_vec()
    }

    #[pg_test]
    fn integers_of_every_type_hash_as_eight_bytes() {
        let expected = build_sketch(KeyClass::NUMBER, (-5000..=5000i64).map(|n| hash_bytes(&n.to_le_bytes())));
        for sql_type in ["smallint", "integer", "bigint", "numeric", "numeric(30, 10)", "real", "float8"] {
            let query = format!("SELECT hll_agg(n::{sql_type})::bytea FROM generate_series(-5000, 5000) n");
            assert_eq!(fetch_bytea(&query), expected, "{sql_type}");
        }
    }

    #[pg_test]
    fn numeric_hash_equals_hash_of_parsed_text() {
        let texts =
            ["0.00001", "-12345.678900", "1e19", "9223372036854775807", "1e-300", "-7e1000", "NaN", "-Infinity"];
        for text in texts {
            let expected = build_sketch(KeyClass::NUMBER, [Number::parse(text.as_bytes()).unwrap().hash()]);
            assert_eq!(fetch_bytea(&format!("SELECT hll_agg('{text}'::numeric)::bytea")), expected, "{text}");
        }
    }

    #[pg_test]
    fn toasted_text_hashes_as_detoasted_bytes() {
        Spi::run("CREATE TABLE long AS SELECT repeat('ab', n) AS t FROM unnest('{1,100,5000,900000}'::int[]) n")
            .unwrap();
        let expected =
            build_sketch(KeyClass::TEXT, [1, 100, 5000, 900_000].map(|n| hash_bytes("ab".repeat(n).as_bytes())));
        assert_eq!(fetch_bytea("SELECT hll_agg(t)::bytea FROM long"), expected);
    }

    fn get_test_allocator() -> AllocatorRef<'static> {
        // SAFETY: each test drops its allocations before it returns, and the current context outlives the test's call.
        unsafe { memory::as_allocator(memory::get_current_context()) }
    }

    #[pg_test]
    fn memory_context_accounts_for_allocated_buffer() {
        // SAFETY: `CurrentMemoryContext` is always a valid context.
        let get_allocated_bytes = || unsafe { pg_sys::MemoryContextMemAllocated(pg_sys::CurrentMemoryContext, false) };
        let initial_bytes = get_allocated_bytes();
        let buffer = allocate_zeroed::<u8>(1 << 20, get_test_allocator());
        assert!(get_allocated_bytes() >= initial_bytes + (1 << 20));
        drop(buffer);
        assert_eq!(get_allocated_bytes(), initial_bytes);
    }

    #[pg_test]
    fn allocator_supports_alignment_above_maxalign() {
        #[derive(Clone, Copy, Default)]
        #[repr(align(64))]
        struct CacheLine(u8);
        let buffers: Vec<_> = (1..40).map(|len| allocate_zeroed::<CacheLine>(len, get_test_allocator())).collect();
        assert!(buffers.iter().all(|buffer| buffer.as_ptr().is_aligned() && buffer[0].0 == 0));
    }

    #[pg_test]
    fn core_example_sketch_equals_hll_agg_result() {
        let expected = build_sketch(KeyClass::NUMBER, (1..=3).map(|user_id| Number::Integer(user_id).hash()));
        let query =
            format!("SELECT '\\x{}'::sketch = hll_agg(i) FROM generate_series(1, 3) i", const_hex::encode(expected));
        assert_eq!(Spi::get_one(&query), Ok(Some(true)));
    }

    fn load_signature(symbol: &str) -> Signature {
        let name = std::ffi::CString::new(format!("signature_of_{symbol}")).unwrap();
        // SAFETY: `export!` defines `signature_of_<symbol>` as a `fn() -> Signature`, and a missing symbol raises an error.
        unsafe {
            let address =
                ffi!(load_external_function(c"$libdir/pg_sketch".as_ptr(), name.as_ptr(), true, std::ptr::null_mut()));
            std::mem::transmute_copy::<_, fn() -> Signature>(&address)()
        }
    }

    /// The rows of `query`, which returns one column of type `text[]`.
    fn fetch_text_arrays(query: &str) -> Vec<Vec<String>> {
        Spi::connect(|client| {
            client.select(query, None, &[]).unwrap().map(|row| row.get(1).unwrap().unwrap()).collect()
        })
    }

    const CREATE_COMPAT_EXTENSION: &str = "CREATE EXTENSION pg_sketch_hll_compat CASCADE";

    /// Whether the Rust type of `mapping` can represent a value that is declared as `sql_type`.
    fn accepts_sql_type(mapping: &TypeMapping, sql_type: &str) -> bool {
        let equivalent_type = match sql_type {
            "sketch_hll.hll" => "sketch",
            // A key looks up its type at run time.
            "sketch_hll.hll_hashval" => "anycompatible",
            _ => sql_type,
        };
        mapping.sql_types.contains(&sql_type) || mapping.sql_types.contains(&equivalent_type)
    }

    #[pg_test]
    fn declared_sql_types_match_rust_signatures() {
        Spi::run(CREATE_COMPAT_EXTENSION).unwrap();
        let functions = fetch_text_arrays(
            "SELECT ARRAY[prosrc, prorettype::regtype::text] || proargtypes::regtype[]::text[] FROM pg_proc
             WHERE probin LIKE '%pg_sketch' AND pronamespace <> 'tests'::regnamespace",
        );
        assert!(functions.len() > 100);
        for function in functions {
            let Signature { arguments, result } = load_signature(&function[0]);
            let mappings: Vec<TypeMapping> = [result].into_iter().chain(arguments).collect();
            // An overload may omit trailing arguments, and a Rust function may omit those that it does not read.
            for (mapping, sql_type) in mappings.iter().zip(&function[1..]) {
                let is_ignored = mapping.sql_types.is_empty();
                assert!(is_ignored || accepts_sql_type(mapping, sql_type), "{function:?}: {}", mapping.rust_type);
            }
        }
    }

    #[pg_test]
    fn support_functions_of_aggregate_share_state_type() {
        Spi::run(CREATE_COMPAT_EXTENSION).unwrap();
        let aggregates = fetch_text_arrays(
            "SELECT array_agg(prosrc) FROM pg_aggregate JOIN pg_proc ON oid IN
                 (aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggmtransfn, aggminvtransfn, aggmfinalfn)
             WHERE probin LIKE '%pg_sketch' GROUP BY aggfnoid, oid IN (aggmtransfn, aggminvtransfn, aggmfinalfn)",
        );
        assert!(aggregates.len() > 10);
        for symbols in aggregates {
            let states: Vec<_> = symbols.iter().map(|symbol| load_signature(symbol).arguments[0].rust_type).collect();
            assert!(
                states.iter().all(|&state| state == states[0] && state.contains("::AggregateState<")),
                "{states:?}"
            );
        }
    }

    fn parse_oid(text: &str) -> pg_sys::Oid {
        text.parse::<u32>().unwrap().into()
    }

    #[pg_test]
    fn every_registry_symbol_resolves_from_pg_proc() {
        for &(symbol, expected) in ExtensionFunction::SYMBOLS {
            let overloads = fetch_text_arrays(&format!(
                "SELECT ARRAY[oid::text, proname::text] FROM pg_proc WHERE prosrc = '{symbol}' AND probin LIKE '%pg_sketch'"
            ));
            // `find_overload` uses the symbol as the SQL name.
            assert!(overloads.iter().any(|overload| overload[1] == symbol), "{symbol} is not in pg_proc");
            for overload in overloads {
                assert_eq!(ExtensionFunction::lookup(parse_oid(&overload[0])), Some(expected), "{symbol}");
            }
        }
    }

    #[pg_test]
    fn registry_ignores_same_symbol_outside_library() {
        Spi::run("SET LOCAL check_function_bodies = off").unwrap();
        Spi::run("CREATE FUNCTION tests.bloom_contains() RETURNS integer LANGUAGE sql AS 'bloom_contains'").unwrap();
        let lookup = |name: &str| {
            ExtensionFunction::lookup(Spi::get_one(&format!("SELECT '{name}'::regproc::oid")).unwrap().unwrap())
        };
        assert_eq!(lookup("tests.bloom_contains"), None);
        assert_eq!(lookup("int4pl"), None);
        assert_eq!(lookup("bloom_clear"), Some(ExtensionFunction::Other));
    }

    #[pg_test]
    fn registry_describes_every_extension_aggregate() {
        let aggregates = fetch_text_arrays(
            "SELECT ARRAY[aggregate.proname::text, aggtransfn::oid::text, aggfinalfn::oid::text]
             FROM pg_aggregate JOIN pg_proc aggregate ON aggregate.oid = aggfnoid
                 JOIN pg_proc transition ON transition.oid = aggtransfn
             WHERE transition.probin LIKE '%pg_sketch'",
        );
        assert!(aggregates.len() > 10);
        for aggregate in &aggregates {
            let kind = AggregateKind::from_transition_function(parse_oid(&aggregate[1]));
            let kind = kind.unwrap_or_else(|| panic!("{} has no AggregateKind", aggregate[0]));
            let named = aggregates.iter().find(|other| other[0] == kind.sql_name() && other[1] == aggregate[1]);
            let named = named.unwrap_or_else(|| panic!("{kind:?} has no overload that matches {aggregate:?}"));
            assert_eq!(ExtensionFunction::lookup(parse_oid(&named[2])), Some(kind.final_function()), "{kind:?}");
        }
    }

    #[pg_test]
    fn registry_identifies_stored_types_and_domains() {
        Spi::run("CREATE DOMAIN tests.bloom_domain AS bloom").unwrap();
        let get_type_oid = |name: &str| Spi::get_one(&format!("SELECT '{name}'::regtype::oid")).unwrap().unwrap();
        assert!(is_extension_type::<SketchView>(get_type_oid("sketch")));
        assert!(is_extension_type::<BloomView>(get_type_oid("bloom")));
        assert!(is_extension_type::<BloomView>(get_type_oid("tests.bloom_domain")));
        assert!(is_extension_type::<TtlView>(get_type_oid("ttl_filter")));
        assert!(is_extension_type::<MapView>(get_type_oid("bloom_map")));
        assert!(!is_extension_type::<BloomView>(get_type_oid("sketch")));
        assert_eq!(StoredType::lookup(pg_sys::BYTEAOID), None);
    }

    #[pg_test(error = "precision must be between 4 and 20, not 21")]
    fn error_propagates_through_rust_caller() {
        Spi::run("SELECT hll_new(21)").unwrap();
    }
}
