#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

#include "base/limits.h"

namespace ckpt {

/// As much of a pickle's value as it takes to tell what is called.
struct Operand {
  enum class Form : std::uint8_t {
    other,
    // For these, `at` and `size` are a range of the file.
    text,
    escaped_text,  ///< Protocol 0's.
    python2_text,  ///< Which may be bytes.
    python2_quoted,
    bytes,
    // For these, `at` is a number that tells them apart.
    global,
    tuple,
    dict,
    array_wrapper,  ///< joblib's, which reads an array from the file when it is given its state.
  };

  Form form = Form::other;
  bool encoded = false;  ///< It is the Latin-1 bytes of that text.
  bool shared = false;   ///< It is known to be in a second place too.
  std::uint64_t at = 0;
  std::uint64_t size = 0;
};

/// The stack, marks and memo of an unpickler. Throws a "damaged" error where Python's would fail.
class PickleStack {
 public:
  std::size_t depth() const { return stack_.size() + marks_.size(); }
  std::size_t memo_size() const { return dense_.size() + sparse_.size(); }

  void push(const Operand& operand) { stack_.push_back(operand); }
  void mark() { marks_.push_back(stack_.size()); }
  bool is_at_mark() const { return !marks_.empty() && marks_.back() == stack_.size(); }

  Operand& top() {
    if (stack_.empty() || is_at_mark()) fail_damaged("the stack is empty");
    return stack_.back();
  }

  Operand pop() {
    const Operand operand = top();
    stack_.pop_back();
    return operand;
  }

  void pop_some(std::size_t count, std::vector<Operand>& popped) {
    popped.resize(count);
    while (count > 0) popped[--count] = pop();
  }

  void pop_to_mark(std::vector<Operand>& popped) {
    if (marks_.empty()) fail_damaged("there is no mark on the stack");
    pop_some(stack_.size() - marks_.back(), popped);
    marks_.pop_back();
  }

  void memoize(std::uint64_t index) {
    const Operand operand = top();
    if (index == dense_.size() && sparse_.empty()) dense_.emplace_back();
    (index < dense_.size() ? dense_[index] : sparse_[index]) = operand;
  }

  Operand recall(std::uint64_t index) const {
    if (index < dense_.size()) return dense_[index];
    const auto found = sparse_.find(index);
    if (found == sparse_.end()) fail_damaged("memo entry {} is used before it is made", index);
    return found->second;
  }

 private:
  std::deque<Operand> stack_;
  std::vector<std::size_t> marks_;
  std::deque<Operand> dense_;
  std::unordered_map<std::uint64_t, Operand> sparse_;
};

}  // namespace ckpt
