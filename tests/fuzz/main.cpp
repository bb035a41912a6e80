// The entry points that libFuzzer calls. scripts/fuzz builds and runs this.
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "fuzz/targets.h"

namespace {

const ckpt::test::FuzzBed& bed() {
  static const ckpt::test::FuzzBed instance = [] {
    const char* name = std::getenv("CKPT_FUZZ_TARGET");
    const char* folder = std::getenv("CKPT_FUZZ_FOLDER");
    for (const ckpt::test::FuzzTarget& target : ckpt::test::fuzz_targets()) {
      if (name != nullptr && folder != nullptr && target.name == name)
        return ckpt::test::FuzzBed(target, folder);
    }
    throw std::invalid_argument("set CKPT_FUZZ_TARGET and CKPT_FUZZ_FOLDER, as scripts/fuzz does");
  }();
  return instance;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  bed().feed({reinterpret_cast<const char*>(data), size});
  return 0;
}
