#include "storage/kept_pipes.h"

#include <utility>

namespace ckpt {
namespace {

thread_local KeptPipes* innermost_keeper = nullptr;

}  // namespace

KeptPipes::KeptPipes() : outer_(std::exchange(innermost_keeper, this)) {}

KeptPipes::~KeptPipes() {
  innermost_keeper = outer_;
}

KeptPipes* KeptPipes::current() {
  return innermost_keeper;
}

SourcePtr KeptPipes::open(const std::string& path, const std::function<SourcePtr()>& first_time) {
  SourcePtr& bytes = kept_[path];
  if (!bytes) bytes = first_time();
  return bytes;
}

}  // namespace ckpt
