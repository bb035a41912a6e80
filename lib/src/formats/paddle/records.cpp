#include "formats/paddle/records.h"

#include "base/error.h"
#include "codecs/cursor.h"
#include "formats/paddle/program.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kMostLevels = 64;
constexpr std::uint32_t kLongestDescription = 1024;

}  // namespace

bool starts_like_record(std::string_view head) {
  if (head.size() < 21 || load<std::uint32_t>(head.data()) != 0) return false;
  const auto levels = load<std::uint64_t>(&head[4]);
  if (levels > 0) return levels <= kMostLevels && load<std::uint64_t>(&head[12]) % 8 == 0;
  // The description starts with the tag of its first field.
  return load<std::uint32_t>(&head[12]) == 0 && head[20] == 8;
}

Records read_records(const SourcePtr& file) {
  Records records;
  for (Cursor in(file); in.remaining() > 0;) {
    const std::uint64_t start = in.position();
    const auto require = [&](bool holds) {
      if (!holds) fail_damaged("the record at byte {} is corrupt, or is not a dense tensor", start);
    };
    require(in.number<std::uint32_t>() == 0);
    const auto levels = in.number<std::uint64_t>();
    require(levels <= kMostLevels);
    for (std::uint64_t level = 0; level < levels; ++level) in.skip(in.number<std::uint64_t>());
    records.had_sequence_offsets |= levels > 0;
    require(in.number<std::uint32_t>() == 0);
    const auto size = in.number<std::uint32_t>();
    require(size <= kLongestDescription);
    const Declaration tensor = parse_tensor_description(in.take(size));
    const DType dtype = tensor.dtype.value();
    records.tensors.push_back(
        make_tensor(dtype, tensor.shape.value(), in.skip(byte_size(dtype, tensor.shape.value()))));
  }
  return records;
}

void append_record(PlannedBytes& out, const Tensor& tensor) {
  const std::string description = tensor_description(tensor.dtype, tensor.shape);
  out.append(std::string(16, '\0'));  // Two versions, and no levels between them.
  out.append_number(static_cast<std::uint32_t>(description.size()));
  out.append(description);
  out.append(dense_bytes(tensor));
}

}  // namespace ckpt
