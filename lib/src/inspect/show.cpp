#include "base/error.h"
#include "base/text.h"
#include "checkpoint/descriptions.h"
#include "ckpt/inspect.h"
#include "inspect/element_text.h"
#include "model/contents.h"
#include "model/facts/key_table.h"
#include "model/glob.h"
#include "model/names.h"
#include "model/value_text.h"
#include "sources/quantized/block_types.h"

namespace ckpt {
namespace {

/// Lays a tensor out as `numpy.array2string` does with its default options.
class ArrayPrinter {
 public:
  ArrayPrinter(const Tensor& tensor, const TextSink& sink)
      : tensor_(tensor), sink_(sink), summarised_(element_count(tensor.shape) > kMostInFull) {
    std::uint64_t shown = 1;
    for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) shown *= indexes(axis).size();
    if (shown > kMostElements)
      fail(ErrorKind::limit, "the tensor has too many dimensions to print");
    gather(0, tensor.offset, data_);
    text_of_ = aligned_element_texts(tensor.dtype, data_);
  }

  void print() { block(0); }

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

  void block(std::size_t axis) {
    const std::size_t rank = tensor_.shape.size();
    if (axis + 1 == rank) return sink_(row());
    const std::string separator = std::string(rank - axis - 1, '\n').append(axis + 1, ' ');
    sink_("[");
    for (const std::int64_t index : indexes(axis)) {
      if (index != 0) sink_(separator);
      index == kGap ? sink_("...") : block(axis + 1);
    }
    sink_("]");
  }

  std::string row() {
    const std::size_t rank = tensor_.shape.size();
    const std::string indent(rank, ' ');
    std::string text;
    std::string line = indent;
    for (const std::int64_t index : indexes(rank - 1)) {
      const std::string word = index == kGap ? "..." : text_of_(next_++);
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
  const TextSink& sink_;
  bool summarised_;
  std::string data_;
  std::function<std::string(std::size_t)> text_of_;
  std::size_t next_ = 0;
};

void write_elements(DType dtype, std::span<const std::int64_t> shape, std::string_view& data,
                    const TextSink& sink) {
  if (shape.empty()) {
    sink(element_json(dtype, data.substr(0, item_size(dtype))));
    data.remove_prefix(item_size(dtype));
    return;
  }
  sink("[");
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) sink(", ");
    write_elements(dtype, shape.subspan(1), data, sink);
  }
  sink("]");
}

void show_tensor(const Graph& graph, Value value, ShowAs as, const TextSink& sink) {
  const TensorNode& node = graph.tensor(value);
  std::optional<Tensor> numbers = numbers_of(graph, value);
  if (!numbers) {
    fail_unsupported("its elements cannot be shown: ckpt does not dequantize {}",
                     block_type_of(graph, value)->name);
  }
  Tensor& tensor = *numbers;
  // Quantized tensors show their integers.
  if (tensor.dtype == DType::qint8) tensor.dtype = DType::int8;
  if (tensor.dtype == DType::quint8) tensor.dtype = DType::uint8;
  if (tensor.dtype == DType::qint32) tensor.dtype = DType::int32;
  if (node.layout == Layout::untyped)
    fail_usage("its dtype and shape are unknown", describe_with_spec());
  if ((node.layout != Layout::dense && node.layout != Layout::quantized &&
       node.layout != Layout::blocks) ||
      !is_numeric(tensor.dtype)) {
    const TensorFacts facts = facts_of(graph, value);
    fail_unsupported("the elements of a {} {} tensor cannot be shown", facts.layout,
                     printable(facts.dtype));
  }
  const std::uint64_t count = element_count(tensor.shape);
  if (count == 0) return sink("[]");
  if (as == ShowAs::text && !tensor.shape.empty()) return ArrayPrinter(tensor, sink).print();
  if (count > ArrayPrinter::kMostElements)
    fail(ErrorKind::limit, "{} elements are too many for JSON; convert the tensor to npy instead",
         count);
  const std::string bytes = read_string(*dense_bytes(tensor), 0, byte_size(tensor));
  if (as == ShowAs::text) return sink(scalar_text(tensor.dtype, bytes));
  std::string_view data = bytes;
  write_elements(tensor.dtype, tensor.shape, data, sink);
}

}  // namespace

std::string show(const Checkpoint& checkpoint, std::string_view name, ShowAs as) {
  std::string text;
  show(checkpoint, name, as, [&](std::string_view piece) { text += piece; });
  return text;
}

void show(const Checkpoint& checkpoint, std::string_view name, ShowAs as, const TextSink& sink) {
  const Contents& contents = contents_of(checkpoint);
  const Graph& graph = contents.graph;
  in_file(contents.path, [&] {
    Value value = find_named(graph, contents.root, name);
    graph.for_each_entry(
        value == kAbsent ? key_table_of(contents) : kAbsent, [&](Value key, Value) {
          if (name == fmt::format("{}{}{}", kKeyPrefix, graph.text(key), kKeyTypeSuffix))
            value = type_of_key(graph, key);
        });
    if (value == kAbsent)
      fail_usage("nothing is named {}; {}", quote(name), nearest_names(graph, contents.root, name));
    in_tensor(name, [&] {
      graph.is(value, Kind::tensor) ? show_tensor(graph, value, as, sink)
                                    : write_json(graph, value, as == ShowAs::text ? 2 : 0, sink);
    });
  });
}

}  // namespace ckpt
