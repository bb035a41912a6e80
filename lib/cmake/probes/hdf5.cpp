#include <hdf5.h>

static_assert(H5_VERSION_GE(1, 10, 5), "H5Dget_chunk_storage_size is needed");

int main() {
  return H5open() < 0 || H5Zfilter_avail(H5Z_FILTER_DEFLATE) <= 0;
}
