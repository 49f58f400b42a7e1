//! Random interleavings of transactions, checked against a log of the writes of each key.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use pg_sketch_core::table::OnPresentKey;
use pg_sketch_core::{ErrorKind, Result};

use super::database::{Instant, Isolation, SessionId, Xid, XidStatus};
use super::store::Scheduler;
use super::support::{Connection, TTL, TableKind, TestTable};

const SESSION_COUNT: usize = 5;
const KEY_COUNT: usize = 5000;
/// The number of keys that all sessions often write.
const SHARED_KEY_COUNT: usize = 30;
const STEP_COUNT: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Insert(OnPresent),
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum OnPresent {
    Update,
    Ignore,
}

#[derive(Clone, Copy, Debug)]
struct LoggedWrite {
    xid: Xid,
    session: SessionId,
    /// The last tick in which an inserted key is present, or `None` for a removal.
    expiry: Option<i64>,
}

/// The panic payload of a call that is canceled while it waits.
struct LockTimeout;

struct Simulation {
    kind: TableKind,
    table: TestTable,
    rng: RefCell<Rng>,
    keys: Vec<u64>,
    log: RefCell<HashMap<u64, Vec<LoggedWrite>>>,
    wait_count: Cell<usize>,
}

impl Simulation {
    fn new(kind: TableKind, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        // The keys are in two roots with two children each, and most are in one child, so that few of them fill three levels.
        let mut generate_key = |index: u64| {
            let prefix = rng.u64(..) & rng.u64(..) & 0x11 << 56;
            // The index is in the shortest fingerprint, so there are no false positives.
            prefix | rng.u64(..) & 0x00ff_ff00_00ff_ffff | index << 24
        };
        let keys = (0..KEY_COUNT as u64).map(&mut generate_key).collect();
        let table = TestTable::new(kind.create_config(1e5), rng.u64(..));
        Self { kind, table, rng: rng.into(), keys, log: RefCell::default(), wait_count: 0.into() }
    }

    fn draw_below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    /// Returns a session that is not in a call.
    fn draw_idle_session(&self) -> SessionId {
        let is_idle = |&session: &SessionId| self.table.get_database().sessions[session].call_snapshot.is_none();
        std::iter::repeat_with(|| self.draw_below(SESSION_COUNT)).find(is_idle).unwrap()
    }

    /// Most batches have only keys that belong to `session`, so that large transactions can overlap in time.
    fn draw_keys(&self, session: SessionId, key_count: usize) -> Vec<u64> {
        let own_keys = self.keys[SHARED_KEY_COUNT..].chunks(KEY_COUNT / SESSION_COUNT).nth(session).unwrap();
        let candidates = match self.draw_below(8) {
            0..3 if key_count < 10 => &self.keys[..SHARED_KEY_COUNT],
            3 | 4 if key_count < 10 => &self.keys,
            0 => &self.keys,
            _ => own_keys,
        };
        (0..key_count).map(|_| candidates[self.draw_below(candidates.len())]).collect()
    }

    /// Returns the count of `key`, or its expiry tick, in a snapshot. The value of an absent key is 0.
    fn get_value(&self, key: u64, session: SessionId, snapshot: Instant) -> i64 {
        let (log, database) = (self.log.borrow(), self.table.get_database());
        let writes = log.get(&key).into_iter().flatten();
        let visible_writes = writes.filter(|write| database.is_xid_visible(write.xid, session, snapshot));
        visible_writes.fold(0, |value, write| match (self.kind, write.expiry) {
            (TableKind::Expiring, Some(expiry)) => value.max(expiry),
            (TableKind::Expiring, None) => 0,
            (_, Some(_)) => value + 1,
            (_, None) => value - 1,
        })
    }

    fn is_present(&self, key: u64, session: SessionId, snapshot: Instant) -> bool {
        let min_value = if self.kind == TableKind::Expiring { self.table.tick.get().max(1) } else { 1 };
        self.get_value(key, session, snapshot) >= min_value
    }

