#include "sources/quantized/block_types.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "model/expect.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

constexpr BlockType kBlockTypes[] = {
    {"q4_0", 2, 32, 18, BlockCoding::q4_0},
    {"q4_1", 3, 32, 20, BlockCoding::q4_1},
    {"q5_0", 6, 32, 22, BlockCoding::q5_0},
    {"q5_1", 7, 32, 24, BlockCoding::q5_1},
    {"q8_0", 8, 32, 34, BlockCoding::q8_0},
    {"q8_1", 9, 32, 36},
    {"q2_k", 10, 256, 84, BlockCoding::q2_k},
    {"q3_k", 11, 256, 110, BlockCoding::q3_k},
    {"q4_k", 12, 256, 144, BlockCoding::q4_k},
    {"q5_k", 13, 256, 176, BlockCoding::q5_k},
    {"q6_k", 14, 256, 210, BlockCoding::q6_k},
    {"q8_k", 15, 256, 292},
    {"iq2_xxs", 16, 256, 66},
    {"iq2_xs", 17, 256, 74},
    {"iq3_xxs", 18, 256, 98},
    {"iq1_s", 19, 256, 50},
    {"iq4_nl", 20, 32, 18, BlockCoding::iq4_nl},
    {"iq3_s", 21, 256, 110},
    {"iq2_s", 22, 256, 82},
    {"iq4_xs", 23, 256, 136, BlockCoding::iq4_xs},
    {"iq1_m", 29, 256, 56},
    {"tq1_0", 34, 256, 54},
    {"tq2_0", 35, 256, 66},
    {"mxfp4", 39, 32, 17, BlockCoding::mxfp4},
    {"nvfp4", 40, 64, 36},
    {"q1_0", 41, 128, 18},
    {"q2_0", 42, 64, 18},
};

constexpr std::size_t kLongestBlock = 256;

class Decoded final : public ElementSource {
 public:
  Decoded(const BlockType& type, SourcePtr blocks)
      : ElementSource(blocks->size() / type.bytes * type.elements, sizeof(float)),
        type_(type),
        blocks_(std::move(blocks)) {}

  Inputs inputs() const override { return {blocks_.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::size_t length = type_.elements;
    const std::size_t most = std::min(kScratchBytes / type_.bytes, count / length + 1);
    const auto scratch = make_scratch(most * type_.bytes);
    while (count > 0) {
      const std::size_t skipped = first % length;
      const std::size_t whole = skipped == 0 ? std::min(most, count / length) : 0;
      blocks_->read(first / length * type_.bytes,
                    {scratch.get(), std::max<std::size_t>(whole, 1) * type_.bytes});
      std::size_t done = whole * length;
      if (whole > 0) {
        decode_blocks(type_.coding, scratch.get(), whole, out);
      } else {
        std::array<std::byte, kLongestBlock * sizeof(float)> one;
        decode_blocks(type_.coding, scratch.get(), 1, one.data());
        done = std::min(length - skipped, count);
        std::copy_n(one.data() + skipped * sizeof(float), done * sizeof(float), out);
      }
      first += done;
      count -= done;
      out += done * sizeof(float);
    }
  }

  const BlockType& type_;
  SourcePtr blocks_;
};

Shape shape_in_bytes(const BlockType& type, Shape shape) {
  element_count(shape);
  if (shape.empty() || shape.back() % type.elements != 0) {
    fail_damaged("the rows of its shape {} are not whole {} blocks of {} elements",
                 format_shape(shape), type.name, type.elements);
  }
  shape.back() = shape.back() / type.elements * type.bytes;
  return shape;
}

}  // namespace

const BlockType* block_type_with_id(std::uint32_t id) {
  const BlockType* found = std::ranges::find(kBlockTypes, id, &BlockType::id);
  return found != std::end(kBlockTypes) ? found : nullptr;
}

std::uint64_t byte_size(const BlockType& type, const Shape& shape) {
  return element_count(shape_in_bytes(type, shape));
}

Value add_block_tensor(Graph& graph, const BlockType& type, const Shape& shape, SourcePtr bytes) {
  std::vector<Value> dimensions;
  dimensions.reserve(shape.size());
  for (const std::int64_t dimension : shape) dimensions.push_back(graph.add_integer(dimension));
  const std::array details = {graph.add_string(type.name),
                              graph.add_container(Kind::tuple, dimensions)};
  return graph.add_tensor(
      {.view = make_tensor(DType::bits8, shape_in_bytes(type, shape), std::move(bytes)),
       .layout = Layout::blocks,
       .details = graph.add_container(Kind::tuple, details)});
}

const BlockType* block_type_of(const Graph& graph, Value tensor) {
  const TensorNode& node = graph.tensor(tensor);
  if (node.layout != Layout::blocks) return nullptr;
  return std::ranges::find(kBlockTypes, graph.text(graph.items(node.details)[0]), &BlockType::name);
}

std::optional<Tensor> numbers_of(const Graph& graph, Value tensor) {
  const TensorNode& node = graph.tensor(tensor);
  const BlockType* type = block_type_of(graph, tensor);
  if (type == nullptr) return node.view;
  if (type->coding == BlockCoding::none) return std::nullopt;
  return make_tensor(DType::float32, expect_shape(graph, graph.items(node.details)[1], "its shape"),
                     std::make_shared<Decoded>(*type, dense_bytes(node.view)));
}

Tensor require_numbers(const Graph& graph, Value tensor, std::string_view name, Option needing) {
  if (std::optional<Tensor> numbers = numbers_of(graph, tensor)) return std::move(*numbers);
  fail_unsupported("{} needs the values of {}, but ckpt does not dequantize {}", needing,
                   quote(name), block_type_of(graph, tensor)->name,
                   with({Option::exclude}, "leaves it out"));
}

}  // namespace ckpt
