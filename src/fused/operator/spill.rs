//! Temporary files for what does not fit in memory, partitioned by the hash of a key so that each file may fit.
//!
//! A file is a sequence of blocks, each with records of one kind. A record is a byte that indicates whether the record
//! has a NULL, then if so a byte for each column, and then the values that are not NULL.

use pg_sketch_core::Result;
use pg_sketch_core::memory::{AllocVec, grow_zeroed};

use crate::fused::batch::{BATCH_SIZE, Batch, BatchArray, Column, ColumnMapping, Vector};
use crate::pg::buffile::TemporaryFile;
use crate::pg::check_interrupts;
use crate::pg::executor::ExecutorContext;
use crate::pg::value::Value;

const BLOCK_BYTES: usize = 8000;
/// The memory of one partition: its block, and the buffer of its file.
const PARTITION_BYTES: usize = 24 << 10;
const WORD_BYTES: usize = size_of::<u64>();
/// A by-reference value follows its length, and is aligned to a word.
const LENGTH_BYTES: usize = size_of::<u32>();

/// The length of a block's records, and their encoded kind.
type BlockHeader = [[u8; size_of::<usize>()]; 2];

/// The kinds of record that an operator spills, and the columns of each.
pub trait SpillSchema<'q>: Copy {
    type Kind: Copy;

    fn get_columns(self, kind: Self::Kind) -> &'q [ColumnMapping];
    fn encode_kind(kind: Self::Kind) -> usize;
    fn decode_kind(code: usize) -> Self::Kind;
}

/// Divides an operator's memory between its own data and the buffers of its partitions.
#[derive(Clone, Copy)]
pub struct SpillBudget {
    pub limit_bytes: usize,
    /// The number of partitions of each spiller, which is a power of two.
    pub partition_count: usize,
}

impl SpillBudget {
    pub fn new(memory_bytes: usize, spiller_count: usize) -> Self {
        let buffer_bytes = memory_bytes / 16;
        let partition_count = 1 << (buffer_bytes / PARTITION_BYTES / spiller_count.max(1)).clamp(4, 64).ilog2();
        Self { limit_bytes: buffer_bytes * 15, partition_count }
    }
}

/// Writes records to their partitions. A partition keeps the order of its records.
pub struct Spiller<'q, S> {
    partitions: AllocVec<'q, Partition<'q>>,
    schema: S,
    /// The number of times that these records have been spilled before. Each depth partitions by other bits.
    depth: u32,
    executor: ExecutorContext<'q>,
}

struct Partition<'q> {
    file: Option<TemporaryFile<'q>>,
    file_bytes: usize,
    kind_code: usize,
    block: AllocVec<'q, u8>,
    /// The number of bytes of `block` that hold records.
    block_len: usize,
    /// The hash of the first record, and the bits in which the hash of any record differs from it.
    hash_summary: Option<(u64, u64)>,
}

