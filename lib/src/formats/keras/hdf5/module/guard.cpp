// The layouts are those of the HDF5 File Format Specification, sections III and IV.
#include "formats/keras/hdf5/module/guard.h"

#include <bit>
#include <set>
#include <vector>

namespace ckpt::hdf5 {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

constexpr uint64_t kNoAddress = UINT64_MAX;

// Returns the size of one element.
uint64_t skip_datatype(Fields& in, int depth = 0) {
  const uint64_t first = in.number<uint32_t>();
  const uint64_t version = first >> 4 & 15;
  const uint64_t members = first >> 8 & 0xFFFF;
  const uint64_t name_unit = version < 3 ? 8 : 1;
  const uint64_t size = in.number<uint32_t>();
  in.require(size > 0 && size <= kLargestPart && depth < 16);
  switch (first & 15) {
    case H5T_INTEGER:
    case H5T_BITFIELD: in.take(4); break;
    case H5T_FLOAT: in.take(12); break;
    case H5T_TIME: in.take(2); break;
    case H5T_OPAQUE: in.take(members & 0xFF); break;
    case H5T_COMPOUND:
      for (uint64_t i = 0; i < members; ++i) {
        in.skip_name(name_unit);
        in.take(version == 1   ? 32
                : version == 2 ? 4
                               : divide_up(static_cast<unsigned>(std::bit_width(size)), 8));
        skip_datatype(in, depth + 1);
      }
      break;
    case H5T_ENUM:
      in.require(skip_datatype(in, depth + 1) == size);
      for (uint64_t i = 0; i < members; ++i) in.skip_name(name_unit);
      in.take(members * size);
      break;
    case H5T_VLEN:
      in.require(size == kReferenceBytes);
      skip_datatype(in, depth + 1);
      break;
    case H5T_ARRAY: {
      const uint64_t rank = in.number<uint8_t>();
      in.take(version < 3 ? 3 + 8 * rank : 4 * rank);
      skip_datatype(in, depth + 1);
      break;
    }
    default: break;
  }
  return size;
}

// Returns the number of elements.
uint64_t skip_dataspace(Fields in) {
  const uint64_t version = in.number<uint8_t>();
  const uint64_t rank = in.number<uint8_t>();
  const bool has_limits = (in.number<uint8_t>() & 1) != 0;
  const bool is_null = in.number<uint8_t>() == H5S_NULL && version > 1;
  in.take(version == 1 ? 4 : 0);
  uint64_t count = is_null ? 0 : 1;
  for (uint64_t i = 0; i < rank; ++i)
    in.require(!__builtin_mul_overflow(count, in.number<uint64_t>(), &count));
  in.take(has_limits ? 8 * rank : 0);
  return count;
}

void skip_attribute(Fields in) {
  const uint64_t version = in.number<uint8_t>();
  const bool is_shared = in.number<uint8_t>() != 0 && version > 1;
  const uint64_t sizes[] = {in.number<uint16_t>(), in.number<uint16_t>(), in.number<uint16_t>()};
  in.take(version == 3 ? 1 : 0);
  const auto part = [&](int i) {
    return Fields(in.take(round_up(sizes[i], version == 1 ? 8 : 1)), "attribute");
  };
  part(0).skip_name(1);
  if (is_shared) return;
  Fields type = part(1);
  const uint64_t size = skip_datatype(type);
  const uint64_t count = skip_dataspace(part(2));
  in.require(count <= in.size() / size);
}

void skip_fill_value(Fields in) {
  const uint64_t version = in.number<uint8_t>();
  const bool has_value = version < 3 ? in.take(3)[2] != 0 : (in.number<uint8_t>() & 0x20) != 0;
  if (!has_value) return;
  const uint64_t size = in.number<uint32_t>();
  in.take(size == UINT32_MAX ? 0 : size);
}

std::vector<uint64_t> filters_in(Fields in) {
  const bool is_old = in.number<uint8_t>() == 1;
  const uint64_t count = in.number<uint8_t>();
  in.take(is_old ? 6 : 0);
  in.require(count <= H5Z_MAX_NFILTERS);
  std::vector<uint64_t> filters(count);
  for (uint64_t& filter : filters) {
    filter = in.number<uint16_t>();
    const bool has_name = filter >= H5Z_FILTER_RESERVED || is_old;
    const uint64_t name_size = has_name ? in.number<uint16_t>() : 0;
    in.take(2);
    const uint64_t values = in.number<uint16_t>();
    in.require(name_size == 0 || in.take(name_size).ends_with('\0'));
    in.take(4 * round_up(values, is_old ? 2 : 1));
  }
  return filters;
}

class ObjectGuard {
 public:
  explicit ObjectGuard(const RawFile& file) : file_(file) {}

  bool check(uint64_t address) {
    const std::string prefix = file_.read(address, 16, kHeader);
    if (prefix.starts_with("OHDR")) return false;
    blocks_.emplace_back(address + 16, load<uint32_t>(&prefix[8]));
    while (!blocks_.empty()) {
      const auto [start, size] = blocks_.back();
      blocks_.pop_back();
      const std::string block = read_once(start, size, kHeader);
      for (Fields in(block, kHeader); in.size() > 0;) {
        const uint64_t type = in.number<uint16_t>();
        const uint64_t length = in.number<uint16_t>();
        const bool is_shared = (in.number<uint32_t>() & 2) != 0;
        const Fields message(in.take(length), kHeader);
        if (!is_shared || type > kAttribute || type == kLayout) check_message(type, message);
        if (is_shared && type == kFilters) has_shared_filters_ = true;
      }
    }
    if (chunk_tree_ == kNoAddress) return true;
    require_intact(element_size_ == 0 || element_size_ == chunk_.back(), kHeader);
    check_tree(chunk_tree_, 256);
    return true;
  }

