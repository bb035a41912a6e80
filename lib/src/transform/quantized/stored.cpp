#include "transform/quantized/stored.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "model/outsized.h"
#include "model/value_text.h"
#include "sources/basic.h"
#include "sources/checksummed.h"
#include "sources/elementwise.h"
#include "transform/conv1d_names.h"

namespace ckpt::quantized {
namespace {

std::string_view noun_for(Role role) {
  switch (role) {
    case Role::scales: return "scales";
    case Role::zeros: return "zero points";
    case Role::divisor:
    case Role::factor: return "second level of scales";
    case Role::groups: return "g_idx";
    case Role::shape: return "weight_shape";
    case Role::table: return "quant_map";
    case Role::factor_table: return "nested_quant_map";
    default: return "data";
  }
}

// What is read now reaches no output, so nothing would check its CRC later.
std::string read_checked(const Tensor& tensor, const std::string& name) {
  constexpr std::uint64_t kMostBytes = 8 * kMiB;
  if (byte_size(tensor) > kMostBytes)
    fail(ErrorKind::limit, "{} is over the limit of {}", quote(name), format_size(kMostBytes));
  std::string bytes = read_string(*dense_bytes(tensor), 0, byte_size(tensor));
  for (const ChecksummedSource* record : records_behind(tensor)) record->check();
  return bytes;
}

}  // namespace

const Tensor& Stored::get(Role role) const {
  if (!has(role)) {
    fail_unsupported("{} is quantized, but lacks its {}", describe(Role::values), noun_for(role),
                     advice("if this is one shard, open the model's folder"));
  }
  const Value value = tensors[weight.parts.at(role)].value;
  const TensorNode& node = graph.tensor(value);
  if (node.layout != (weight.scheme == Scheme::torch ? Layout::quantized : Layout::dense))
    fail_unsupported("{} is a {} tensor", quote(name_of(role)), facts_of(graph, value).layout);
  require_readable(node);
  return node.view;
}

const Tensor& Stored::floats(Role role) const {
  if (family(get(role).dtype) != Family::floating) fail_misfit(role, "floats");
  return get(role);
}

std::string Stored::describe(Role role) const {
  const Tensor& view = graph.tensor(tensors[weight.parts.at(role)].value).view;
  return fmt::format("{} ({})", quote(name_of(role)), ckpt::describe(view.dtype, view.shape));
}

std::string Stored::bytes(Role role) const {
  return read_checked(get(role), name_of(role));
}

std::vector<std::int64_t> Stored::integers(Role role) const {
  if (family(get(role).dtype) != Family::integer) fail_misfit(role, "integers");
  const std::string data =
      read_checked(cast_tensor(get(role), DType::int64, {name_of(role)}), name_of(role));
  std::vector<std::int64_t> numbers(data.size() / sizeof(std::int64_t));
  std::ranges::copy(bytes_of(data), std::as_writable_bytes(std::span(numbers)).begin());
  return numbers;
}

unsigned Stored::bits(std::initializer_list<unsigned> possible,
                      const std::function<bool(unsigned)>& fits) const {
  std::set<unsigned> found = settings.bits.empty() ? std::set<unsigned>(possible) : settings.bits;
  std::erase_if(found, [&](unsigned each) { return !fits(each); });
  if (found.size() > 1) fail_unsettled("how many bits a value has");
  if (found.empty()) {
    fail_unsupported("the shapes of {} and the tensors beside it fit no {}", describe(Role::values),
                     settings.bits.empty() ? "packing that is supported"
                                           : "number of bits that the config gives");
  }
  return *found.begin();
}

bool Stored::is_conv1d() const {
  const std::string module = without_suffix(weight.name, ".weight");
  if (std::ranges::count(split(kConv1dLayers, ' '), last_part(module)) == 0) return false;
  // Other models give these names to Linear layers.
  if (settings.model_types.empty()) fail_unsettled("whether this is a Linear or GPT-2's Conv1D");
  return std::ranges::any_of(split(kConv1dModels, ' '), [&](std::string_view type) {
    return settings.model_types.contains(std::string(type));
  });
}

void Stored::fail_misfit(Role role, std::string_view expected) const {
  const std::string detail = expected.empty() ? "" : fmt::format(": expected {}", expected);
  if (role == Role::values)
    fail_unsupported("{} is in no layout that is supported{}", describe(role), detail);
  fail_unsupported("{} does not fit {}{}", describe(role), describe(Role::values), detail);
}

void Stored::fail_unsettled(std::string_view question) const {
  fail_usage("the tensors do not tell {}, and {}", question,
             settings.path.empty() ? "no config.json goes with them"
                                   : "neither does " + printable(settings.path),
             use({Option::companions}, "to name a folder with the quantized model's config"));
}

Plain swapped(Plain plain) {
  return {transposed(std::move(plain.tensor)), plain.how + ", transposed"};
}

Tensor constant(float number) {
  std::string bytes;
  append_number(bytes, number);
  return make_tensor(DType::float32, {}, memory_source(std::move(bytes)));
}

std::int64_t words_for(std::int64_t fields, unsigned bits) {
  return (fields * bits + 31) / 32;
}

}  // namespace ckpt::quantized
