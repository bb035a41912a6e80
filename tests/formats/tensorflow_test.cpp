#include "base/crc32c.h"
#include "formats/tensorflow/index.h"
#include "sources/checksummed.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {

TEST_CASE("TensorFlow's fixtures hold what TensorFlow says") {
  check_fixtures("tensorflow");
}

TEST_CASE("TensorFlow's files in the corpus hold what they should") {
  for (const char* start : {"object-graph", "saved-model", "sharded", "v1"})
    check_corpus("tensorflow", start);
}

TEST_CASE("A TensorFlow checkpoint that is cut or flipped gives an error or a valid result") {
  damage_fixture("tensorflow", "v1", 10);
  damage_fixture("tensorflow", "saved-model/variables/variables.index", 10);
}

TEST_CASE("Every flipped byte of a TensorFlow checkpoint's data is found") {
  const Scratch scratch;
  const std::string data = "ckpt-1.data-00000-of-00001";
  write_file(scratch / "ckpt-1.index", read_file("fixtures/tensorflow/training/ckpt-1.index"));
  for_each_damaged(
      read_file("fixtures/tensorflow/training/" + data),
      [&](const std::string& bytes) {
        write_file(scratch / data, bytes);
        std::string found;
        const std::string error =
            error_from([&] { found = kinds_in(verify(open(scratch / "ckpt-1")).findings); });
        CHECK((error.starts_with("damaged: ") || found.starts_with("checksum")));
      },
      100);
}

TEST_CASE("The keys of an object graph are unescaped, and other keys are not") {
  CHECK(name_of_bundle_key("a..b/c.Sd/e..S/.ATTRIBUTES/VARIABLE_VALUE", true) == "a.b.c/d.e.S");
  CHECK(name_of_bundle_key("w/.OPTIMIZER_SLOT/o/m/.ATTRIBUTES/VARIABLE_VALUE", true) ==
        "w.OPTIMIZER_SLOT.o.m");
  CHECK(name_of_bundle_key("table/.ATTRIBUTES/table-keys", true) == "table.table-keys");
  CHECK(name_of_bundle_key("a..b/c.Sd", false) == "a..b.c.Sd");
}

TEST_CASE("A CRC-32C is joined from reads in any order") {
  CHECK(crc32c_of(bytes_of("123456789")) == 0xe3069283);
  CHECK(crc32c_of({}) == 0);
  std::string data(700'001, '\0');
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i * i >> 9);
  const std::uint32_t crc = crc32c_of(bytes_of(data));
  const auto verdict = [&](std::uint32_t recorded) {
    const ChecksummedSource source(memory_source(data), recorded, "w", {}, CrcKind::crc32c);
    std::string part(70'003, '\0');
    for (const std::uint64_t at : {500'000U, 3U, 480'000U}) source.read(at, writable_bytes(part));
    return error_from([&] { source.check(); });
  };
  CHECK(verdict(crc) == "no error");
  CHECK_HAS(verdict(crc ^ 1), "does not match its CRC-32C");
}

}  // namespace ckpt::test
