#include "formats/keras/hdf5/module/walk.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>

#include "formats/keras/hdf5/module/guard.h"
#include "formats/keras/hdf5/module/string_reader.h"
#include "formats/keras/hdf5/module/types.h"

namespace ckpt::hdf5 {
namespace {

constexpr std::uint64_t kLargestChunk = 32 << 20;
constexpr std::uint64_t kBestDeflateRatio = 1032;
constexpr std::size_t kLongestPath = 1024;  // It bounds the depth too.

struct Link {
  std::string name;
  H5L_type_t type;
  std::uint64_t address;
};

// Nothing may be thrown through HDF5.
template <class Work>
herr_t in_callback(Work&& work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception&) {
    return -1;
  }
}

std::vector<Link> links_in(hid_t group) {
  std::vector<Link> links;
  const auto add = [](hid_t, const char* name, const H5L_info_t* info, void* list) {
    std::uint64_t address = 0;
    std::memcpy(&address, &info->u, sizeof address);  // From 1.12 on, a token that starts with it.
    return in_callback([&] {
      static_cast<std::vector<Link>*>(list)->push_back({name, info->type, address});
    });
  };
  checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &links));
  return links;
}

Strings attribute_names(hid_t object) {
  Strings names;
  const auto add = [](hid_t, const char* name, const H5A_info_t*, void* list) {
    return in_callback([&] { static_cast<Strings*>(list)->emplace_back(name); });
  };
  checked(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &names));
  return names;
}

Shape shape_of(hid_t space) {
  if (H5Sget_simple_extent_type(space) == H5S_NULL)
    refuse("it has no shape, which is not supported");
  hsize_t sizes[H5S_MAX_RANK] = {};
  const int rank = checked(H5Sget_simple_extent_dims(space, sizes, nullptr));
  return {sizes, sizes + rank};
}

std::uint64_t product_of(const Shape& shape, std::uint64_t product = 1) {
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(product, static_cast<std::uint64_t>(size), &product))
      refuse("its shape is impossibly large", ErrorKind::damaged);
  }
  return product;
}

// Any other would make HDF5 load a plug-in, or is missing from some builds.
void require_known_filters(hid_t creation) {
  for (unsigned i = 0; i < static_cast<unsigned>(checked(H5Pget_nfilters(creation))); ++i) {
    char name[40] = "";
    const H5Z_filter_t filter =
        checked(H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, sizeof name, name, nullptr));
    if (filter != H5Z_FILTER_DEFLATE && filter != H5Z_FILTER_SHUFFLE &&
        filter != H5Z_FILTER_FLETCHER32)
      refuse("its HDF5 filter " + std::to_string(filter) + " (" + name + ") is not supported");
  }
}

void require_every_chunk(hid_t id, const Dataset& dataset) {
  std::vector<hsize_t> place(dataset.shape.size());
  for (std::size_t axis = place.size(); axis > 0;) {
    hsize_t size = 0;
    if (H5Dget_chunk_storage_size(id, place.data(), &size) < 0 || size == 0)
      refuse("some of its chunks were never written, or are lost");
    for (axis = place.size(); axis > 0; place[--axis] = 0) {
      place[axis - 1] += static_cast<hsize_t>(dataset.chunk[axis - 1]);
      if (place[axis - 1] < static_cast<hsize_t>(dataset.shape[axis - 1])) break;
    }
  }
}

// In a header whose checksum matches, a version that HDF5 does not know is no damage.
void blame_old_library(Failure& failure) {
  if (failure.cause.find(": bad version number for ") == std::string::npos) return;
  failure.kind = ErrorKind::unsupported;
  failure.cause = "it is in a newer form than HDF5 " + std::to_string(H5_VERS_MAJOR) + '.' +
                  std::to_string(H5_VERS_MINOR) +
                  ", which ckpt uses, can read; write the file with h5py's libver='earliest'";
}

class Walk {
 public:
  Walk(const RawFile& raw, const Wanted& wanted) : raw_(raw), wanted_(wanted), strings_(raw) {}

  void visit(hid_t parent, const Link& link, const std::string& path) {
    bool has_checksum = false;
    try {
      if (link.type != H5L_TYPE_HARD) {
        refuse(std::string("it is ") + (link.type == H5L_TYPE_SOFT ? "a soft" : "an external") +
               " link, which ckpt does not follow");
      }
      has_checksum = !guard_object(raw_, link.address);
      const Handle opened(H5Oopen(parent, link.name.c_str(), H5P_DEFAULT));
      const H5I_type_t kind = H5Iget_type(opened);
      if (kind == H5I_DATATYPE) return;
      Object& object = objects.emplace_back();
      object.path = path;
      object.identity = link.address;
      for (const std::string& name : attribute_names(opened))
        object.attributes[name] = attribute_values(opened, name);
      if (kind == H5I_DATASET) {
        object.dataset = describe_dataset(opened);
      } else if (!wanted_.just_root) {
        visit_members(opened, link.address, path);
      }
    } catch (Failure& failure) {
      if (!failure.path.empty()) throw;
      if (has_checksum) blame_old_library(failure);
      failure.path = path;
      throw;
    }
  }

