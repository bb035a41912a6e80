#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ckpt/runtime.h"

namespace ckpt {

/// What went to and from remote stores, retries included. The bytes are those of the bodies.
struct Transfer {
  std::uint64_t requests = 0;
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
};

/// Joins the calls that this thread makes while it lives. They see one commit of each repository
/// of the Hub, and their requests are counted together. `runtime.cancelled` stops those requests,
/// even in calls that take no `Runtime`, such as `open`. Make it a local variable.
class RemoteScope {
 public:
  explicit RemoteScope(const Runtime& runtime = {});
  RemoteScope(const RemoteScope&) = delete;
  RemoteScope& operator=(const RemoteScope&) = delete;
  ~RemoteScope();

  /// Since it was made. Unset if there was no request.
  std::optional<Transfer> transfer() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ckpt
