#include "storage/range_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <thread>

#include "sources/generated.h"
#include "storage/local/file_system.h"
#include "storage/local/input_file.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

/// Counts direct reads, and refuses them after the first `allowed`.
class DirectReads : public FileSystem {
 public:
  explicit DirectReads(int allowed = 1000) : allowed_(allowed), override_(*this) {}

  ssize_t read_at(int descriptor, std::span<std::byte> out, std::uint64_t offset) override {
    if ((fcntl(descriptor, F_GETFL) & O_DIRECT) == 0 || ++count <= allowed_)
      return FileSystem::read_at(descriptor, out, offset);
    errno = EINVAL;
    return -1;
  }

  std::atomic<int> count = 0;

 private:
  int allowed_;
  FileSystemOverride override_;
};

bool is_cached(const std::string& path, std::uint64_t offset) {
  return Mapping(place_of(*open_file(path), offset).value(), 1).is_cached(0);
}

// False where files cannot leave the cache, or cannot be read directly.
bool evict(const std::string& path) {
  const Descriptor file = Descriptor::open(path, O_RDONLY);
  file.flush();
  posix_fadvise(file.number(), 0, 0, POSIX_FADV_DONTNEED);
  return file.is_local() && fcntl(file.number(), F_SETFL, O_DIRECT) == 0 && !is_cached(path, 0);
}

// In blocks of 1 MiB.
std::string read_range(const Source& file, std::uint64_t begin, std::size_t size) {
  ReadBuffers buffers({.threads = 16}, 1);
  RangeReader reader(file, begin, size, buffers, 0);
  std::string bytes;
  while (bytes.size() < size) {
    const auto part = reader.next(std::min<std::size_t>(65536, size - bytes.size()));
    bytes.append(reinterpret_cast<const char*>(part.data()), part.size());
  }
  reader.finish();
  return bytes;
}

constexpr std::int64_t kSize = 3'000'001;
constexpr const char* kNoDirectReads = "this file system has no direct reads";

std::string write_random(const std::string& path) {
  std::string bytes = bytes_in(random_tensor(DType::uint8, {kSize}, 1, "bytes"));
  write_file(path, bytes);
  return bytes;
}

// a.pt, and b.pt with a bit flipped in that byte.
void save_sound_and_damaged(const Scratch& scratch, std::size_t damaged_byte) {
  save(checkpoint_of(R"({"odd": "int8:3", "w": "float32:3000000"})"), scratch / "a.pt",
       to_format("torch"));
  std::string bytes = read_file(scratch / "a.pt");
  bytes[damaged_byte] ^= 1;
  write_file(scratch / "b.pt", bytes);
}

}  // namespace

TEST_CASE("A range that is not cached is read directly at any alignment") {
  const Scratch scratch;
  const std::string bytes = write_random(scratch / "file");
  for (const std::size_t begin : {0U, 1U, 4095U, 4096U, 70'001U}) {
    SKIP_UNLESS(evict(scratch / "file"), kNoDirectReads);
    const DirectReads reads;
    CHECK((read_range(*open_file(scratch / "file"), begin, kSize - begin) == bytes.substr(begin)));
    CHECK(reads.count == 3);
  }
}

TEST_CASE("A range that is wanted a second time goes into the cache") {
  const Scratch scratch;
  const std::string bytes = write_random(scratch / "file");
  SKIP_UNLESS(evict(scratch / "file"), kNoDirectReads);
  read_range(*open_file(scratch / "file"), 0, kSize);
  CHECK_FALSE(is_cached(scratch / "file", kSize / 2));
  // The mark is read in the background.
  for (int i = 0; i < 1000 && !is_cached(scratch / "file", kSize - kSize / 8); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const DirectReads reads;
  CHECK((read_range(*open_file(scratch / "file"), 0, kSize) == bytes));
  CHECK(reads.count == 0);
  CHECK(is_cached(scratch / "file", kSize / 2));
}

TEST_CASE("Ordinary reads take over where a direct one fails and report a file that shrank") {
  const Scratch scratch;
  const std::string bytes = write_random(scratch / "file");
  const SourcePtr file = open_file(scratch / "file");
  for (const int allowed : {0, 1}) {
    SKIP_UNLESS(evict(scratch / "file"), kNoDirectReads);
    const DirectReads reads(allowed);
    CHECK((read_range(*file, 5, kSize - 5) == bytes.substr(5)));
    CHECK(reads.count == allowed + 1);
  }
  REQUIRE(truncate((scratch / "file").c_str(), kSize - 1) == 0);
  evict(scratch / "file");
  CHECK_FAILS(read_range(*file, 0, kSize), "the file shrank while it was read");
}

TEST_CASE("Mapping changes no finding") {
  const Scratch scratch;
  save_sound_and_damaged(scratch, 9'000'000);
  std::vector<std::string> messages;
  for (const bool map_files : {false, true}) {
    const VerifyReport report = verify(open(scratch / "a.pt"), open(scratch / "b.pt"), {},
                                       {.threads = 2, .map_files = map_files});
    REQUIRE(kinds_in(report.findings) == "checksum w, value w");
    messages.push_back(report.findings[1].message);
  }
  CHECK(messages[0] == messages[1]);
}

TEST_CASE("Direct reads find the same damage") {
  const Scratch scratch;
  save_sound_and_damaged(scratch, 6'000'000);
  const auto findings = [&](auto&& check) {
    const Checkpoint sound = open(scratch / "a.pt");
    const Checkpoint damaged = open(scratch / "b.pt");
    evict(scratch / "a.pt");
    evict(scratch / "b.pt");
    const DirectReads reads;
    std::string kinds = kinds_in(check(sound, damaged).findings);
    CHECK(reads.count >= 3);
    return kinds;
  };
  SKIP_UNLESS(evict(scratch / "a.pt"), kNoDirectReads);
  const Runtime two{.threads = 2};
  CHECK(findings([&](auto& a, auto& b) { return verify(a, b, {}, two); }) == "checksum w, value w");
  CHECK(findings([&](auto& a, auto&) { return verify(a, VerifyOptions{}, two); }).empty());
  CHECK(findings([&](auto&, auto& b) { return verify(b, VerifyOptions{}, two); }) == "checksum w");
}

}  // namespace ckpt::test