  std::vector<Object> objects;

 private:
  void visit_members(hid_t group, std::uint64_t address, const std::string& path) {
    if (!groups_.insert(address).second) refuse("a second path to one group is not supported");
    for (const Link& link : links_in(group)) {
      if (link.name.empty() || link.name == "." || link.name.find('/') != std::string::npos)
        refuse("a group has a member with a malformed name", ErrorKind::damaged);
      if (path.size() + link.name.size() >= kLongestPath)
        refuse("a path is over the limit of " + std::to_string(kLongestPath) + " bytes",
               ErrorKind::limit);
      visit(group, link, path.empty() ? link.name : path + '/' + link.name);
    }
  }

  Strings attribute_values(hid_t object, const std::string& name) {
    if (std::ranges::none_of(wanted_.attributes,
                             [&](const std::string& start) { return name.starts_with(start); }))
      return {};
    const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
    const Handle type(H5Aget_type(attribute));
    const Handle space(H5Aget_space(attribute));
    if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_type(space) == H5S_NULL) return {};
    return strings_.read(type, product_of(shape_of(space)),
                         [&](hid_t as, void* out) { return H5Aread(attribute, as, out); });
  }

  // HDF5 would make up the values of what was never written.
  void find_data(hid_t id, hid_t space, std::size_t width, Dataset& dataset) const {
    const Handle creation(H5Dget_create_plist(id));
    const H5D_layout_t layout = H5Pget_layout(creation);
    if (layout == H5D_VIRTUAL) refuse("it is a virtual dataset, whose data may be in other files");
    if (checked(H5Pget_external_count(creation)) > 0)
      refuse("its data is in another file, which ckpt does not open");
    const std::uint64_t size = product_of(dataset.shape, width);
    dataset.chunk = dataset.shape;
    if (size == 0) return;
    const std::uint64_t stored = H5Dget_storage_size(id);
    if (stored == 0) refuse("its data was never written");
    if (layout != H5D_CHUNKED) {
      if (stored != size || stored > raw_.size())
        refuse("its data has another size than its shape gives", ErrorKind::damaged);
      if (layout == H5D_CONTIGUOUS) dataset.offset = H5Dget_offset(id);
      return;
    }
    require_known_filters(creation);
    hsize_t chunk[H5S_MAX_RANK] = {};
    const int rank = checked(H5Pget_chunk(creation, H5S_MAX_RANK, chunk));
    dataset.chunk.assign(chunk, chunk + std::min(rank, H5S_MAX_RANK));
    hsize_t most[H5S_MAX_RANK] = {};
    checked(H5Sget_simple_extent_dims(space, nullptr, most));
    if (dataset.chunk.size() != dataset.shape.size() || product_of(dataset.chunk) == 0 ||
        !std::ranges::equal(chunk, most, std::less_equal()))
      refuse("its chunks do not fit its shape", ErrorKind::damaged);
    if (product_of(dataset.chunk, width) > kLargestChunk)
      refuse("its chunks are over the limit of 32 MiB", ErrorKind::limit);
    require_every_chunk(id, dataset);
    if (stored > raw_.size() || size / kBestDeflateRatio > stored)
      refuse("its chunks cannot hold what its shape gives", ErrorKind::damaged);
  }

  Dataset describe_dataset(hid_t id) {
    const Handle type(H5Dget_type(id));
    const Handle space(H5Dget_space(id));
    Dataset dataset;
    dataset.shape = shape_of(space);
    const bool is_text = H5Tget_class(type) == H5T_STRING;
    if (!is_text) describe_numbers(type, dataset);
    const bool is_variable = is_text && H5Tis_variable_str(type) > 0;
    find_data(id, space, is_variable ? kReferenceBytes : H5Tget_size(type), dataset);
    if (is_text) {
      dataset.strings = strings_.read(type, product_of(dataset.shape), [&](hid_t as, void* out) {
        return H5Dread(id, as, H5S_ALL, H5S_ALL, H5P_DEFAULT, out);
      });
    }
    return dataset;
  }

  const RawFile& raw_;
  const Wanted& wanted_;
  StringReader strings_;
  std::set<std::uint64_t> groups_;
};

}  // namespace

std::vector<Object> walk_file(hid_t file, const RawFile& raw, const Wanted& wanted) {
  Walk walk(raw, wanted);
  walk.visit(file, {"/", H5L_TYPE_HARD, raw.root()}, "");
  return std::move(walk.objects);
}

}  // namespace ckpt::hdf5
