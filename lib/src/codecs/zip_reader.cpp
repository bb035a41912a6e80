#include "codecs/zip_reader.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/cursor.h"
#include "codecs/zip_format.h"
#include "codecs/zip_headers.h"
#include "codecs/zip_listing.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "storage/remote/reading/prefetch.h"
#include "storage/remote/remote_file.h"

namespace ckpt {
namespace {

struct Directory {
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
  std::uint64_t closing_size = 0;  ///< Of the records that follow it.
  std::uint64_t end = 0;           ///< Of the last of those.
  bool zip64_record_apart = false;
};

/// A part of the file that the directory accounts for.
struct Extent {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

constexpr std::size_t kEndSize = 22;
constexpr std::size_t kLocatorSize = 20;

std::size_t end_record_in(const std::string& tail) {
  return tail.size() < kEndSize ? std::string::npos : tail.rfind(zip::kEnd, tail.size() - kEndSize);
}

// The record that ends the directory may be followed by a long comment, but seldom is.
std::string tail_of(const Source& file) {
  const auto last = [&](std::uint64_t most) {
    const std::uint64_t size = std::min(file.size(), most);
    return read_string(file, file.size() - size, size);
  };
  if (reads_remotely(file)) {
    std::string tail = last(kKiB);
    const std::size_t end = end_record_in(tail);
    if (end != std::string::npos && end >= kLocatorSize) return tail;
  }
  return last(kLocatorSize + kEndSize + 0xFFFF);
}

Directory find_directory(const Source& file) {
  const std::string tail = tail_of(file);
  const std::size_t end = end_record_in(tail);
  if (end == std::string::npos) {
    fail_truncated("the zip file ends at byte {} without its directory", file.size());
  }
  const std::uint64_t last = file.size() - tail.size() + end + kEndSize;
  if (end < kLocatorSize || tail.compare(end - kLocatorSize, 4, zip::kEnd64Locator) != 0) {
    return {load<std::uint16_t>(&tail[end + 10]), load<std::uint32_t>(&tail[end + 12]),
            load<std::uint32_t>(&tail[end + 16]), kEndSize, last};
  }
  const auto record_offset = load<std::uint64_t>(&tail[end - 12]);
  const std::string record = read_string(file, record_offset, 56);
  if (!record.starts_with(zip::kEnd64))
    fail_damaged("the zip64 directory is not where it should be");
  const std::uint64_t closing_size = record.size() + kLocatorSize + kEndSize;
  return {load<std::uint64_t>(&record[32]),
          load<std::uint64_t>(&record[40]),
          load<std::uint64_t>(&record[48]),
          closing_size,
          last,
          record_offset + closing_size != last};
}

void apply_zip64_extra(std::string_view extras, ZipEntry& entry) {
  while (extras.size() >= 4) {
    const auto id = load<std::uint16_t>(extras.data());
    std::string_view field = extras.substr(4, load<std::uint16_t>(&extras[2]));
    extras.remove_prefix(4 + field.size());
    if (id != zip::kZip64Extra) continue;
    for (std::uint64_t* number : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*number != zip::kSeeZip64 || field.size() < 8) continue;
      *number = load<std::uint64_t>(field.data());
      field.remove_prefix(8);
    }
  }
}

ZipEntry read_entry(Cursor& directory) {
  const std::string fixed(directory.take(46));
  if (!fixed.starts_with(zip::kCentralHeader)) fail_damaged("the zip directory is corrupt");
  ZipEntry entry{std::string(directory.take(load<std::uint16_t>(&fixed[28]))),
                 load<std::uint16_t>(&fixed[8]),
                 load<std::uint16_t>(&fixed[10]),
                 load<std::uint32_t>(&fixed[16]),
                 load<std::uint32_t>(&fixed[20]),
                 load<std::uint32_t>(&fixed[24]),
                 load<std::uint32_t>(&fixed[42])};
  // The attributes end with a file's mode, if the zip was made on Unix.
  constexpr char kUnix = 3;
  entry.is_link = fixed[5] == kUnix && S_ISLNK(load<std::uint16_t>(&fixed[40]));
  apply_zip64_extra(directory.take(load<std::uint16_t>(&fixed[30])), entry);
  directory.take(load<std::uint16_t>(&fixed[32]));
  return entry;
}

/// Finds the data of each member, in the directory's order.
class MemberLocator {
 public:
  MemberLocator(SourcePtr file, const Directory& directory) : file_(std::move(file)) {
    if (!reads_remotely(*file_)) return;
    prefetch(*file_, {directory.offset, directory.offset + directory.size});
    // Damage is left to be met in its turn.
    damage_in([&] {
      for (Cursor in(slice(file_, directory.offset, directory.size)); in.remaining() > 0;)
        entries_.push_back(read_entry(in));
    });
    if (file_->size() > 2 * kRemoteHeadSize)
      damage_in([&] { deferred_ = defer_members(file_, entries_, directory.offset); });
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (!is_deferred(i)) others_.push_back(&entries_[i]);
    }
    ahead_.emplace(true, others_.size(), [this](std::size_t item, const Prefetcher::Want& want) {
      const ZipEntry& entry = *others_[item];
      want(file_, {entry.header_offset, entry.header_offset + checked_header_size(entry)});
    });
  }
  MemberLocator(const MemberLocator&) = delete;
  MemberLocator& operator=(const MemberLocator&) = delete;

  StoredMember next(const ZipEntry& entry) {
    const std::size_t index = count_++;
    if (is_deferred(index)) return std::move(deferred_[index]);
    if (ahead_) ahead_->reach(others_read_++);
    return locate_member(file_, entry);
  }

