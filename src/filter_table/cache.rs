//! The nodes that a call site caches between rows, and the conditions under which they stay valid.

use std::mem::ManuallyDrop;

use pg_sketch_core::Result;
use pg_sketch_core::memory::AllocatorRef;
use pg_sketch_core::table::NodeCache;
use pgrx::pg_sys::{self, Oid};

use super::snapshot::RegisteredSnapshot;
use crate::ffi;
use crate::pg::call::CallInfo;
use crate::pg::executor::get_work_mem_bytes;
use crate::pg::server;
use crate::pg::{compat, memory};

/// While two calls have equal keys, the transaction has neither modified a row nor rolled back between them.
#[derive(Clone, Copy, PartialEq)]
pub struct CacheValidityKey {
    table_oid: Oid,
    transaction_id: pg_sys::LocalTransactionId,
    subtransaction_id: pg_sys::SubTransactionId,
    command_id: pg_sys::CommandId,
    /// A snapshot's `xmax`, and its counts of running transactions and subtransactions. For one `xmax` the running set
    /// only shrinks, so equal values mean that no other transaction has ended.
    running_set: (pg_sys::TransactionId, u32, i32),
}

impl CacheValidityKey {
    pub fn from_current_command(table_oid: Oid, snapshot: &RegisteredSnapshot) -> Self {
        let &pg_sys::SnapshotData { xmax, xcnt, subxcnt, .. } = snapshot.data();
        Self {
            table_oid,
            transaction_id: compat::get_local_transaction_id(),
            subtransaction_id: server::GetCurrentSubTransactionId(),
            command_id: server::GetCurrentCommandId(false),
            running_set: (xmax, xcnt, subxcnt),
        }
    }

    /// Keeps the key valid after a writer's commands, whose changes the writer has applied to its cache.
    pub fn advance_command_id(&mut self) {
        self.command_id = server::GetCurrentCommandId(false);
    }
}

/// The state that one call site keeps for its filter table argument.
pub struct TableCallCache<'a> {
    /// Holds `node_cache` and each call's temporary allocations, so a reset also frees what an error has leaked.
    context: pg_sys::MemoryContext,
    validity_key: Option<CacheValidityKey>,
    node_cache: ManuallyDrop<NodeCache<'a>>,
}

impl<'a> TableCallCache<'a> {
    /// # Safety
    /// Slot `cache_slot` of the call site's cache only ever holds a `Self`, and is not borrowed.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn get_or_init(call: &'a CallInfo, cache_slot: usize) -> Result<&'a mut Self> {
        let create_cache = |_| {
            // SAFETY: the call site's context outlives `call`, and so does its child `context`. Only `revalidate`
            // resets `context`, when no allocation in it is in use.
            let (context, allocator) = unsafe {
                let context = memory::create_child_context(call.call_site_context(), c"filter table");
                (context, memory::as_allocator(context))
            };
            Ok(Self { context, validity_key: None, node_cache: new_node_cache(allocator) })
        };
        // SAFETY: `cache_slot` holds a `Self` and is not borrowed, by this function's contract. All memory that `Self`
        // owns is freed with the call site's context.
        unsafe { call.get_or_init_cached(cache_slot, create_cache) }
    }

    /// Clears the cache unless it was filled under `current_key`. Returns the cache and its stored key, which a writer
    /// advances past its own commands.
    pub fn revalidate(
        &'a mut self,
        current_key: CacheValidityKey,
    ) -> (&'a mut NodeCache<'a>, &'a mut CacheValidityKey) {
        if self.validity_key != Some(current_key) {
            self.node_cache = new_node_cache(self.node_cache.allocator());
            // SAFETY: nothing references memory in `self.context`. The new `node_cache` is empty, and the allocator is
            // lent only by this method, which borrows `self` for the rest of the call, so every borrower has returned.
            unsafe { ffi!(MemoryContextReset(self.context)) };
        }
        (&mut self.node_cache, self.validity_key.insert(current_key))
    }
}

/// Returns an empty cache that is limited to `work_mem`.
fn new_node_cache(allocator: AllocatorRef<'_>) -> ManuallyDrop<NodeCache<'_>> {
    ManuallyDrop::new(NodeCache::new(get_work_mem_bytes(), allocator))
}
