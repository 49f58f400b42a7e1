//! Advisory locks in PostgreSQL's lock manager, where a wait can be cancelled and an error releases the lock.

use pgrx::pg_sys::{self, Oid};

use crate::ffi;
use crate::pg::server;

/// The advisory lock functions of SQL put 1 or 2 in the last field of a lock tag, so they never conflict with this value.
const TAG_DISCRIMINATOR: u16 = u16::from_be_bytes(*b"sk");

/// An exclusive advisory lock, which is held until `release` or the end of the transaction.
pub struct AdvisoryLock(pg_sys::LOCKTAG);

impl AdvisoryLock {
    pub fn acquire(object_oid: Oid, sub_id: u32) -> Self {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: server::get_database_oid().to_u32(),
            locktag_field2: object_oid.to_u32(),
            locktag_field3: sub_id,
            locktag_field4: TAG_DISCRIMINATOR,
            locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
            locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
        };
        // SAFETY: every field of `tag` is initialized, and `LockAcquire` copies the tag.
        unsafe { ffi!(LockAcquire(&tag, pg_sys::ExclusiveLock as _, false, false)) };
        Self(tag)
    }

    pub fn release(self) {
        // SAFETY: `acquire` locked the tag `self.0` in this mode, and consuming `self` prevents a second release.
        unsafe { ffi!(LockRelease(&self.0, pg_sys::ExclusiveLock as _, false)) };
    }
}
