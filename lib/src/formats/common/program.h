#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

namespace ckpt {

/// Tells the language by the content. `format` is the format that the program goes with.
Program load_program(std::string path, SourcePtr bytes, std::string_view format);

/// A variable as a program declares it. What the program does not say is unset.
struct Declaration {
  std::string name;
  std::optional<DType> dtype = {};
  std::optional<Shape> shape = {};
  bool optimizer_state = false;
};

/// How the tensors fall short of the declarations; empty if they do not.
std::string first_mismatch(const std::vector<Declaration>& declared, const Graph& graph,
                           const std::vector<Named>& tensors);

}  // namespace ckpt
