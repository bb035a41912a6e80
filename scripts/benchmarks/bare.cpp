// The least that copying, comparing and reading files can cost: no format, no checks, no commit.
//   ckpt_bare copy|compare|compare-crc|read pread|direct|map|populate THREADS FILE [FILE]
#include <fcntl.h>
#include <isa-l/crc.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t kBlock = 4 << 20;
constexpr std::size_t kInCache = 128 << 10;
constexpr std::size_t kPage = 4096;

void require(bool holds, const char* what) {
  if (holds) return;
  std::perror(what);
  std::_Exit(2);
}

std::size_t padded(std::size_t size) {
  return (size + kPage - 1) / kPage * kPage;
}

// A block for each of two inputs.
char* make_buffer() {
  void* data =
      mmap(nullptr, 2 * kBlock, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(data, 2 * kBlock, MADV_HUGEPAGE);
  return static_cast<char*>(data);
}

class Input {
 public:
  Input(const char* path, std::string_view way)
      : file_(open(path, way == "direct" ? O_RDONLY | O_DIRECT : O_RDONLY)),
        populates_(way == "populate") {
    struct stat status {};
    require(fstat(file_, &status) == 0, path);
    size = static_cast<std::size_t>(status.st_size);
    if (way == "direct") step = kBlock;
    if (way == "map" || populates_)
      map_ = static_cast<char*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file_, 0));
  }

  void prefault(std::size_t offset, std::size_t count) const {
    if (populates_) madvise(map_ + offset, count, MADV_POPULATE_READ);
  }

  // Here the workers share what would otherwise be one thread's work at the exit.
  void release(std::size_t offset, std::size_t count) const {
    if (map_ != nullptr) madvise(map_ + offset, count, MADV_DONTNEED);
  }

  const char* get(std::size_t offset, std::size_t count, char* room) const {
    if (map_ != nullptr) return map_ + offset;
    require(pread(file_, room, padded(count), static_cast<off_t>(offset)) ==
                static_cast<ssize_t>(count),
            "read");
    return room;
  }

  std::size_t size = 0;
  std::size_t step = kInCache;

 private:
  int file_;
  bool populates_;
  char* map_ = nullptr;
};

template <class Work>
void for_each_block(const Input& input, unsigned threads, Work&& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(threads);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      char* room = make_buffer();
      for (std::size_t at = 0; (at = next.fetch_add(kBlock)) < input.size;) {
        const std::size_t count = std::min(kBlock, input.size - at);
        input.prefault(at, count);
        work(at, count, room);
        input.release(at, count);
      }
    });
  }
}

int copy(const Input& input, const char* path, unsigned threads) {
  const int out = open(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
  require(out >= 0, path);
  fcntl(out, F_SETFL, O_DIRECT);
  fallocate(out, 0, 0, static_cast<off_t>(padded(input.size)));
  for_each_block(input, threads, [&](std::size_t at, std::size_t count, char* room) {
    const ssize_t written =
        pwrite(out, input.get(at, count, room), padded(count), static_cast<off_t>(at));
    require(written == static_cast<ssize_t>(padded(count)), "write");
  });
  require(ftruncate(out, static_cast<off_t>(input.size)) == 0 && fsync(out) == 0, "flush");
  return 0;
}

// `with_crc` also takes the CRC-32 of the first file, as the check of a zip must.
int compare(const Input& first, const Input& second, unsigned threads, bool with_crc) {
  std::atomic<bool> differ = first.size != second.size;
  if (differ) return 1;
  for_each_block(first, threads, [&](std::size_t at, std::size_t count, char* room) {
    second.prefault(at, count);
    for (std::size_t done = 0; done < count; done += first.step) {
      const std::size_t part = std::min(first.step, count - done);
      const char* data = first.get(at + done, part, room);
      if (with_crc) crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(data), part);
      if (std::memcmp(data, second.get(at + done, part, room + first.step), part) != 0)
        differ = true;
    }
    second.release(at, count);
  });
  return differ ? 1 : 0;
}

int read_through(const Input& input, unsigned threads) {
  std::atomic<std::uint64_t> total = 0;
  for_each_block(input, threads, [&](std::size_t at, std::size_t count, char* room) {
    std::uint64_t sum = 0;
    for (std::size_t done = 0; done < count; done += input.step) {
      const std::size_t part = std::min(input.step, count - done);
      const auto* words = reinterpret_cast<const std::uint64_t*>(input.get(at + done, part, room));
      for (std::size_t i = 0; i < part / sizeof sum; ++i) sum += words[i];
    }
    total += sum;
  });
  std::puts(std::to_string(total).c_str());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  require(argc >= 5,
          "usage: ckpt_bare copy|compare|compare-crc|read pread|direct|map|populate THREADS FILE "
          "[FILE]");
  const std::string_view job = argv[1];
  const auto threads = static_cast<unsigned>(std::strtoul(argv[3], nullptr, 10));
  const Input input(argv[4], argv[2]);
  if (job == "read") return read_through(input, threads);
  return job == "copy" ? copy(input, argv[5], threads)
                       : compare(input, Input(argv[5], argv[2]), threads, job == "compare-crc");
}
