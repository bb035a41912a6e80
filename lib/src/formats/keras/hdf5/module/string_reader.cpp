#include "formats/keras/hdf5/module/string_reader.h"

namespace ckpt::hdf5 {
namespace {

/// While it lives, HDF5 can "convert" strings of variable length to `type`, which leaves their
/// references as they are stored.
class RawReferences {
 public:
  explicit RawReferences(hid_t strings) {
    checked(H5Tset_tag(type_, kName));
    checked(H5Tregister(H5T_PERS_SOFT, kName, strings, type_, keep));
  }
  RawReferences(const RawReferences&) = delete;
  RawReferences& operator=(const RawReferences&) = delete;
  ~RawReferences() { H5Tunregister(H5T_PERS_SOFT, kName, -1, -1, keep); }

  hid_t type() const { return type_; }

 private:
  static constexpr const char* kName = "ckpt reference";

  static herr_t keep(hid_t from, hid_t to, H5T_cdata_t* state, std::size_t, std::size_t,
                     std::size_t, void*, void*, hid_t) {
    if (state->command != H5T_CONV_INIT) return 0;
    // h5py's own conversions are between the same classes.
    return H5Tget_size(from) == kReferenceBytes && H5Tget_size(to) == kReferenceBytes ? 0 : -1;
  }

  Handle type_{H5Tcreate(H5T_OPAQUE, kReferenceBytes)};
};

}  // namespace

// Many strings can refer to the same bytes, and a chunk can inflate.
void StringReader::spend(std::uint64_t count, std::uint64_t width) {
  if (width == 0 || count > bytes_left_ / width)
    refuse("its strings take over 4 times the file's size", ErrorKind::limit);
  bytes_left_ -= count * width;
}

std::string_view StringReader::follow(Fields reference) {
  const std::uint64_t length = reference.number<std::uint32_t>();
  const std::uint64_t address = reference.number<std::uint64_t>();
  if (address == 0) return {};
  if (address != heap_address_) {
    const std::string prefix = file_.read(address, 16, "heap");
    require_intact(prefix.starts_with("GCOL\1"), "heap");
    heap_items_.clear();
    heap_ = file_.read(address, load<std::uint64_t>(&prefix[8]), "heap");
    heap_address_ = address;
    Fields in(heap_, "heap");
    for (in.take(prefix.size()); in.size() >= 16;) {
      const std::uint64_t index = in.number<std::uint16_t>();
      if (index == 0) break;  // The rest is free.
      in.take(6);
      const std::uint64_t size = in.number<std::uint64_t>();
      heap_items_[index] = in.take(size);
      in.take(round_up(size, 8) - size);
    }
  }
  const auto item = heap_items_.find(reference.number<std::uint32_t>());
  reference.require(item != heap_items_.end() && item->second.size() == length);
  spend(length, 1);
  return item->second;
}

Strings StringReader::read(hid_t type, std::uint64_t count, const Read& read_as) {
  if (count == 0) return {};
  const bool is_variable = checked(H5Tis_variable_str(type)) > 0;
  const std::size_t width = is_variable ? kReferenceBytes : H5Tget_size(type);
  spend(count, width);
  std::string stored(count * width, '\0');
  if (is_variable) {
    const RawReferences references(type);
    checked(read_as(references.type(), stored.data()));
  } else {
    checked(read_as(type, stored.data()));
  }
  Strings strings;
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::string_view each = std::string_view(stored).substr(i * width, width);
    strings.emplace_back(is_variable ? follow({each, "string"})
                                     : each.substr(0, each.find_last_not_of('\0') + 1));
  }
  return strings;
}

}  // namespace ckpt::hdf5
