#pragma once

namespace ckpt {

/// For a `constinit` global. It is never destroyed, since saves still run while the program exits.
/// Unlike a static in a function, it has no guard that a forked child could find taken.
template <class T>
union Immortal {
 public:
  constexpr Immortal() : value_() {}
  ~Immortal() {}

  T& operator*() { return value_; }
  T* operator->() { return &value_; }

 private:
  T value_;
};

}  // namespace ckpt
