#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/message.h"
#include "sources/quantized/scaled.h"
#include "transform/quantized/settings.h"
#include "transform/quantized/weights.h"

namespace ckpt::quantized {

/// One quantized weight, as the code for its scheme sees it.
struct Stored {
  const Graph& graph;
  const std::vector<Named>& tensors;
  const Weight& weight;
  const Settings& settings;
  bool allow_overflow = false;

  bool has(Role role) const { return weight.parts.contains(role); }
  const std::string& name_of(Role role) const { return tensors[weight.parts.at(role)].name; }
  /// Throws if the weight lacks that part, or if it has no data.
  const Tensor& get(Role role) const;
  /// Also throws unless it is of a floating type.
  const Tensor& floats(Role role) const;
  /// "'fc.scales' (float16 [2, 8])"
  std::string describe(Role role) const;

  /// The bytes of a small part, read now and checked against their CRC.
  std::string bytes(Role role) const;
  /// Likewise.
  std::vector<std::int64_t> integers(Role role) const;

  Tensor scale(const Tensor& values, const Scaling& scaling) const {
    return scaled(values, scaling, weight.name, allow_overflow);
  }

  /// The one width of a field that `fits` the shapes, of the config's or else of those `possible`.
  unsigned bits(std::initializer_list<unsigned> possible,
                const std::function<bool(unsigned)>& fits) const;
  /// Whether the plain model stores it as [in, out], though it was quantized as [out, in].
  bool is_conv1d() const;

  /// For a part that does not go with the weight's values.
  [[noreturn]] void fail_misfit(Role role, std::string_view expected = {}) const;
  /// For what only a config can tell. `question` follows "the tensors do not tell".
  [[noreturn]] void fail_unsettled(std::string_view question) const;
};

/// A weight as the plain model has it.
struct Plain {
  Tensor tensor;    ///< Float32.
  std::string how;  ///< Such as "float8_e4m3fn in blocks of 128 x 128".
};

Plain plain_of_torch(const Stored& stored);
Plain plain_of_scaled(const Stored& stored);
Plain plain_of_packed(const Stored& stored);
Plain plain_of_mx_blocks(const Stored& stored);
Plain plain_of_qweight(const Stored& stored);
Plain plain_of_bnb_4bit(const Stored& stored);
Plain plain_of_bnb_8bit(const Stored& stored);

/// The same with its last two axes swapped.
Plain swapped(Plain plain);

/// A float32 of no dimensions.
Tensor constant(float number);

/// How many 32-bit words hold that many fields.
std::int64_t words_for(std::int64_t fields, unsigned bits);

}  // namespace ckpt::quantized
