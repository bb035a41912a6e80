#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "model/graph.h"

// Parameters from the flat vectors that ZeRO cuts among the ranks.
namespace ckpt::deepspeed {

struct Parameter {
  std::string name;
  Shape shape;
};

using Parameters = std::vector<Parameter>;
using Weights = std::map<std::string, Tensor, std::less<>>;

/// Those of a dict from names to shapes.
Parameters parameters_in(const Graph& graph, Value shapes, std::string_view what);

/// Each rank's part of one flat vector.
class FlatParts {
 public:
  /// `count` of them, still without parts. Throws if the two numbers are past the limit.
  static std::vector<FlatParts> several(std::size_t count, std::size_t ranks);

  /// Rank 0 comes first. Throws unless `tensor` is a dense one with that rank's dtype.
  void set(std::size_t rank, const Graph& graph, Value tensor, std::string_view what);

  /// Stages 1 and 2: the parts are one after the other, and so are the parameters. `gaps` has the
  /// elements after each, or is empty.
  void cut_in_sequence(const Parameters& parameters, const Shape& gaps, Weights& weights) const;

  /// Stage 3: every part has an equal share of each parameter. Takes parameters from the front of
  /// `rest` until the parts are used up.
  void cut_in_stripes(std::span<const Parameter>& rest, Weights& weights) const;

 private:
  std::uint64_t length_of(std::size_t rank) const;

  DType dtype_ = DType::float32;
  std::shared_ptr<std::vector<SourcePtr>> parts_;
};

}  // namespace ckpt::deepspeed
