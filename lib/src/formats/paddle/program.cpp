#include "formats/paddle/program.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "model/expect.h"
#include "paddle_program.pb.h"
#include "sources/basic.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr DTypeCode<int> kTypeNumbers[] = {
    {DType::boolean, 0},        {DType::int16, 1},        {DType::int32, 2},
    {DType::int64, 3},          {DType::float16, 4},      {DType::float32, 5},
    {DType::float64, 6},        {DType::uint8, 20},       {DType::int8, 21},
    {DType::bfloat16, 22},      {DType::complex64, 23},   {DType::complex128, 24},
    {DType::float8_e4m3fn, 32}, {DType::float8_e5m2, 33}, {DType::uint16, 36},
    {DType::uint32, 37},        {DType::uint64, 38},      {DType::uint64, 19},
};

constexpr DTypeCode<std::string_view> kJsonTypes[] = {
    {DType::boolean, "0.t_bool"}, {DType::int8, "0.t_i8"},       {DType::int16, "0.t_i16"},
    {DType::int32, "0.t_i32"},    {DType::int64, "0.t_i64"},     {DType::uint8, "0.t_ui8"},
    {DType::float16, "0.t_f16"},  {DType::bfloat16, "0.t_bf16"}, {DType::float32, "0.t_f32"},
    {DType::float64, "0.t_f64"},  {DType::complex64, "0.t_c64"}, {DType::complex128, "0.t_c128"},
};

Declaration declaration_of(std::string name, const paddle_proto::TensorDescription& tensor) {
  return {std::move(name), dtype_of_code(kTypeNumbers, tensor.data_type()),
          Shape(tensor.dims().begin(), tensor.dims().end())};
}

std::vector<Declaration> protobuf_variables(const Source& bytes) {
  paddle_proto::Program program;
  if (!program.ParsePartialFromString(read_string(bytes, 0, bytes.size())) ||
      program.blocks().empty()) {
    fail_damaged("this is not a Paddle program");
  }
  // Old programs do not.
  const auto& first = program.blocks(0).variables();
  const bool marks_parameters = std::any_of(
      first.begin(), first.end(), [](const auto& variable) { return variable.is_parameter(); });
  std::vector<Declaration> variables;
  for (const auto& block : program.blocks()) {
    for (const auto& variable : block.variables()) {
      // Feeds, fetches, readers and raw handles are persistable but never saved.
      const int kind = variable.type().kind();
      if (!variable.persistable() || kind == 9 || kind == 10 || kind == 15 || kind == 17) continue;
      std::string name(variable.name());
      variables.push_back(variable.type().has_dense()
                              ? declaration_of(std::move(name), variable.type().dense().tensor())
                              : Declaration{std::move(name)});
      variables.back().optimizer_state = marks_parameters && !variable.is_parameter();
    }
  }
  return variables;
}

/// Finds the variables of a PIR program.
class JsonProgram {
 public:
  explicit JsonProgram(const Source& bytes)
      : root_(parse_json(json_, read_text(bytes), RepeatedKeys::keep_all)) {}

  std::vector<Declaration> variables() const {
    std::vector<Declaration> found;
    const Value program =
        expect_dict(json_, json_.find(root_, "program"), "the JSON's \"program\"");
    for (const Value region : list(program, "regions")) {
      for (const Value block : list(region, "blocks")) {
        for (const Value op : list(block, "ops")) add_variable(op, found);
      }
    }
    return found;
  }

 private:
  std::span<const Value> list(Value object, std::string_view key) const {
    return json_.items(json_.find(object, key));
  }

  // Attributes are {"N": name, "AT": {"D": value}}.
  Value attribute(Value op, std::string_view group, std::string_view name) const {
    for (const Value each : list(op, group)) {
      if (json_.is_string(json_.find(each, "N"), name))
        return json_.find(json_.find(each, "AT"), "D");
    }
    return kAbsent;
  }

