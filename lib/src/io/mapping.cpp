#include "io/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "model/bytes.h"
#include "model/error.h"
#include "model/limits.h"

namespace ckpt {
namespace {

thread_local Mapping* innermost = nullptr;
struct sigaction earlier_action {};

}  // namespace

std::optional<FilePlace> place_of(const Source& source, std::uint64_t offset) {
  const auto* mappable = dynamic_cast<const MappableSource*>(&source);
  return mappable != nullptr ? mappable->place_of(offset) : std::nullopt;
}

void note_seen(const Source& source, std::uint64_t offset, std::span<const std::byte> data) {
  static_cast<const MappableSource&>(source).note_seen(offset, data);
}

void Mapping::handle_fault(int number, siginfo_t* info, void* /*context*/) {
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  for (Mapping* each = innermost; each != nullptr; each = each->outer_) {
    const std::span<std::byte> pages = each->pages_;
    if (address < pages.data() || address >= pages.data() + pages.size()) continue;
    each->faulted_ = true;
    if (::mmap(pages.data(), pages.size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0) != MAP_FAILED)
      return;
  }
  ::sigaction(number, &earlier_action, nullptr);
  static_cast<void>(std::raise(number));
}

Mapping::Mapping(FilePlace place, std::size_t size)
    : place_(std::move(place)), size_(size), outer_(innermost) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action {};
    action.sa_sigaction = handle_fault;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(SIGBUS, &action, &earlier_action);
  });
  innermost = this;

  // At these edges the system can map a large page of the cache with one entry instead of 512.
  constexpr std::size_t kLargePage = 2 * kMiB;
  const std::size_t lead = place_.offset % kLargePage;
  const std::size_t length = round_up(lead + size, kLargePage);
  void* start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, place_.file->number(),
                       static_cast<off_t>(place_.offset - lead));
  if (start == MAP_FAILED) return;
  pages_ = {static_cast<std::byte*>(start), length};
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t first = lead / page * page;
  const std::size_t last = (lead + size - 1) / page * page;
  unsigned char cached = 0;
  if (::mincore(&pages_[last], 1, &cached) == 0 && (cached & 1) != 0 &&
      ::madvise(&pages_[first], last + page - first, MADV_POPULATE_READ) == 0)
    data_ = &pages_[lead];
}

Mapping::~Mapping() {
  innermost = outer_;
  if (!pages_.empty()) ::munmap(pages_.data(), pages_.size());
}

void Mapping::require_intact() const {
  if (data_ == nullptr) return;
  // A cut inside the last page gives zeros without a fault. Reading says what went wrong.
  std::byte last{};
  place_.file->read_at({&last, 1}, place_.offset + size_ - 1);
  if (faulted_)
    throw Error(ErrorKind::io, "the file changed, or the disk failed, while it was read",
                place_.file->label());
}

}  // namespace ckpt