 private:
  static constexpr const char* kHeader = "object header";
  enum MessageType : uint8_t {
    kDataspace = 1,
    kDatatype = 3,
    kOldFillValue = 4,
    kFillValue = 5,
    kLayout = 8,
    kFilters = 11,
    kAttribute = 12,
    kContinuation = 16,
    kSymbolTable = 17,
  };

  std::string read_once(uint64_t address, uint64_t size, const char* part) {
    require_intact(seen_.insert(address).second, part);
    return file_.read(address, size, part);
  }

  void check_message(uint64_t type, Fields in) {
    switch (type) {
      case kDataspace: skip_dataspace(in); break;
      case kDatatype: element_size_ = skip_datatype(in); break;
      case kOldFillValue: in.take(in.number<uint32_t>()); break;
      case kFillValue: skip_fill_value(in); break;
      case kLayout: check_layout(in); break;
      case kFilters: filters_ = filters_in(in); break;
      case kAttribute: skip_attribute(in); break;
      case kContinuation: {
        const uint64_t start = in.number<uint64_t>();
        blocks_.emplace_back(start, in.number<uint64_t>());
        break;
      }
      case kSymbolTable:
        check_tree(in.number<uint64_t>(), 256);
        check_name_heap(in.number<uint64_t>());
        break;
      default: break;
    }
  }

  void check_layout(Fields in) {
    const uint64_t version = in.number<uint8_t>();
    if (version < 3) refuse("its layout is from before HDF5 1.6.3, which is not supported");
    const uint64_t kind = in.number<uint8_t>();
    if (kind == H5D_COMPACT) in.take(in.number<uint16_t>());
    if (kind != H5D_CHUNKED || version != 3) return;
    chunk_.resize(in.number<uint8_t>());
    chunk_tree_ = in.number<uint64_t>();
    for (uint64_t& size : chunk_) {
      size = in.number<uint32_t>();
      in.require(!__builtin_mul_overflow(chunk_bytes_, size, &chunk_bytes_));
    }
    in.require(chunk_.size() > 1 && chunk_bytes_ > 0);
  }

  // Of a group's members or of a dataset's chunks.
  void check_tree(uint64_t address, uint64_t level_above) {
    constexpr uint64_t kPrefix = 24;
    const std::string prefix = read_once(address, kPrefix, "B-tree");
    const bool has_chunks = prefix[4] == 1;
    const uint64_t level = load<uint8_t>(&prefix[5]);
    const uint64_t key_size = has_chunks ? 8 + 8 * chunk_.size() : 8;
    const std::string entries =
        file_.read(address + kPrefix, load<uint16_t>(&prefix[6]) * (key_size + 8), "B-tree");
    Fields in(entries, "B-tree");
    in.require(prefix.starts_with("TREE") && level < level_above);
    while (in.size() > 0) {
      Fields key(in.take(key_size), "B-tree");
      const uint64_t child = in.number<uint64_t>();
      if (level > 0) check_tree(child, level);
      if (level > 0 || !has_chunks) continue;
      const uint64_t size = key.number<uint32_t>();
      key.require(fits_chunk(size, key.number<uint32_t>()));
      for (const uint64_t step : chunk_) key.require(key.number<uint64_t>() % step == 0);
    }
  }

  // `skipped` has a bit for each filter that was not applied, as shuffling never is to strings.
  bool fits_chunk(uint64_t size, uint64_t skipped) const {
    uint64_t plain_size = chunk_bytes_;
    bool is_packed = has_shared_filters_;
    for (std::size_t i = 0; i < filters_.size(); ++i) {
      if ((skipped >> i & 1) != 0 || filters_[i] == H5Z_FILTER_SHUFFLE) continue;
      if (filters_[i] == H5Z_FILTER_FLETCHER32) {
        plain_size += 4;
      } else {
        is_packed = true;
      }
    }
    return is_packed ? size >= 4 && size <= file_.size() : size == plain_size;
  }

  void check_name_heap(uint64_t address) {
    const std::string prefix = file_.read(address, 32, "heap");
    const std::string heap =
        file_.read(load<uint64_t>(&prefix[24]), load<uint64_t>(&prefix[8]), "heap");
    constexpr uint64_t kEndOfList = 1;
    constexpr uint64_t kFreeBlock = 16;
    uint64_t left = heap.size() / kFreeBlock;
    for (auto at = load<uint64_t>(&prefix[16]); at != kEndOfList; at = load<uint64_t>(&heap[at]))
      require_intact(left-- > 0 && at <= heap.size() - kFreeBlock, "heap");
  }

  const RawFile& file_;
  // Those of the header that are still to come.
  std::vector<std::pair<uint64_t, uint64_t>> blocks_;
  std::set<uint64_t> seen_;
  std::vector<uint64_t> filters_;
  bool has_shared_filters_ = false;  // Then they are listed elsewhere.
  uint64_t chunk_tree_ = kNoAddress;
  uint64_t element_size_ = 0;    // Unless the type is shared.
  std::vector<uint64_t> chunk_;  // Its shape, and then the size of an element.
  uint64_t chunk_bytes_ = 1;
};

}  // namespace

bool guard_object(const RawFile& file, std::uint64_t address) {
  return ObjectGuard(file).check(address);
}

}  // namespace ckpt::hdf5
