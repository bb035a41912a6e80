#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/error.h"
#include "ckpt/tensor.h"

namespace ckpt {

struct Contents;
struct TopKeys;

/// Nested values and lazy tensors. One that was opened reads tensor data from its files on demand,
/// so they must stay as they are while it is used. Copies are independent but share tensor data.
/// Several threads may use one through const references.
class Checkpoint {
 public:
  /// An empty dict.
  Checkpoint();
  Checkpoint(const Checkpoint& other);
  Checkpoint(Checkpoint&& other) noexcept;
  Checkpoint& operator=(Checkpoint other) noexcept;
  ~Checkpoint();

  /// The format that it was read from; empty if it was built.
  const std::string& format() const;
  /// What reading and transforming it gave cause to say.
  const std::vector<Warning>& warnings() const;

  /// Adds a tensor to the dict at the top. `name` is one literal key; a clash is a usage error.
  void add(std::string_view name, Tensor tensor);
  /// Nests another checkpoint under `name`.
  void add(std::string_view name, const Checkpoint& nested);
  /// Adds the entries at the top of another checkpoint.
  void merge(const Checkpoint& other);
  /// Replaces the plain value of that name, at any depth, or adds one at the top.
  void set_json(std::string_view name, std::string_view json);

  /// The tensor of that name. Throws a usage error if there is none.
  Tensor tensor(std::string_view name) const;

 private:
  friend Contents& contents_of(Checkpoint& checkpoint);
  friend const Contents& contents_of(const Checkpoint& checkpoint);
  friend TopKeys& top_keys_of(Checkpoint& checkpoint);

  std::unique_ptr<Contents> contents_;
  std::unique_ptr<TopKeys> top_keys_;
};

}  // namespace ckpt
