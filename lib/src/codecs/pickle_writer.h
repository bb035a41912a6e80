#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codecs/pickle_stream.h"
#include "model/graph.h"

namespace ckpt {

/// Pickles a graph, keeping what is shared or cyclic. Tensors become NumPy arrays unless a format
/// says otherwise.
class PickleWriter {
 public:
  /// A container type that belongs to a framework is kept only if that is `framework`.
  PickleWriter(const Graph& graph, Value root, Framework framework, int protocol,
               const Runtime& runtime);
  virtual ~PickleWriter() = default;

  PlannedBytes dump();

 protected:
  void write(Value value);
  virtual void write_root(Value root) { write(root); }
  virtual void write_tensor(Value tensor);
  virtual void write_tuple(Value tuple);
  virtual void write_numpy_scalar(Value number);

  void write_number(Value number);
  /// Tied tensors become one array.
  void write_array(const Tensor& tensor);
  void write_as_list(Value sequence);
  bool is_native(Value value) const { return is_native_to(graph_.origin(value), framework_); }

  const Graph& graph() const { return graph_; }
  PickleStream& out() { return out_; }
  /// Those that the root leads to.
  const std::vector<Value>& tensors() const { return tensors_; }

 private:
  /// What is noted about each node. Pages are made on first use, so that pickling many small parts
  /// of a large graph costs what those parts do.
  struct NotePage {
    static constexpr std::size_t kSize = 1024;
    std::array<std::uint8_t, kSize> references = {};  // 0, 1, or 2 for more
    std::array<std::uint32_t, kSize> memo = {};
  };

  NotePage& page_of(Value value);
  std::uint8_t& references_to(Value value);
  std::uint32_t& memo_of(Value value);

  void write_new(Value value);
  void write_dict(Value dict);
  void write_object(Value object);
  void write_items(std::span<const Value> items, Op closing);
  void write_text(Value text);
  void write_array_call(const TensorNode& array);
  void write_around_fields(Value part, const Tensor& array);
  bool remember(Value value);

  const Graph& graph_;
  Value root_;
  Framework framework_;
  PickleStream out_;
  std::vector<std::unique_ptr<NotePage>> pages_;
  std::vector<Value> tensors_;
  int depth_ = 0;
};

/// Whether a pickle for `framework` keeps the Python attributes of `dict`.
bool keeps_dict_attributes(const Graph& graph, Value dict, Framework framework);
/// Whether those are just a state dict's `_metadata`.
bool has_only_metadata(const Graph& graph, Value dict);
/// And whether that holds no more than the usual version numbers.
bool has_plain_metadata(const Graph& graph, Value dict);

}  // namespace ckpt
