#include <unistd.h>

#include <atomic>
#include <cstring>
#include <random>

#include "base/limits.h"
#include "engine/write_engine.h"
#include "storage/local/commit/local_output.h"
#include "storage/local/file_system.h"
#include "storage/local/input_file.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

/// Clones by copying, on any file system, and as strictly as the real call.
class CopyingClones : public FileSystem {
 public:
  /// It is asked after the copy, and a result other than 0 is the call's errno.
  explicit CopyingClones(std::function<int()> fault = [] { return 0; })
      : fault_(std::move(fault)), override_(*this) {}

  int clone(int from, std::uint64_t from_offset, int to, ByteRange place) override {
    errno = EINVAL;
    if ((from_offset | place.begin | place.end) % kClonedBlock != 0) return -1;
    std::vector<std::byte> bytes(place.size());
    if (read_at(from, bytes, from_offset) != std::ssize(bytes)) return -1;
    const int error_number = fault_();
    // A clone that fails may leave anything behind.
    if (error_number != 0) std::ranges::fill(bytes, std::byte{'?'});
    if (write_at(to, bytes, place.begin) != std::ssize(bytes)) return -1;
    errno = error_number;
    if (error_number != 0) return -1;
    cloned += place.size();
    return 0;
  }
  int flush(int /*descriptor*/) override { return 0; }

  std::atomic<std::uint64_t> cloned = 0;

 private:
  std::function<int()> fault_;
  FileSystemOverride override_;
};

SourcePtr numbered_file(const std::string& path, std::uint32_t size) {
  std::string bytes(size, '\0');
  for (std::uint32_t at = 0; at + sizeof at <= size; at += 500)
    std::memcpy(&bytes[at], &at, sizeof at);
  write_file(path, bytes);
  return open_file(path);
}

std::uint64_t write_to(const Scratch& scratch, const std::string& name, const PlannedBytes& bytes,
                       Sharing sharing, unsigned threads = 2) {
  ::unlink((scratch / name).c_str());
  LocalOutput output(scratch.path(), scratch.path(), true);
  return write_files({{name, bytes}}, output, {.threads = threads}, sharing);
}

}  // namespace

TEST_CASE("a file is the same whichever of its ranges are cloned") {
  const Scratch scratch;
  const SourcePtr file = numbered_file(scratch / "in", 4 * kMiB);
  std::mt19937 random(20);  // NOLINT(cert-msc51-cpp)
  const auto below = [&](std::uint64_t limit) { return random() % limit; };
  std::uint64_t all_shared = 0;
  for (int round = 0; round < 8; ++round) {
    PlannedBytes bytes;
    for (int part = 0; part < 3; ++part) {
      const std::uint64_t begin = below(kMiB);
      const std::uint64_t cut = below(2 * kMiB);
      PlannedBytes data(slice(file, begin, cut));
      data.append(slice(file, begin + cut, below(kMiB)));
      bytes.append(std::string(below(100), 'h'));
      if (below(4) != 0) bytes.append(std::string(data.padding_to_line_up(bytes.size(), 1), ' '));
      const std::uint64_t start = bytes.size();
      bytes.append(data);
      if (round % 2 == 1) bytes.append_checksum(bytes.checksum_since(start));
    }
    const CopyingClones clones([&] { return below(4) == 0 ? EXDEV : 0; });
    CHECK(write_to(scratch, "written", bytes, Sharing::never) == 0);
    const std::uint64_t shared =
        write_to(scratch, "cloned", bytes, Sharing::allowed, round < 4 ? 2 : 20);
    CHECK(shared == clones.cloned);
    CHECK((read_file(scratch / "cloned") == read_file(scratch / "written")));
    all_shared += shared;
  }
  CHECK(all_shared > 8 * kMiB);
}

TEST_CASE("padding lines up the most bytes that it can") {
  const Scratch scratch;
  const SourcePtr file = numbered_file(scratch / "in", 6 * kMiB);
  PlannedBytes data(slice(file, 24, kMiB));
  CHECK(data.padding_to_line_up(8, 8) == 16);
  CHECK(data.padding_to_line_up(32, 8) == kClonedBlock - 8);
  CHECK(data.padding_to_line_up(8, 64) == 0);
  data.append(slice(file, 2 * kMiB + 72, 2 * kMiB));
  CHECK(data.padding_to_line_up(8, 8) == 64);
  CHECK(PlannedBytes(slice(file, 24, kMiB - 1)).padding_to_line_up(8, 8) == 0);
  CHECK(PlannedBytes(memory_source(std::string(kMiB, 'x'))).padding_to_line_up(8, 8) == 0);
}

TEST_CASE("a source that is written to while it is cloned stops the save") {
  const Scratch scratch;
  const PlannedBytes bytes(numbered_file(scratch / "in", 2 * kMiB));
  const CopyingClones clones([&] { return ::truncate((scratch / "in").c_str(), 3 * kMiB); });
  CHECK_FAILS(write_to(scratch, "out", bytes, Sharing::allowed, 1), "changed");
}

}  // namespace ckpt::test