  void add_variable(Value op, std::vector<Declaration>& found) const {
    if (json_.is_string(json_.find(op, "#"), "p")) {
      const std::span<const Value> flags = list(op, "OA");
      if (!flags.empty() && !expect_flag(json_, flags[0], "a parameter's flag")) return;
      found.push_back(
          declare(expect_sequence(json_, json_.find(op, "A"), "a parameter's attributes", 4)[3],
                  json_.find(op, "O")));
    } else if (json_.is_string(json_.find(op, "#"), "1.data")) {
      const std::span<const Value> flags = json_.items(attribute(op, "OA", "persistable"));
      if (flags.empty() || !expect_flag(json_, json_.find(flags[0], "D"), "an input's flag"))
        return;
      found.push_back(
          declare(attribute(op, "A", "name"),
                  expect_sequence(json_, json_.find(op, "O"), "an input's results", 1)[0]));
      found.back().optimizer_state = true;
    }
  }

  Declaration declare(Value name, Value result) const {
    Declaration variable{std::string(expect_string(json_, name, "a variable's name"))};
    const std::span<const Value> type = list(json_.find(result, "TT"), "D");
    if (type.size() >= 2) {
      variable.dtype = dtype_of_code(kJsonTypes, json_.text(json_.find(type[0], "#")));
      variable.shape = expect_shape(json_, type[1], "a variable's shape");
    }
    return variable;
  }

  Graph json_;
  Value root_;
};

}  // namespace

std::optional<Companion> find_paddle_program(const Folder& folder, const std::string& stem,
                                             std::string_view format) {
  for (const std::string& name : {stem + ".json", stem + ".pdmodel"}) {
    if (!folder.has_file(name)) continue;
    const SourcePtr bytes = folder.open(name);
    const std::string head = read_string(*bytes, 0, std::min<std::uint64_t>(bytes->size(), 512));
    // Any other JSON file may have the same stem.
    if (name.ends_with(".json") && head.find("\"pir\"") == std::string::npos) continue;
    return make_program(folder.path_of(name), bytes, format);
  }
  return std::nullopt;
}

std::vector<Declaration> persistent_variables(const Companion& program) {
  if (language_of(program) == ProgramLanguage::mlir)
    fail_usage("{} is not a Paddle program", quote(program.path));
  std::vector<Declaration> variables = in_file(program.path, [&] {
    return language_of(program) == ProgramLanguage::paddle_json
               ? JsonProgram(*program.bytes).variables()
               : protobuf_variables(*program.bytes);
  });
  std::stable_sort(variables.begin(), variables.end(),
                   [](const auto& a, const auto& b) { return a.name < b.name; });
  variables.erase(std::unique(variables.begin(), variables.end(),
                              [](const auto& a, const auto& b) { return a.name == b.name; }),
                  variables.end());
  return variables;
}

bool plan_paddle_program(const Contents& contents, const WriteRequest& request,
                         const std::string& stem, std::string_view format, OutputPlan& plan) {
  if (program_for(contents, format) == nullptr) return false;
  const Companion& program = *contents.program();
  const std::string name =
      stem + (language_of(program) == ProgramLanguage::paddle_json ? ".json" : ".pdmodel");
  if (request.has_neighbour(name) && same_bytes(*request.neighbours->open(name), *program.bytes))
    return false;
  if (request.has_neighbour(name) && !find_paddle_program(*request.neighbours, stem, format)) {
    fail_usage("{} is in the way of the program, and is not one itself; move it first",
               quote(name));
  }
  plan.push_back({name, PlannedBytes(program.bytes)});
  return true;
}

Declaration parse_tensor_description(std::string_view bytes) {
  paddle_proto::TensorDescription tensor;
  if (!tensor.ParsePartialFromString(std::string(bytes)) || !tensor.has_data_type()) {
    fail_damaged("a record's description of its tensor is malformed");
  }
  Declaration declared = declaration_of({}, tensor);
  if (!declared.dtype)
    fail_unsupported("Paddle's data type {} is not supported", tensor.data_type());
  return declared;
}

std::string tensor_description(DType dtype, const Shape& shape) {
  paddle_proto::TensorDescription tensor;
  tensor.set_data_type(code_of_dtype(kTypeNumbers, dtype).value());
  tensor.mutable_dims()->Add(shape.begin(), shape.end());
  return tensor.SerializeAsString();
}

std::vector<DType> paddle_binary_dtypes() {
  return dtypes_in(kTypeNumbers);
}

}  // namespace ckpt
