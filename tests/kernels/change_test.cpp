#include "kernels/change.h"

#include <cmath>
#include <vector>

#include "kernels/cast.h"
#include "kernels/instruction_set.h"
#include "model/dtype.h"
#include "support/catch.h"

namespace ckpt::test {
namespace {

// One byte on, so that no element is aligned.
std::vector<std::byte> misaligned(const std::vector<double>& values, DType dtype) {
  std::vector<std::byte> bytes(1 + values.size() * item_size(dtype));
  cast_elements(DType::float64, reinterpret_cast<const std::byte*>(values.data()), dtype,
                bytes.data() + 1, values.size());
  return bytes;
}

TEST_CASE("the sums of a change are exact for small integers, with each instruction set") {
  // A block that is unchanged, one that is not, and a rest that fills no vector evenly.
  std::vector<double> before(2 * 2048 + 77);
  std::vector<double> after(before.size());
  ChangeSums wanted;
  for (std::size_t i = 0; i < before.size(); ++i) {
    const double step = i + 1 == before.size() ? -5 : i < 2048 ? 0 : static_cast<double>(i % 3);
    before[i] = static_cast<double>(i % 11) - 5;
    after[i] = before[i] + step;
    wanted += {.before = before[i] * before[i],
               .after = after[i] * after[i],
               .product = before[i] * after[i],
               .difference = step * step,
               .max_abs = std::abs(step),
               .mismatched = step != 0 ? 1U : 0U};
  }
  const DType dtypes[] = {DType::float32, DType::float64, DType::bfloat16, DType::float8_e4m3fn,
                          DType::int8,    DType::int32,   DType::int64};
  for (int set = 0; set <= static_cast<int>(host_instruction_set()); ++set) {
    for (const DType first : dtypes) {
      for (const DType second : dtypes) {
        INFO(to_string(first) << " to " << to_string(second) << " with set " << set);
        const std::vector<std::byte> a = misaligned(before, first);
        const std::vector<std::byte> b = misaligned(after, second);
        ChangeSums sums;
        const InstructionSet cap = instruction_set_cap.exchange(static_cast<InstructionSet>(set));
        add_change({first, a.data() + 1}, {second, b.data() + 1}, before.size(), sums);
        instruction_set_cap = cap;
        CHECK(sums.before == wanted.before);
        CHECK(sums.after == wanted.after);
        CHECK(sums.product == wanted.product);
        CHECK(sums.difference == wanted.difference);
        CHECK(sums.max_abs == 5);
        CHECK(sums.mismatched == wanted.mismatched);
      }
    }
  }
}

}  // namespace
}  // namespace ckpt::test