    /// The writes of `key` that have not aborted, and that are not in `snapshot`.
    fn get_concurrent_writes(&self, key: u64, session: SessionId, snapshot: Instant) -> Vec<LoggedWrite> {
        let (log, database) = (self.log.borrow(), self.table.get_database());
        let is_concurrent = |write: &&LoggedWrite| {
            !database.has_aborted(write.xid) && !database.is_xid_visible(write.xid, session, snapshot)
        };
        log.get(&key).into_iter().flatten().filter(is_concurrent).copied().collect()
    }

    fn run_step(&self) {
        let session = self.draw_idle_session();
        self.table.tick.update(|tick| tick + if self.draw_below(150) == 0 { TTL } else { self.draw_below(12) as i64 });
        self.table.is_time_explicit.set(self.kind == TableKind::Expiring && self.draw_below(4) == 0);
        if !self.table.get_database().has_transaction(session) {
            let isolations = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
            let isolation = isolations[self.draw_below(5).saturating_sub(2)];
            self.table.get_database().begin(session, isolation);
        }
        if !self.table.connect(session).is_in_statement() && self.draw_below(2) == 0 {
            self.table.connect(session).start_statement(300);
        }
        match self.draw_below(100) {
            0..50 => self.write_randomly(session),
            50..65 => self.check_lookup(session),
            65..75 => self.table.get_database().create_savepoint(session),
            75..77 => self.table.get_database().lock_random_row(session),
            77..82 => self.table.get_database().vacuum(),
            _ => self.table.get_database().end_randomly(session),
        }
    }

    /// A step in which session 0 writes a key for each of several rows, through a cache that lasts until its transaction
    /// ends. The other sessions commit at once or stay open, so that the cache is both reused and outdated.
    fn run_statement_step(&self) {
        let connection = self.table.connect(0);
        self.table.tick.update(|tick| tick + self.draw_below(12) as i64);
        if !connection.is_in_statement() {
            self.table.get_database().commit(0);
            let isolation = [Isolation::ReadCommitted, Isolation::RepeatableRead][self.draw_below(2)];
            self.table.get_database().begin(0, isolation);
            connection.start_statement([10, 250, 5000, 5000][self.draw_below(4)]);
        }
        (0..8).for_each(|_| self.write_batch(0, 1));
        let other_session = 1 + self.draw_below(SESSION_COUNT - 1);
        match self.draw_below(40) {
            0 => self.table.get_database().end_randomly(0),
            1..4 => self.write_randomly(0),
            4..8 => self.table.get_database().lock_random_row(other_session),
            8..18 => self.write_randomly(other_session),
            18..20 => self.table.get_database().create_savepoint(other_session),
            20..22 => self.table.get_database().vacuum(),
            _ => (1..SESSION_COUNT).for_each(|session| self.table.get_database().end_randomly(session)),
        }
    }

    fn write_randomly(&self, session: SessionId) {
        self.write_batch(session, [1, 1, 2, 5, 60, 300, 1500][self.draw_below(7)]);
    }

    fn write_batch(&self, session: SessionId, batch_len: usize) {
        let can_remove = matches!(self.kind, TableKind::Counting | TableKind::Expiring);
        match self.draw_below(10) {
            0..3 if can_remove => self.check_write(session, self.draw_keys(session, 1), Operation::Remove),
            3 if self.kind == TableKind::Expiring && (batch_len > 1 || self.draw_below(8) == 0) => {
                let call = Call::new(self, session, Vec::new(), None);
                call.connect().purge().unwrap();
            }
            4 | 5 => {
                self.check_write(session, self.draw_keys(session, batch_len), Operation::Insert(OnPresent::Ignore))
            }
            _ => self.check_write(session, self.draw_keys(session, batch_len), Operation::Insert(OnPresent::Update)),
        }
    }

