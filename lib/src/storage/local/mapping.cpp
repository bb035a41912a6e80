#include "storage/local/mapping.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"
#include "runtime/workers.h"

namespace ckpt {
namespace {

thread_local Mapping* innermost = nullptr;
struct sigaction earlier_action {};
pthread_once_t handler_installed = PTHREAD_ONCE_INIT;

}  // namespace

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
  innermost = this;
  // At these edges the system can map a large page of the cache with one entry instead of 512.
  const std::size_t lead = place_.offset % kLargePage;
  const std::size_t length = round_up(lead + size, kLargePage);
  void* start = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, place_.file->number(),
                       static_cast<off_t>(place_.offset - lead));
  if (start != MAP_FAILED) pages_ = {static_cast<std::byte*>(start), length};
}

bool Mapping::is_cached(std::size_t offset) const {
  if (pages_.empty()) return true;
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  unsigned char flags = 0;
  return ::mincore(&pages_[(place_.offset % kLargePage + offset) / page * page], 1, &flags) != 0 ||
         (flags & 1) != 0;
}

std::span<const std::byte> Mapping::expose() {
  if (pages_.empty()) return {};
  // Unlike the guard of a static, this starts afresh in a child that is forked meanwhile.
  ::pthread_once(&handler_installed, [] {
    struct sigaction action {};
    action.sa_sigaction = handle_fault;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(SIGBUS, &action, &earlier_action);
  });
  exposed_ = true;
  // Not populated: that holds a lock for which the other threads' mappings wait.
  return pages_.subspan(place_.offset % kLargePage, size_);
}

Mapping::~Mapping() {
  innermost = outer_;
  if (!pages_.empty()) ::munmap(pages_.data(), pages_.size());
}

void Mapping::require_intact() const {
  if (!exposed_) return;
  // A cut inside the last page gives zeros without a fault. Reading says what went wrong.
  std::byte last{};
  place_.file->read_at({&last, 1}, place_.offset + size_ - 1);
  if (faulted_)
    throw Error(ErrorKind::io, "the file changed, or the disk failed, while it was read",
                place_.file->label());
}

}  // namespace ckpt
