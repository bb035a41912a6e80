#include "formats/keras/hdf5/module/handle.h"

#include <cstdio>

namespace ckpt::hdf5 {

void throw_last_error() {
  constexpr std::size_t kLongest = 200;
  char innermost[kLongest] = "";
  const auto note = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr)
      std::snprintf(static_cast<char*>(text), kLongest, "%s", error->desc);
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note, innermost);
  refuse(std::string("HDF5 cannot read it: ") + innermost, ErrorKind::damaged);
}

}  // namespace ckpt::hdf5
