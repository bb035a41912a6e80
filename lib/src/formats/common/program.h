#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

namespace ckpt {

// A program is a framework's description of the network, which is one of a checkpoint's companions.

enum class ProgramLanguage { mlir, paddle_protobuf, paddle_json };

/// `format` is the format that the program goes with.
inline Companion make_program(std::string path, SourcePtr bytes, std::string_view format) {
  return {std::string(kProgram), std::string(format), std::move(path), std::move(bytes)};
}

/// Told by the content.
ProgramLanguage language_of(const Companion& program);

/// Null unless the checkpoint has a program that goes with that format.
const Companion* program_for(const Contents& contents, std::string_view format);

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
