#include "storage/local/mapping.h"

#include <unistd.h>

#include <algorithm>

#include "storage/local/input_file.h"
#include "support/helpers.h"

namespace ckpt::test {

TEST_CASE("A file that shrinks under a mapping is an error and no crash") {
  constexpr std::size_t kSize = 100'000;
  // The second cut lies inside the last page, where nothing faults.
  for (const off_t left : {5000, 99'990}) {
    const Scratch scratch;
    write_file(scratch / "file", std::string(kSize, 'x'));
    Mapping mapping(place_of(*open_file(scratch / "file"), 7).value(), kSize - 7);
    const std::span<const std::byte> data = mapping.expose();
    SKIP_UNLESS(!data.empty(), "files cannot be mapped here");
    const auto count_of_x = [&] { return std::count(data.begin(), data.end(), std::byte{'x'}); };
    CHECK(count_of_x() == kSize - 7);
    mapping.require_intact();
    REQUIRE(truncate((scratch / "file").c_str(), left) == 0);
    CHECK(count_of_x() == left - 7);
    CHECK_FAILS(mapping.require_intact(), "the file shrank while it was read");
  }
}

}  // namespace ckpt::test
