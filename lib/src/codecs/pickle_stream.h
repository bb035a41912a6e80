#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "ckpt/runtime.h"
#include "codecs/pickle_opcodes.h"
#include "engine/output_plan.h"

namespace ckpt {

/// Writes the opcodes for single values, at protocol 2, 3 or 4. At protocol 2 it keeps to those
/// that `torch.load(weights_only=True)` knows. It writes no frames, which are optional.
class PickleStream {
 public:
  PickleStream(int protocol, const Runtime& runtime);

  int protocol() const { return protocol_; }

  void op(Op opcode) { out_.append_number(opcode); }
  void boolean(bool flag) { op(flag ? Op::newtrue : Op::newfalse); }
  void integer(std::int64_t number);
  void big_integer(std::string_view bytes);
  void real(double number);
  void string(std::string_view text);
  void string(SourcePtr text);
  void bytes(std::string_view data);
  /// Protocol 2 has to read the data here, to size its text.
  void bytes(SourcePtr data);
  void symbol(std::string_view module, std::string_view name);
  void shape(const Shape& dimensions);
  /// A NumPy array, in the spelling that NumPy 1 and 2 both load.
  void ndarray(DType dtype, const Shape& dimensions, SourcePtr data);
  /// The four items of an array's state that follow its version: shape, dtype, order and data.
  void array_fields(DType dtype, const Shape& dimensions, SourcePtr data);
  void numpy_scalar(DType dtype, std::string_view data);

  /// A tuple of whatever `write_items` writes.
  template <class Write>
  void tuple(Write&& write_items) {
    op(Op::mark);
    write_items();
    op(Op::tuple);
  }

  template <class Write>
  void call(std::string_view module, std::string_view name, Write&& write_arguments) {
    symbol(module, name);
    tuple(write_arguments);
    op(Op::reduce);
  }

  /// Runs `write` the first time that `key` is seen, and refers back to its value after that.
  template <class Write>
  void shared(std::string key, Write&& write) {
    if (const auto found = shared_.find(key); found != shared_.end()) return recall(found->second);
    write();
    shared_.emplace(std::move(key), remember());
  }

  /// Puts the last value into the memo, and returns its index, which is never 0.
  std::uint32_t remember();
  void recall(std::uint32_t index);

  PlannedBytes finish();

 private:
  void sized(Op opcode, std::uint64_t size);
  void numpy_dtype(DType dtype);

  int protocol_;
  const Runtime& runtime_;
  PlannedBytes out_;
  std::uint32_t memo_size_ = 0;
  std::unordered_map<std::string, std::uint32_t> shared_;
};

}  // namespace ckpt
