// This file is compiled without RTTI, as LevelDB is.
#include "formats/tensorflow/table.h"

#include <leveldb/env.h>
#include <leveldb/options.h>
#include <leveldb/table.h>
#include <snappy.h>

#include <exception>
#include <memory>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"
#include "model/tensor.h"

namespace ckpt {
namespace {

constexpr std::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr std::uint64_t kFooterBytes = 48;
constexpr std::uint64_t kTrailerBytes = 5;  // After each block: how it is compressed, and its CRC.
constexpr std::uint64_t kLargestBlock = 16 * kMiB;  // TensorFlow cuts them at 256 KiB.

void require_sound(bool is_sound) {
  if (!is_sound) fail_damaged("a block of the index is malformed");
}

void require_modest_block(std::uint64_t size) {
  if (size <= kLargestBlock) return;
  fail(ErrorKind::limit, "a block of the index has {}, over the limit of {}", format_size(size),
       format_size(kLargestBlock));
}

std::uint64_t take_varint(std::string_view& bytes, int bits) {
  std::uint64_t number = 0;
  for (int shift = 0;; shift += 7) {
    require_sound(!bytes.empty() && shift < bits);
    const auto byte = static_cast<unsigned char>(bytes[0]);
    bytes.remove_prefix(1);
    number |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
}

/// LevelDB allocates what a size in the file asks for, and adds lengths that can overflow. So this
/// checks those of each block before it hands the block over.
class CheckedTableFile final : public leveldb::RandomAccessFile {
 public:
  explicit CheckedTableFile(const Source& file) : file_(file) {}

  leveldb::Status Read(std::uint64_t offset, std::size_t size, leveldb::Slice* result,
                       char* scratch) const override {
    try {
      check_range(file_, offset, size);
      file_.read(offset, {reinterpret_cast<std::byte*>(scratch), size});
      // The footer comes first, and then the block that lists the others.
      const int turn = reads_ < 2 ? reads_++ : 2;
      turn == 0 ? check_footer({scratch, size}) : check_block({scratch, size}, turn == 1);
      *result = {scratch, size};
      return {};
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      return leveldb::Status::IOError("");
    }
  }

  void require(const leveldb::Status& status) const {
    if (failure_) std::rethrow_exception(failure_);
    if (!status.ok()) fail_damaged("the index is damaged: {}", printable(status.ToString()));
  }

 private:
  // The place of a block, which starts at `first` or later. Returns its end.
  std::uint64_t take_place(std::string_view& bytes, std::uint64_t first) const {
    const std::uint64_t offset = take_varint(bytes, 64);
    const std::uint64_t size = take_varint(bytes, 64);
    require_sound(offset >= first && offset <= file_.size() && size <= file_.size() - offset);
    require_modest_block(size);
    return offset + size + kTrailerBytes;
  }

  void check_footer(std::string_view footer) const { take_place(footer, take_place(footer, 0)); }

  void check_block(std::string_view stored, bool lists_blocks) const {
    std::string_view block = stored.substr(0, stored.size() - kTrailerBytes);
    std::string unpacked;
    if (stored[block.size()] == leveldb::kSnappyCompression) {
      std::size_t size = 0;
      require_sound(snappy::GetUncompressedLength(block.data(), block.size(), &size));
      require_modest_block(size);
      require_sound(snappy::Uncompress(block.data(), block.size(), &unpacked));
      block = unpacked;
    }
    // It ends with the offsets of the entries that share nothing with the key before, and their
    // count.
    require_sound(block.size() >= 8);
    const std::uint64_t offsets = load<std::uint32_t>(&block[block.size() - 4]);
    require_sound(offsets > 0 && offsets < block.size() / 4);
    const std::size_t end = block.size() - 4 * (offsets + 1);
    require_sound(load<std::uint32_t>(&block[end]) == 0);
    std::uint64_t listed = 0;
    for (std::string_view entries = block.substr(0, end); !entries.empty();) {
      take_varint(entries, 32);
      const std::uint64_t key_size = take_varint(entries, 32);
      const std::uint64_t value_size = take_varint(entries, 32);
      require_sound(key_size + value_size <= entries.size());
      std::string_view value = entries.substr(key_size, value_size);
      if (lists_blocks) listed = take_place(value, listed);
      entries.remove_prefix(key_size + value_size);
    }
  }

  const Source& file_;
  mutable int reads_ = 0;
  mutable std::exception_ptr failure_;
};

}  // namespace

bool ends_like_table(const Source& file) {
  return file.size() >= kFooterBytes &&
         read_string(file, file.size() - kTableMagic.size(), kTableMagic.size()) == kTableMagic;
}

void read_table(const Source& file, const TableVisitor& visit) {
  if (!ends_like_table(file)) fail_truncated("the index does not end as a LevelDB table does");
  CheckedTableFile checked(file);
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* opened = nullptr;
  const leveldb::Status status = leveldb::Table::Open(options, &checked, file.size(), &opened);
  const std::unique_ptr<leveldb::Table> table(opened);
  checked.require(status);

  leveldb::ReadOptions reading;
  reading.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> entry(table->NewIterator(reading));
  std::uint64_t key_bytes = 0;
  for (entry->SeekToFirst(); entry->Valid(); entry->Next()) {
    checked.require(entry->status());  // It would go on past a damaged block.
    key_bytes += entry->key().size();
    if (key_bytes > limits::most_grown_from(file.size()))
      fail(ErrorKind::limit, "the index's keys take over {} times its size", limits::kGrowth);
    visit({entry->key().data(), entry->key().size()},
          {entry->value().data(), entry->value().size()});
  }
  checked.require(entry->status());
}

}  // namespace ckpt