 private:
  bool is_deferred(std::size_t index) const {
    return index < deferred_.size() && deferred_[index].bytes;
  }

  SourcePtr file_;
  std::vector<ZipEntry> entries_;
  std::vector<StoredMember> deferred_;
  std::vector<const ZipEntry*> others_;
  std::optional<Prefetcher> ahead_;
  std::size_t count_ = 0;
  std::size_t others_read_ = 0;
};

SourcePtr data_of(MemberLocator& locator, const ZipEntry& entry,
                  const std::shared_ptr<InflationSpool>& spool, std::vector<Extent>& extents) {
  if ((entry.flags & 1) != 0) fail_unsupported("the zip member {} is encrypted", quote(entry.name));
  StoredMember stored = locator.next(entry);
  extents.push_back(
      {entry.header_offset, stored.start + entry.stored_size + kLongestZipDescriptor});
  if (entry.method == zip::kDeflated) return inflated(std::move(stored.bytes), entry.size, spool);
  if (entry.method != zip::kStored) {
    fail_unsupported(
        "the zip member {} uses compression method {}; only stored and deflated are read",
        quote(entry.name), entry.method);
  }
  if (entry.size != entry.stored_size)
    fail_damaged("the zip member {} has two sizes", quote(entry.name));
  return std::move(stored.bytes);
}

std::uint64_t bytes_outside(std::vector<Extent> extents, std::uint64_t file_size) {
  if (!std::ranges::is_sorted(extents, {}, &Extent::begin))
    std::ranges::sort(extents, {}, &Extent::begin);
  extents.push_back({file_size, file_size});
  std::uint64_t outside = 0;
  std::uint64_t end = 0;
  for (const Extent& extent : extents) {
    outside += extent.begin - std::min(extent.begin, end);
    end = std::max(end, extent.end);
  }
  return outside;
}

}  // namespace

void ZipMember::require_modest_inflation() const {
  if (data->size() <= limits::most_grown_from(stored_size)) return;
  fail(ErrorKind::limit,
       "the zip member {} inflates from {} to {}, over the limit of {} times for what is not "
       "tensor data",
       quote(name), format_size(stored_size), format_size(data->size()), limits::kGrowth);
}

void ZipMember::check() const {
  if (checksum) checksum->check();
}

bool ZipArchive::starts_like_zip(std::string_view head) {
  return head.starts_with(zip::kLocalHeader) || head.starts_with(zip::kEnd);
}

ZipListing list_zip(const SourcePtr& file, const std::string& path) {
  ZipListing listing;
  const auto shared_path = path.empty() ? nullptr : std::make_shared<const std::string>(path);
  const Directory directory = find_directory(*file);
  const auto spool = std::make_shared<InflationSpool>();
  Cursor cursor(slice(file, directory.offset, directory.size));
  MemberLocator locator(file, directory);
  std::vector<Extent> extents;
  std::uint64_t count = 0;
  std::uint64_t stored_bytes = 0;
  for (; cursor.remaining() > 0; ++count) {
    const ZipEntry entry = read_entry(cursor);
    ZipMember member{entry.name, data_of(locator, entry, spool, extents), nullptr,
                     entry.stored_size, entry.is_link};
    if (entry.name.ends_with('/') && entry.size == 0) continue;
    stored_bytes += entry.stored_size;
    if (stored_bytes > file->size()) fail_damaged("zip members overlap");
    if (entry.crc != 0) {
      member.data = member.checksum =
          std::make_shared<ChecksummedSource>(member.data, entry.crc, entry.name, shared_path);
    }
    listing.members.push_back(std::move(member));
  }
  // Some writers let the 16-bit count wrap around.
  if (count % 0x10000 != directory.count % 0x10000 && directory.count != 0xFFFF) {
    fail_damaged("the zip directory lists {} members where it promises {}", count, directory.count);
  }
  listing.end = directory.end;
  extents.push_back({directory.offset, directory.offset + directory.size + directory.closing_size});
  listing.unambiguous = extents.back().end == directory.end && !directory.zip64_record_apart;
  listing.unread_bytes = bytes_outside(std::move(extents), file->size());
  return listing;
}

ZipArchive::ZipArchive(const SourcePtr& file, const std::string& path) {
  ZipListing listing = list_zip(file, path);
  members_ = std::move(listing.members);
  unread_bytes_ = listing.unread_bytes;
  index_names();
}

ZipArchive::ZipArchive(std::vector<ZipMember> unpacked) : members_(std::move(unpacked)) {
  index_names();
}

void ZipArchive::index_names() {
  by_name_ = HashIndex(members_.size());
  for (std::size_t i = 0; i < members_.size(); ++i) {
    const std::string_view name = members_[i].name;
    const auto is_same = [&](std::size_t other) { return members_[other].name == name; };
    if (by_name_.add(std::hash<std::string_view>()(name), i, is_same) != i)
      fail_damaged("two zip members are named {}", quote(name));
  }
}

const ZipMember* ZipArchive::find(std::string_view name) const {
  const auto found = by_name_.find(std::hash<std::string_view>()(name),
                                   [&](std::size_t each) { return members_[each].name == name; });
  return found ? &members_[*found] : nullptr;
}

std::vector<std::shared_ptr<const ChecksummedSource>> ZipArchive::checksums() const {
  std::vector<std::shared_ptr<const ChecksummedSource>> all;
  for (const ZipMember& member : members_) {
    if (member.checksum) all.push_back(member.checksum);
  }
  return all;
}

}  // namespace ckpt
