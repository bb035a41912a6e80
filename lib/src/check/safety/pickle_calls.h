#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "check/safety/pickle_scan.h"
#include "check/safety/pickle_stack.h"

namespace ckpt {

/// Follows the globals of one pickle into the calls that are made with them. A few functions are
/// harmless with just the arguments that a framework gives them, so each use of those is counted,
/// and is written off only by such a call.
class PickleCalls {
 public:
  PickleCalls(SourcePtr source, PickleFacts& facts) : source_(std::move(source)), facts_(facts) {}

  /// Throws unless the operand is a short text that stands in the file.
  std::string name_in(const Operand& text) const;
  Operand look_up(std::string module, std::string name);
  /// A tuple or dict.
  Operand container(Operand::Form form, std::span<const Operand> items);
  /// To be told of each value that is pushed again.
  void note_reuse(const Operand& operand);
  Operand call(const Operand& callable, const Operand& arguments);
  Operand new_object(const Operand& type);
  /// Records the class of a storage of the legacy stream.
  void note_storage(const Operand& id);

 private:
  Operand global(Global named, bool is_attribute);
  bool spells(const Operand& operand, std::string_view word) const;
  SourcePtr bytes_of(const Operand& operand) const;
  /// Empty unless it is the newest tuple, and short.
  std::span<const Operand> items_of(const Operand& tuple) const;
  bool is_paddle_eval(const Operand& arguments);

  enum class Sharing : std::uint8_t { none, shared, given_to_eval };

  SourcePtr source_;
  PickleFacts& facts_;
  std::map<Global, std::size_t> positions_;
  std::vector<Sharing> containers_;
  std::uint64_t newest_tuple_ = 0;
  std::vector<Operand> newest_items_;
  Operand latin1_;  // The name of that codec, where it was last seen.
};

}  // namespace ckpt
