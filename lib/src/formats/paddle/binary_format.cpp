#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/pickle_writer.h"
#include "formats/common/annotations.h"
#include "formats/paddle/binary.h"
#include "formats/paddle/formats.h"
#include "formats/paddle/names.h"
#include "formats/paddle/program.h"
#include "formats/paddle/records.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// Weights that are written beside a program have to go with it.
std::optional<Contents> adapt(const Contents& contents, const WriteRequest& request) {
  std::optional<Contents> adapted = with_internal_names(contents, request);
  if (program_for(contents, kPaddleBinary) != nullptr || request.neighbours == nullptr)
    return adapted;
  if (auto program = program_beside(*request.neighbours, request.name)) {
    if (!adapted) adapted.emplace(contents);
    adapted->companions = {std::move(*program)};
  }
  return adapted;
}

void require_program_fits(const Contents& contents, const Companion& program,
                          const std::vector<Named>& tensors) {
  const std::vector<Declaration> declared = persistent_variables(program);
  std::string mismatch = first_mismatch(declared, contents.graph, tensors);
  for (std::size_t i = 0; mismatch.empty() && i < tensors.size(); ++i) {
    if (i >= declared.size() || declared[i].name != tensors[i].name) {
      mismatch = fmt::format("it has no variable {}", quote(tensors[i].name));
    }
  }
  if (mismatch.empty()) return;
  fail_unsupported("the output would not load with the program {}: {}", quote(program.path),
                   mismatch, Remedy{"give the right one with", {{Option::program, "FILE"}}, ""},
                   advice("go through another format to leave it behind"));
}

bool are_numbered(const std::vector<Named>& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].name != record_number(i, tensors.size())) return false;
  }
  return true;
}

// As `paddle.jit.save` writes beside its stream.
PlannedBytes info_file(const Contents& contents, const std::vector<Named>& tensors,
                       const Runtime& runtime) {
  Graph graph;
  const Value table = graph.add_dict();
  for (const Named& each : tensors) {
    const TensorNode& tensor = contents.graph.tensor(each.value);
    const Value fields = graph.add_dict();
    if (tensor.has(kStructuredName))
      graph.insert(fields, "structured_name",
                   graph.add_text(tensor.annotations.text(kStructuredName)));
    graph.insert(fields, "stop_gradient", graph.add_bool(!is_inexact(tensor.view.dtype)));
    graph.insert(table, each.name, fields);
  }
  return PickleWriter(graph, table, Framework::paddle, 2, runtime).dump();
}

OutputPlan write(const Contents& contents, const WriteRequest& request) {
  std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  if (tensors.empty()) fail_unsupported("paddle-binary cannot hold a checkpoint without tensors");
  std::sort(tensors.begin(), tensors.end(),
            [](const Named& a, const Named& b) { return a.name < b.name; });
  PlannedBytes stream;
  for (const Named& tensor : tensors)
    append_record(stream, contents.graph.tensor(tensor.value).view);
  const Companion* program = program_for(contents, kPaddleBinary);
  const bool with_program = program != nullptr;
  if (with_program) require_program_fits(contents, *program, tensors);

  OutputPlan plan;
  if (request.name == kStandardStream) {
    request.warnings.push_back(
        make_warning("no-names", "",
                     say("the stream holds no names, and a pipe has no room for a file that "
                         "does",
                         with({{Option::input_program, "FILE"}}, "names it when it is read"))));
  } else {
    const std::string info_name = request.name + std::string(kInfoSuffix);
    const bool new_program = plan_paddle_program(
        contents, request, without_suffix(request.name, kParametersSuffix), kPaddleBinary, plan);
    const bool stale_info = request.has_neighbour(info_name) && (new_program || !with_program);
    const bool numbered = request.name.ends_with(kParametersSuffix) && are_numbered(tensors);
    if (const Companion* info = new_program ? contents.companion(kInfoSuffix) : nullptr) {
      plan.push_back({info_name, PlannedBytes(info->bytes)});
    } else if (stale_info || (!with_program && !numbered)) {
      plan.push_back({info_name, info_file(contents, tensors, request.runtime)});
    }
  }
  plan.push_back({request.name, std::move(stream)});
  return plan;
}

std::string_view name_problem(std::string_view name) {
  return is_utf8(name) ? "" : "it is not UTF-8";
}

}  // namespace

Format paddle_binary_format() {
  return {.name = kPaddleBinary,
          .description = "the tensor stream of Paddle's inference models",
          .suffixes = {kParametersSuffix},
          .framework = Framework::paddle,
          .abilities = {.structure = Structure::flat_tensors,
                        .dtypes = paddle_binary_dtypes(),
                        .max_rank = 9,
                        .name_problem = name_problem},
          .options = {Option::program},
          .probe = probe_paddle_binary,
          .read = read_paddle_binary,
          .adapt = adapt,
          .write = write};
}

}  // namespace ckpt