impl<'q, S: SpillSchema<'q>> Spiller<'q, S> {
    /// `partition_count` is a power of two.
    pub fn new(partition_count: usize, depth: u32, schema: S, executor: ExecutorContext<'q>) -> Self {
        let create_partition = |_| Partition {
            file: None,
            file_bytes: 0,
            kind_code: 0,
            block: executor.collect([]),
            block_len: 0,
            hash_summary: None,
        };
        Self { partitions: executor.collect((0..partition_count).map(create_partition)), schema, depth, executor }
    }

    pub fn spill_rows(
        &mut self,
        kind: S::Kind,
        batch: Batch,
        rows: impl Iterator<Item = usize>,
        hashes: &BatchArray<u64>,
    ) {
        let columns: Vec<Column> =
            (0..self.schema.get_columns(kind).len()).map(|index| batch.get_column(index)).collect();
        let may_have_nulls = columns.iter().any(|column| column.vector().may_have_nulls);
        for row in rows.map(|row| row % BATCH_SIZE) {
            self.write_record(kind, hashes[row], may_have_nulls, |index| columns[index].get_value(row));
        }
    }

    /// None of `values` is an expanded object.
    pub fn spill_values(&mut self, kind: S::Kind, hash: u64, values: &[Option<Value>]) {
        self.write_record(kind, hash, true, |index| values[index]);
    }

    /// Returns the partitions that are not empty.
    pub fn finish(self) -> impl Iterator<Item = SpillFile<'q, S>> {
        self.partitions.into_iter().enumerate().filter_map(move |(partition_index, mut partition)| {
            partition.flush_block(self.executor);
            Some(SpillFile {
                file: partition.file?,
                is_rewound: false,
                partition_index,
                common_hash: partition.hash_summary.and_then(|(hash, differences)| (differences == 0).then_some(hash)),
                byte_count: partition.file_bytes,
                depth: self.depth + 1,
                schema: self.schema,
            })
        })
    }

    #[inline(always)]
    fn write_record<'v>(
        &mut self,
        kind: S::Kind,
        hash: u64,
        may_have_nulls: bool,
        get_value: impl Fn(usize) -> Option<Value<'v>>,
    ) {
        let mixed_hash = (hash.rotate_left(7 * self.depth) ^ u64::from(self.depth)).wrapping_mul(0xff51_afd7_ed55_8ccd);
        let partition_index = (mixed_hash >> 56) as usize & (self.partitions.len() - 1);
        let partition = &mut self.partitions[partition_index];
        if partition.block_len > BLOCK_BYTES || partition.kind_code != S::encode_kind(kind) {
            partition.flush_block(self.executor);
            partition.kind_code = S::encode_kind(kind);
        }
        let (first_hash, differences) = partition.hash_summary.get_or_insert((hash, 0));
        *differences |= *first_hash ^ hash;
        partition.encode_record(self.schema.get_columns(kind), may_have_nulls, get_value);
    }
}

impl<'q> Partition<'q> {
    #[inline(always)]
    fn encode_record<'v>(
        &mut self,
        columns: &[ColumnMapping],
        may_have_nulls: bool,
        get_value: impl Fn(usize) -> Option<Value<'v>>,
    ) {
        // An upper bound for all of a record but its by-reference values.
        let fixed_bytes = 1 + (1 + 2 * WORD_BYTES) * columns.len();
        let mut offset = self.block_len;
        let mut output = grow_block(&mut self.block, offset + fixed_bytes);

        let has_nulls = may_have_nulls && (0..columns.len()).any(|index| get_value(index).is_none());
        output[offset] = has_nulls.into();
        offset += 1;
        for index in (0..columns.len()).take_while(|_| has_nulls) {
            output[offset] = get_value(index).is_none().into();
            offset += 1;
        }
        for (index, column) in columns.iter().enumerate() {
            let Some(value) = get_value(index) else { continue };
            assert!(value.value_type().oid() == column.value_type.oid(), "a spilled value has the wrong type");
            let layout = column.value_type.layout();
            if layout.is_by_value() {
                output[offset..offset + WORD_BYTES].copy_from_slice(&value.bits().to_le_bytes());
                offset += layout.len() as usize;
            } else {
                let (bytes, start) = (value.as_bytes(), (offset + LENGTH_BYTES).next_multiple_of(WORD_BYTES));
                output = grow_block(&mut self.block, start + bytes.len() + fixed_bytes);
                output[offset..offset + LENGTH_BYTES].copy_from_slice(&(bytes.len() as u32).to_le_bytes());
                output[start..start + bytes.len()].copy_from_slice(bytes);
                offset = start + bytes.len();
            }
        }
        self.block_len = offset;
    }

    #[inline(never)]
    fn flush_block(&mut self, executor: ExecutorContext<'q>) {
        if self.block_len == 0 {
            return;
        }
        let file = self.file.get_or_insert_with(|| TemporaryFile::create(executor));
        check_interrupts();
        file.write_all([self.block_len, self.kind_code].map(usize::to_le_bytes).as_flattened());
        file.write_all(&self.block[..self.block_len]);
        self.file_bytes += size_of::<BlockHeader>() + std::mem::take(&mut self.block_len);
        if self.block.len() > 2 * BLOCK_BYTES {
            self.block = executor.collect([]);
        }
    }
}

