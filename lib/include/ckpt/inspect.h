#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/runtime.h"

namespace ckpt {

struct TensorInfo {
  std::string name;
  std::string dtype;           ///< Empty if the file does not say.
  std::optional<Shape> shape;  ///< Unset if the file does not say.
  std::uint64_t bytes = 0;
  std::string layout;                  ///< "dense", "quantized", "sparse_coo", "meta" and so on.
  std::optional<std::string> same_as;  ///< The first name of the same view.
  std::string internal_name;           ///< Paddle's other name for it; may be empty.
};

struct Summary {
  std::vector<TensorInfo> tensors;
  std::uint64_t total_bytes = 0;  ///< Tied tensors count once.
  std::uint64_t values = 0;       ///< Plain values.
  /// What loading it in Python would import, beyond the format's own helpers.
  std::vector<std::string> foreign_classes;
  /// Facts about the file, such as its pickle protocol or its PyText version.
  std::vector<std::pair<std::string, std::string>> properties;
  std::vector<std::pair<std::string, std::string>> metadata;  ///< Of safetensors.
};

/// Reads no tensor data.
Summary summarize(const Checkpoint& checkpoint);

/// Calls `visit` for each plain value. The views last for that call.
void for_each_value(const Checkpoint& checkpoint,
                    const std::function<void(std::string_view name, std::string_view type,
                                             std::string_view json)>& visit);

/// Given a text piece by piece.
using TextSink = std::function<void(std::string_view piece)>;

struct PlainValue {
  std::string_view name;
  std::string_view type;
  std::string_view json;  ///< Only its start, if it is long.
  /// Set if it is long, and gives all of it. If that cannot be done, it throws before any piece.
  std::function<void(const TextSink&)> write_json;
};

/// As `for_each_value`, in memory that does not depend on the values' size.
void stream_values(const Checkpoint& checkpoint,
                   const std::function<void(const PlainValue&)>& visit);

/// Of a tensor's finite values; of their magnitudes if it is complex. NaN if there are none.
struct Statistics {
  double min = 0;
  double max = 0;
  double mean = 0;
  double standard_deviation = 0;  ///< Of the population, as in NumPy.
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  /// At most 16 bins, from that of `min` to that of `max`. Their edges are multiples of their
  /// width, which is a power of two, or 0 if all values are equal.
  std::vector<std::uint64_t> histogram;
  double histogram_start = 0;
  double bin_width = 0;
};

/// One entry for each of `Summary::tensors`; unset where the elements are not plain numbers.
std::vector<std::optional<Statistics>> statistics(const Checkpoint& checkpoint,
                                                  const Runtime& runtime = {});

enum class ShowAs { text, json };

/// The value of that name. As text, a tensor is printed as NumPy would, and anything else as
/// indented JSON. As JSON, a tensor is nested arrays, and a large one is a limit error.
std::string show(const Checkpoint& checkpoint, std::string_view name, ShowAs as = ShowAs::text);

/// Likewise, without holding the text. What it throws, it throws before the first piece.
void show(const Checkpoint& checkpoint, std::string_view name, ShowAs as, const TextSink& sink);

}  // namespace ckpt
