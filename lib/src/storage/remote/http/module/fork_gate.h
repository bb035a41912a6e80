#pragma once

namespace ckpt::http {

/// While one lives, `fork` waits. So a child never finds a lock of OpenSSL's, libcurl's or ours
/// taken by a thread that it does not have. Never hold one while waiting for the network.
class ForkGate {
 public:
  ForkGate();
  ForkGate(const ForkGate&) = delete;
  ForkGate& operator=(const ForkGate&) = delete;
  ~ForkGate();
};

/// Is higher in a child than in its parent.
unsigned fork_generation();

}  // namespace ckpt::http