#[inline(always)]
fn grow_block<'b>(block: &'b mut AllocVec<u8>, min_len: usize) -> &'b mut [u8] {
    if block.len() < min_len {
        block.reserve_exact(min_len.max(BLOCK_BYTES + 128) - block.len());
        grow_zeroed(block, block.capacity());
    }
    block
}

/// A complete partition.
pub struct SpillFile<'q, S> {
    file: TemporaryFile<'q>,
    schema: S,
    is_rewound: bool,
    pub partition_index: usize,
    /// `Some` if every record has the same hash, so that no further partitioning can divide them.
    pub common_hash: Option<u64>,
    pub byte_count: usize,
    /// The number of times that its records have been spilled.
    pub depth: u32,
}

impl<'q, S: SpillSchema<'q>> SpillFile<'q, S> {
    pub fn read_batches(
        mut self,
        executor: ExecutorContext<'q>,
        mut consume: impl FnMut(S::Kind, Batch) -> Result<()>,
    ) -> Result<()> {
        self.read_batches_while(executor, |kind, batch| consume(kind, batch).map(|()| true)).map(drop)
    }

    /// Reads on from the previous call, to the end of the block in which `consume` returns false. Returns whether the
    /// end of the file was reached.
    pub fn read_batches_while(
        &mut self,
        executor: ExecutorContext<'q>,
        mut consume: impl FnMut(S::Kind, Batch) -> Result<bool>,
    ) -> Result<bool> {
        if !std::mem::replace(&mut self.is_rewound, true) {
            self.file.rewind();
        }
        let mut should_continue = true;
        let mut vectors = executor.collect([]);
        let (mut block, mut header) = (executor.collect([]), BlockHeader::default());
        while should_continue && self.file.read_exact(header.as_flattened_mut()) {
            let [block_len, kind_code] = header.map(usize::from_le_bytes);
            let kind = S::decode_kind(kind_code);
            let columns = self.schema.get_columns(kind);
            vectors.resize_with(vectors.len().max(columns.len()), Vector::new);
            grow_zeroed(&mut block, block_len + WORD_BYTES);
            assert!(self.file.read_exact(&mut block[..block_len]), "a temporary file ends inside a block");
            let mut decoder = BlockDecoder { block: &block, offset: 0, block_len };
            while decoder.offset < block_len {
                check_interrupts();
                let row_count = decoder.decode_records(columns, &mut vectors);
                // SAFETY: `encode_record` checked each value against `columns`. By-reference values point into `block`,
                // at word-aligned offsets, and `block` does not change until `consume` returns.
                should_continue &= consume(kind, unsafe { Batch::new(row_count, &vectors, columns) })?;
            }
        }
        Ok(should_continue)
    }
}

struct BlockDecoder<'b> {
    /// The records, and then a word of padding.
    block: &'b [u8],
    block_len: usize,
    offset: usize,
}

impl BlockDecoder<'_> {
    /// Decodes up to `BATCH_SIZE` records, and returns their number.
    fn decode_records(&mut self, columns: &[ColumnMapping], vectors: &mut [Vector]) -> usize {
        let block = self.block;
        let read_word =
            |offset: usize| u64::from_le_bytes(*block[offset..].first_chunk().expect("the block is padded"));
        vectors.iter_mut().for_each(Vector::clear_nulls);
        let (mut row, mut offset) = (0, self.offset);
        while row < BATCH_SIZE && offset < self.block_len {
            let null_flags = &block[offset + 1..][..usize::from(block[offset]) * columns.len()];
            offset += 1 + null_flags.len();
            for (index, column) in columns.iter().enumerate() {
                let (vector, layout) = (&mut vectors[column.vector_index], column.value_type.layout());
                if null_flags.get(index) == Some(&1) {
                    vector.set_bits(row, None);
                } else if layout.is_by_value() {
                    vector.values[row] = layout.sign_extend(read_word(offset).into());
                    offset += layout.len() as usize;
                } else {
                    let start = (offset + LENGTH_BYTES).next_multiple_of(WORD_BYTES);
                    vector.values[row] = block[start..].as_ptr() as u64;
                    offset = start + read_word(offset) as u32 as usize;
                }
            }
            row += 1;
        }
        self.offset = offset;
        row
    }
}
