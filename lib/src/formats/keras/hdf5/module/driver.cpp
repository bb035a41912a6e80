// A file driver, through which HDF5 reads a `Source` and never opens a path.
#include "formats/keras/hdf5/module/driver.h"

#include <algorithm>
#include <exception>
#include <new>

#include "formats/keras/hdf5/module/handle.h"

#if __has_include(<H5FDdevelop.h>)
#include <H5FDdevelop.h>
#endif

namespace ckpt::hdf5 {
namespace {

struct Reading {
  const Source& source;
  haddr_t end = 0;
  std::exception_ptr failure = {};  // It must not pass through HDF5's frames.
};

Reading* current_reading = nullptr;

herr_t read_bytes(H5FD_t*, H5FD_mem_t, hid_t, haddr_t offset, std::size_t size, void* buffer) {
  if (current_reading == nullptr || current_reading->failure) return -1;
  try {
    const Source& source = current_reading->source;
    if (offset > source.size() || size > source.size() - offset) throw_truncated();
    source.read(offset, {static_cast<std::byte*>(buffer), size});
    return 0;
  } catch (...) {
    current_reading->failure = std::current_exception();
    return -1;
  }
}

hid_t register_driver() {
  H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 511;  // In the range for drivers that are not registered with The HDF Group.
#endif
  driver.name = "ckpt";
  driver.maxaddr = INT64_MAX;
  driver.fc_degree = H5F_CLOSE_STRONG;
  driver.open = [](const char*, unsigned, hid_t, haddr_t) { return new (std::nothrow) H5FD_t{}; };
  driver.close = [](H5FD_t* file) -> herr_t {
    delete file;
    return 0;
  };
  driver.get_eoa = [](const H5FD_t*, H5FD_mem_t) -> haddr_t {
    return current_reading != nullptr ? current_reading->end : 0;
  };
  driver.set_eoa = [](H5FD_t*, H5FD_mem_t, haddr_t end) -> herr_t {
    if (current_reading != nullptr) current_reading->end = end;
    return 0;
  };
  driver.get_eof = [](const H5FD_t*, H5FD_mem_t) -> haddr_t {
    return current_reading != nullptr ? current_reading->source.size() : 0;
  };
  driver.read = read_bytes;
  driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, std::size_t, const void*) { return -1; };
  return H5FDregister(&driver);
}

// The cache counts bytes of the file, and takes many times as much memory.
void keep_cache_small(hid_t access) {
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  checked(H5Pget_mdc_config(access, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = 512 << 10;
  checked(H5Pset_mdc_config(access, &cache));
}

}  // namespace

std::uint64_t with_file(const Source& source, const std::function<void(hid_t)>& work) {
  Reading reading{source};
  current_reading = &reading;
  try {
    const Handle driver(register_driver());
    const Handle access(H5Pcreate(H5P_FILE_ACCESS));
    checked(H5Pset_driver(access, driver, nullptr));
    keep_cache_small(access);
    const Handle file(H5Fopen("/checkpoint", H5F_ACC_RDONLY, access));
    work(file);
  } catch (Failure& failure) {
    if (!reading.failure) reading.failure = std::make_exception_ptr(std::move(failure));
  } catch (...) {
    reading.failure = std::current_exception();
  }
  current_reading = nullptr;
  if (reading.failure) std::rethrow_exception(reading.failure);
  return reading.end;
}

}  // namespace ckpt::hdf5
