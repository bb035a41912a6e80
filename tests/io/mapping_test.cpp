#include "io/mapping.h"

#include <unistd.h>

#include <algorithm>

#include "io/input_file.h"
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

TEST_CASE("Mapping changes no finding") {
  const Scratch scratch;
  save(checkpoint_of(R"({"odd": "int8:3", "w": "float32:3000000"})"), scratch / "a.pt",
       to_format("torch"));
  std::string bytes = read_file(scratch / "a.pt");
  bytes[9'000'000] ^= 1;
  write_file(scratch / "b.pt", bytes);
  std::vector<std::string> messages;
  for (const bool map_files : {false, true}) {
    const VerifyReport report = verify(open(scratch / "a.pt"), open(scratch / "b.pt"), {},
                                       {.threads = 2, .map_files = map_files});
    REQUIRE(kinds_in(report.findings) == "checksum w, value w");
    messages.push_back(report.findings[1].message);
  }
  CHECK(messages[0] == messages[1]);
}

}  // namespace ckpt::test