    fn check_write(&self, session: SessionId, keys: Vec<u64>, operation: Operation) {
        let call = Call::new(self, session, keys, Some(operation));
        match catch_unwind(AssertUnwindSafe(|| call.run_write(operation))) {
            Ok(Ok(results)) => {
                assert!(!call.expects_conflict.get(), "a result of {operation:?} contradicts the snapshot");
                let expected = call.expected_results.take();
                assert!(results.into_iter().map(Some).eq(expected), "wrong results of {operation:?}");
            }
            Ok(Err(error)) => {
                assert_eq!(error.0.kind, ErrorKind::Conflict, "{error}");
                let snapshot = self.table.get_database().sessions[session].snapshot;
                let snapshot = snapshot.expect("READ COMMITTED has no serialization failures");
                assert!(call.keys.iter().any(|&key| !self.get_concurrent_writes(key, session, snapshot).is_empty()));
                self.table.get_database().roll_back_to_savepoint(session);
            }
            Err(payload) if payload.is::<LockTimeout>() => self.table.get_database().roll_back_to_savepoint(session),
            Err(payload) => resume_unwind(payload),
        }
    }

    fn check_lookup(&self, session: SessionId) {
        let call = Call::new(self, session, Vec::new(), None);
        let call = Call { allows_writes: true, ..call };
        let keys = &self.keys[..if self.draw_below(4) == 0 { KEY_COUNT } else { 2 * SHARED_KEY_COUNT }];
        let snapshot = self.table.get_database().get_snapshot(session);
        let results = match keys.len() < KEY_COUNT && self.draw_below(2) == 0 {
            true => call.connect().contains_for_each_row(keys),
            false => call.connect().contains_each(keys),
        };
        for (&key, is_found) in keys.iter().zip(results.unwrap()) {
            assert_eq!(is_found, self.is_present(key, session, snapshot), "lookup of key {key:x}");
        }
    }
}

/// One call of a session, during which other sessions run.
struct Call<'s> {
    simulation: &'s Simulation,
    session: SessionId,
    keys: Vec<u64>,
    operation: Option<Operation>,
    /// Whether other sessions write during the call. Only a lookup allows that, because it holds no lock.
    allows_writes: bool,
    /// The mean number of scan steps between two actions of other sessions.
    action_interval: usize,
    expected_results: RefCell<Vec<Option<bool>>>,
    expects_conflict: Cell<bool>,
}

impl<'s> Call<'s> {
    fn new(simulation: &'s Simulation, session: SessionId, keys: Vec<u64>, operation: Option<Operation>) -> Self {
        let (expected_results, expects_conflict) = (vec![None; keys.len()].into(), false.into());
        let action_interval = if keys.len() == 1 { 20 } else { 300 };
        Self {
            simulation,
            session,
            keys,
            operation,
            allows_writes: false,
            action_interval,
            expected_results,
            expects_conflict,
        }
    }

    fn connect(&self) -> Connection<'_> {
        Connection { table: &self.simulation.table, session: self.session, scheduler: self }
    }

    fn run_write(&self, operation: Operation) -> Result<Vec<bool>> {
        match operation {
            Operation::Insert(OnPresent::Update) => self.connect().insert_all_with(&self.keys, OnPresentKey::Update),
            Operation::Insert(OnPresent::Ignore) => self.connect().insert_all_with(&self.keys, OnPresentKey::Ignore),
            Operation::Remove => self.connect().remove(self.keys[0]).map(|is_present| vec![is_present]),
        }
    }

    /// Logs the write of `key` that the call has made in the latest `snapshot`, and returns the expected result.
    fn apply_to_model(&self, key: u64, operation: Operation, snapshot: Instant) -> bool {
        let (simulation, session) = (self.simulation, self.session);
        let (is_present, is_removal) = (simulation.is_present(key, session, snapshot), operation == Operation::Remove);
        let concurrent_writes = simulation.get_concurrent_writes(key, session, snapshot);
        if is_present && !is_removal {
            // Concurrent inserts commute, and a counting table lets one cancel a removal.
            let removal_count = concurrent_writes.iter().filter(|write| write.expiry.is_none()).count();
            let max_count = if simulation.kind == TableKind::Counting { concurrent_writes.len() / 2 } else { 0 };
            assert!(removal_count <= max_count, "an insert of key {key:x} did not wait for {concurrent_writes:?}");
        } else {
            let is_unexpired = |write: &LoggedWrite| {
                simulation.kind != TableKind::Expiring || write.expiry >= Some(simulation.table.tick.get())
            };
            let has_conflict = concurrent_writes.iter().any(is_unexpired);
            assert!(!has_conflict, "{operation:?} of key {key:x} did not wait for {concurrent_writes:?}");
        }
        let transaction_snapshot = simulation.table.get_database().sessions[session].snapshot.unwrap_or(snapshot);
        if (is_removal || is_present) && simulation.is_present(key, session, transaction_snapshot) != is_present {
            self.expects_conflict.set(true);
        }
        let expiry = simulation.table.tick.get() + TTL;
        let has_effect = match (operation, simulation.kind) {
            (Operation::Remove, _) => is_present,
            (Operation::Insert(OnPresent::Update), TableKind::Counting) => true,
            (Operation::Insert(OnPresent::Update), TableKind::Expiring) => {
                expiry > simulation.get_value(key, session, snapshot)
            }
            _ => !is_present,
        };
        if has_effect {
            let xid = simulation.table.get_database().assign_xid(session);
            let write = LoggedWrite { xid, session, expiry: (!is_removal).then_some(expiry) };
            simulation.log.borrow_mut().entry(key).or_default().push(write);
        }
        is_present == is_removal
    }
}

