#include <hdf5.h>
#include <pthread.h>

#include <ctime>

#include "formats/keras/hdf5/module/driver.h"
#include "formats/keras/hdf5/module/guard.h"
#include "formats/keras/hdf5/module/handle.h"
#include "formats/keras/hdf5/module/interface.h"
#include "formats/keras/hdf5/module/walk.h"

namespace ckpt::hdf5 {
namespace {

pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_once_t library_once = PTHREAD_ONCE_INIT;
bool forked_inside_call = false;
thread_local bool locked_for_fork = false;

// A fork waits for the call in progress, but not for ever. That call may be waiting for the
// network, which the same fork has stopped.
void lock_for_fork() {
  const timespec limit{std::time(nullptr) + 3, 0};
  locked_for_fork = ::pthread_mutex_timedlock(&library_lock, &limit) == 0;
}

void unlock_after_fork() {
  if (locked_for_fork) ::pthread_mutex_unlock(&library_lock);
}

void set_up_library() {
  H5dont_atexit();  // Saves still read while the program exits.
  ::pthread_atfork(lock_for_fork, unlock_after_fork, [] {
    forked_inside_call = forked_inside_call || !locked_for_fork;
    unlock_after_fork();
  });
}

/// One thread's use of HDF5, which neither prints nor loads plug-ins meanwhile. h5py may share the
/// library, so it gets its settings back.
class Turn {
 public:
  Turn() {
    if (forked_inside_call)
      refuse(
          "HDF5 cannot be used: this process was forked while another thread read a file with it",
          ErrorKind::io);
    ::pthread_mutex_lock(&library_lock);
    H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    H5PLget_loading_state(&plugins_);
    H5PLset_loading_state(0);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    H5PLset_loading_state(plugins_);
    H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
    ::pthread_mutex_unlock(&library_lock);
  }

 private:
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
  unsigned plugins_ = 0;
};

template <class Work>
std::optional<Failure> in_turn(Work&& work) {
  try {
    const Turn turn;
    work();
    return std::nullopt;
  } catch (const Failure& failure) {
    return failure;
  }
}

void read_box(hid_t file, const std::string& path, const Shape& offset, const Shape& shape,
              const Consumer& take) {
  const Handle dataset(H5Dopen2(file, path.c_str(), H5P_DEFAULT));
  const Handle type(H5Dget_type(dataset));
  const Handle space(H5Dget_space(dataset));
  const std::vector<hsize_t> starts(offset.begin(), offset.end());
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  const Handle memory(
      shape.empty() ? H5Screate(H5S_SCALAR)
                    : H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
  if (!shape.empty())
    checked(
        H5Sselect_hyperslab(space, H5S_SELECT_SET, starts.data(), nullptr, sizes.data(), nullptr));
  std::vector<std::byte> bytes(
      static_cast<std::size_t>(checked(H5Sget_simple_extent_npoints(memory))) * H5Tget_size(type));
  checked(H5Dread(dataset, type, memory, space, H5P_DEFAULT, bytes.data()));
  take(bytes);
}

class CoreLibrary final : public Library {
 public:
  std::optional<Failure> list(const Source& file, const Wanted& wanted,
                              Listing& listing) const override {
    return in_turn([&] {
      const RawFile raw(file);
      guard_object(raw, raw.root());  // Opening the file reads that header.
      listing.begin = raw.base();
      listing.end =
          with_file(file, [&](hid_t id) { listing.objects = walk_file(id, raw, wanted); });
    });
  }

  std::optional<Failure> read(const Source& file, const std::string& path, const Shape& offset,
                              const Shape& shape, const Consumer& take) const override {
    std::optional<Failure> failure = in_turn(
        [&] { with_file(file, [&](hid_t id) { read_box(id, path, offset, shape, take); }); });
    if (failure) failure->path = path;
    return failure;
  }
};

constexpr CoreLibrary kCoreLibrary;

}  // namespace
}  // namespace ckpt::hdf5

extern "C" [[gnu::visibility("default")]] const ckpt::hdf5::Library* ckpt_open_hdf5_1() {
  using namespace ckpt::hdf5;
  ::pthread_once(&library_once, set_up_library);
  return &kCoreLibrary;
}
