#include "ckpt/load.h"

#include "support/helpers.h"

namespace ckpt::test {
namespace {

// Its tensor "w" has a wrong last byte.
Checkpoint with_damaged_end(const Scratch& scratch) {
  const Checkpoint good = checkpoint_of(R"({"v": "float32:5", "w": "float32:1200x1000"})");
  save(good, scratch / "a.pt");
  std::string file = read_file(scratch / "a.pt");
  const std::string bytes = bytes_in(good.tensor("w"));
  file[file.find(bytes.substr(0, 64)) + bytes.size() - 1] ^= 1;
  write_file(scratch / "a.pt", file);
  return open(scratch / "a.pt");
}

}  // namespace

TEST_CASE("Reads are shared, and a CRC is checked once all of it is read", "[load]") {
  const Scratch scratch;
  const Checkpoint checkpoint = with_damaged_end(scratch);
  const SourcePtr small = dense_bytes(checkpoint.tensor("v"));
  const SourcePtr large = dense_bytes(checkpoint.tensor("w"));
  constexpr std::size_t kRest = 100'000;
  std::string first(small->size(), '\0');
  std::string second(large->size(), '\0');
  const std::span<std::byte> out = writable_bytes(second);
  const std::vector<DataRead> reads = {{small, 0, writable_bytes(first)},
                                       {large, 0, out.first(out.size() - kRest)}};
  read_data(reads, {.threads = 3});
  check_data(small);
  check_data(large, Unread::skip);

  const DataRead rest{large, out.size() - kRest, out.last(kRest)};
  read_data({&rest, 1});
  CHECK_FAILS(check_data(large, Unread::skip), "checksum mismatch");
  CHECK(first == bytes_in(checkpoint.tensor("v")));
  CHECK((second == bytes_in(checkpoint.tensor("w"))));

  const DataRead beyond{small, 1, writable_bytes(first)};
  CHECK_FAILS(read_data({&beyond, 1}), "truncated");
}

TEST_CASE("A mapped tensor outlives its checkpoint, and never changes the file", "[load]") {
  const Scratch scratch;
  const Checkpoint original = checkpoint_of(R"({"w": "float32:3x5"})");
  const std::string bytes = bytes_in(original.tensor("w"));
  save(original, scratch / "a.pt");
  const auto mapped = [&](std::size_t alignment) {
    return FileMapper().map(*dense_bytes(open(scratch / "a.pt").tensor("w")), alignment);
  };
  const std::shared_ptr<std::byte> memory = mapped(4);
  REQUIRE(memory);
  CHECK(std::string(reinterpret_cast<const char*>(memory.get()), bytes.size()) == bytes);
  *memory = ~*memory;
  CHECK(differences(original, open(scratch / "a.pt")).empty());
  CHECK_FALSE(mapped(4096));
  CHECK_FALSE(FileMapper().map(*dense_bytes(original.tensor("w")), 1));
}

}  // namespace ckpt::test