impl Scheduler for Call<'_> {
    fn run_other_sessions(&self) {
        let simulation = self.simulation;
        if simulation.draw_below(self.action_interval) == 0 {
            let session = simulation.draw_idle_session();
            match simulation.draw_below(4) {
                0 => simulation.table.get_database().vacuum(),
                1 | 2 if self.allows_writes => simulation.write_randomly(session),
                _ => simulation.table.get_database().end_randomly(session),
            }
        }
    }

    fn wait_for_transaction(&self, xid: Xid) {
        let simulation = self.simulation;
        let XidStatus::InProgress(blocker) = simulation.table.get_database().get_status(xid) else { return };
        let clock = simulation.table.get_database().clock;
        let mut writes = self.keys.iter().flat_map(|&key| simulation.get_concurrent_writes(key, self.session, clock));
        assert!(writes.any(|write| write.session == blocker), "wait for session {blocker} with no key in common");
        simulation.wait_count.update(|count| count + 1);

        let mut database = simulation.table.get_database();
        if database.sessions[blocker].call_snapshot.is_some() || simulation.draw_below(3) == 0 {
            resume_unwind(Box::new(LockTimeout));
        }
        while database.get_status(xid) == XidStatus::InProgress(blocker) {
            database.end_randomly(blocker);
        }
    }

    fn record_unlock(&self, partition: i32, snapshot: Instant) {
        let Some(operation) = self.operation else { return };
        for (index, &key) in self.keys.iter().enumerate().filter(|&(_, &key)| (key >> 60) as i32 == partition) {
            self.expected_results.borrow_mut()[index] = Some(self.apply_to_model(key, operation, snapshot));
        }
    }
}

fn check_interleavings(kind: TableKind, seed_count: u64) {
    // A longer run than the default finds rarer interleavings.
    let seed_count = std::env::var("TABLE_SEED_COUNT").map_or(seed_count, |count| count.parse().unwrap());
    let (mut max_depth, mut wait_count) = (0, 0);
    for seed in 0..seed_count {
        println!("seed {seed}");
        let simulation = Simulation::new(kind, seed);
        let statement_simulation = Simulation::new(kind, seed);
        (0..STEP_COUNT).for_each(|_| simulation.run_step());
        (0..STEP_COUNT).for_each(|_| statement_simulation.run_statement_step());
        for simulation in [simulation, statement_simulation] {
            (0..SESSION_COUNT).for_each(|session| simulation.check_lookup(session));
            max_depth = max_depth.max(simulation.table.get_depth());
            wait_count += simulation.wait_count.get();
        }
    }
    assert!(max_depth >= 3 && wait_count > 0, "the depth is {max_depth}, and {wait_count} calls have waited");
}

#[test]
fn standard_table_matches_model() {
    check_interleavings(TableKind::Standard, 6);
}

#[test]
fn scalable_table_matches_model() {
    check_interleavings(TableKind::Scalable, 4);
}

#[test]
fn counting_table_matches_model() {
    check_interleavings(TableKind::Counting, 8);
}

#[test]
fn expiring_table_matches_model() {
    check_interleavings(TableKind::Expiring, 16);
}
