#pragma once

#include <hdf5.h>

#include <string>
#include <utility>

#include "formats/keras/hdf5/module/interface.h"

// Inside the module, a `Failure` is thrown.

namespace ckpt::hdf5 {

[[noreturn]] inline void refuse(std::string cause, ErrorKind kind = ErrorKind::unsupported) {
  throw Failure{kind, std::move(cause)};
}

[[noreturn]] inline void throw_truncated() {
  throw Failure{ErrorKind::damaged,
                "truncated: the HDF5 file is shorter than its header says",
                {},
                ErrorCode::truncated};
}

/// Throws what the last call has left on HDF5's stack of errors.
[[noreturn]] void throw_last_error();

template <class Result>
Result checked(Result result) {
  if (result < 0) throw_last_error();
  return result;
}

/// Owns an id of any kind.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

}  // namespace ckpt::hdf5
