#include "ckpt/inspect.h"
#include "model/contents.h"
#include "model/error.h"
#include "model/glob.h"
#include "model/names.h"
#include "model/text.h"
#include "model/value_text.h"
#include "ops/element_text.h"

namespace ckpt {
namespace {

/// Lays a tensor out as `numpy.array2string` does with its default options.
class ArrayPrinter {
 public:
  explicit ArrayPrinter(const Tensor& tensor)
      : tensor_(tensor), summarised_(element_count(tensor.shape) > kMostInFull) {
    std::uint64_t shown = 1;
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) shown *= indexes(axis).size();
    if (shown > kMostElements)
      fail(ErrorKind::limit, "the tensor has too many dimensions to print");
    std::string data;
    gather(0, tensor.offset, data);
    texts_ = aligned_element_texts(tensor.dtype, data);
  }

  std::string print() { return block(0); }

  static constexpr std::uint64_t kMostElements = 1'000'000;

 private:
  static constexpr std::uint64_t kMostInFull = 1000;
  static constexpr std::int64_t kEdgeItems = 3;
  static constexpr std::size_t kLineWidth = 75;
  static constexpr std::int64_t kGap = -1;

  std::vector<std::int64_t> indexes(std::size_t axis) const {
    const std::int64_t extent = tensor_.shape[axis];
    std::vector<std::int64_t> shown;
    for (std::int64_t i = 0; i < extent; ++i) {
      if (summarised_ && i == kEdgeItems && extent > 2 * kEdgeItems) {
        shown.push_back(kGap);
        i = extent - kEdgeItems;
      }
      shown.push_back(i);
    }
    return shown;
  }

  void gather(std::size_t axis, std::int64_t offset, std::string& data) const {
    if (axis == tensor_.shape.size()) {
      data += read_string(*tensor_.storage,
                          static_cast<std::uint64_t>(offset) * item_size(tensor_.dtype),
                          item_size(tensor_.dtype));
      return;
    }
    for (const std::int64_t index : indexes(axis)) {
      if (index != kGap) gather(axis + 1, offset + index * tensor_.strides[axis], data);
    }
  }

  std::string block(std::size_t axis) {
    const std::size_t rank = tensor_.shape.size();
    const std::string indent(axis + 1, ' ');
    std::vector<std::string> parts;
    for (const std::int64_t index : indexes(axis)) {
      parts.push_back(index == kGap ? "..." : axis + 1 < rank ? block(axis + 1) : texts_[next_++]);
    }
    if (axis + 1 < rank)
      return "[" + join(parts, std::string(rank - axis - 1, '\n') + indent) + "]";
    std::string text;
    std::string line = indent;
    for (const std::string& word : parts) {
      // Room is kept for the closing brackets.
      if (line.size() > indent.size() && line.size() + word.size() + rank > kLineWidth) {
        text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
        line = indent;
      }
      line += word + ' ';
    }
    line.back() = ']';
    return "[" + (text + line).substr(indent.size());
  }

  const Tensor& tensor_;
  bool summarised_;
  std::vector<std::string> texts_;
  std::size_t next_ = 0;
};

void append_json(DType dtype, std::span<const std::int64_t> shape, std::string_view& data,
                 std::string& out) {
  if (shape.empty()) {
    out += element_json(dtype, data.substr(0, item_size(dtype)));
    data.remove_prefix(item_size(dtype));
    return;
  }
  out += '[';
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) out += ", ";
    append_json(dtype, shape.subspan(1), data, out);
  }
  out += ']';
}

std::string tensor_text(const Graph& graph, Value value, ShowAs as) {
  const TensorNode& node = graph.tensor(value);
  Tensor tensor = node.view;
  // Quantized tensors show their integers.
  if (tensor.dtype == DType::qint8) tensor.dtype = DType::int8;
  if (tensor.dtype == DType::quint8) tensor.dtype = DType::uint8;
  if (tensor.dtype == DType::qint32) tensor.dtype = DType::int32;
  if (node.layout == Layout::untyped)
    fail_usage("its dtype and shape are unknown; describe it with --spec FILE");
  if ((node.layout != Layout::dense && node.layout != Layout::quantized) ||
      !is_numeric(tensor.dtype)) {
    const TensorFacts facts = facts_of(graph, value);
    fail_unsupported("the elements of a {} {} tensor cannot be shown", facts.layout,
                     printable(facts.dtype));
  }
  const std::uint64_t count = element_count(tensor.shape);
  if (count == 0) return "[]";
  if (as == ShowAs::text && !tensor.shape.empty()) return ArrayPrinter(tensor).print();
  if (count > ArrayPrinter::kMostElements)
    fail(ErrorKind::limit, "{} elements are too many for JSON; convert the tensor to npy instead",
         count);
  const std::string bytes = read_string(*dense_bytes(tensor), 0, byte_size(tensor));
  if (as == ShowAs::text) return scalar_text(tensor.dtype, bytes);
  std::string_view data = bytes;
  std::string json;
  append_json(tensor.dtype, tensor.shape, data, json);
  return json;
}

}  // namespace

std::string show(const Checkpoint& checkpoint, std::string_view name, ShowAs as) {
  const Contents& contents = contents_of(checkpoint);
  const Graph& graph = contents.graph;
  return in_file(contents.path, [&] {
    const Value value = find_named(graph, contents.root, name);
    if (value == kAbsent)
      fail_usage("nothing is named {}; {}", quote(name), nearest_names(graph, contents.root, name));
    return in_tensor(name, [&] {
      return graph.is(value, Kind::tensor) ? tensor_text(graph, value, as)
                                           : to_json(graph, value, as == ShowAs::text ? 2 : 0);
    });
  });
}

}  // namespace ckpt
