#include <filesystem>

#include "fuzz/ocdbt_frames.h"
#include "storage/file_place.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {

TEST_CASE("Orbax's folders are read", "[orbax]") {
  check_fixtures("orbax");
  check_fixtures("orbax-0.4");
}

TEST_CASE("Damaged Orbax folders are errors", "[orbax]") {
  damage_fixture("orbax", "zarr3", 3);
  damage_fixture("orbax-0.4", "no-metadata", 3);
}

TEST_CASE("An uncompressed Orbax chunk is a plain range of its file", "[orbax]") {
  for (const std::string name : {"raw", "raw-zarr3"})
    CHECK(place_of(*open("fixtures/orbax/" + name).tensor("a/b").storage, 0).has_value());
}

TEST_CASE("An OCDBT index is not trusted", "[orbax]") {
  using namespace std::string_literals;
  const Scratch scratch;
  const std::string path = scratch / "tree";
  std::filesystem::copy("fixtures/orbax/shallow", path, std::filesystem::copy_options::recursive);
  const auto error_with = [&](const std::string& root) {
    write_ocdbt_root(path, root);
    return error_from([&] { open(path); });
  };
  REQUIRE(error_with(read_file("fixtures/orbax/node-body")) == "no error");
  // A leaf with one file, and one key whose value is the first byte of that.
  const std::string value = "\1\1k\1\1\0\0"s;
  CHECK_HAS(error_with("\0\1\4\0../x"s + value), "'../x' lies outside the folder");
  CHECK_HAS(error_with("\0\1\4\0gone"s + value), "a data file is missing: 'gone'");
  CHECK_HAS(error_with("\0\0"s + value), "a file that it does not list");
  CHECK_HAS(error_with("\0\0\xFF\xFF\xFF\xFF\x0F"s), "limit");
  // An interior node that is its own child.
  CHECK_HAS(error_with("\1\1\6\0d/root\1\1\0k\0\0\1"s), "a node twice");
}

}  // namespace ckpt::test
