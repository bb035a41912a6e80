#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ckpt/runtime.h"

// All that the library needs of MPI. The module in `mpi/` is the only code that is linked to it.
namespace ckpt {

/// No call waits for another rank but `close`. One thread calls at a time. MPI's own errors end the
/// job, as they do by default.
class Transport {
 public:
  using Request = std::uint64_t;

  virtual ~Transport() = default;
  virtual World world() const = 0;
  /// The memory has to last until `is_done` says so. Sizes are below 2 GiB.
  virtual Request send(unsigned peer, int tag, std::span<const std::byte> data) = 0;
  virtual Request receive(unsigned peer, int tag, std::span<std::byte> buffer) = 0;
  /// True once, after which the request is gone.
  virtual bool is_done(Request request) = 0;
  /// The size of the next message from `peer` under `tag`; negative if none has arrived.
  virtual std::int64_t probe(unsigned peer, int tag) = 0;
  /// Every rank calls it, with no request left.
  virtual void close() = 0;
};

/// The module's one symbol. Null if MPI cannot be used from several threads in turn.
using OpenTransport = Transport* (*)();
constexpr const char* kOpenTransport = "ckpt_open_transport_v1";

}  // namespace ckpt
