#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/annotations.h"
#include "formats/common/pickled.h"
#include "formats/paddle/binary.h"
#include "formats/paddle/program.h"
#include "formats/paddle/records.h"
#include "model/expect.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace {

constexpr std::string_view kOldProgram = "__model__";
constexpr std::string_view kOldParameters = "__params__";

bool is_record_file(const Folder& folder, const std::string& name) {
  if (!folder.has_file(name)) return false;
  const SourcePtr file = folder.open(name);
  return starts_like_record(read_string(*file, 0, std::min<std::uint64_t>(file->size(), 32)));
}

std::optional<Companion> chosen_program(const Input& input, const Folder& folder,
                                        const std::string& name) {
  if (const std::string& path = input.options().program; !path.empty()) {
    Companion given = make_program(path, resolve(path).open(), kPaddleBinary);
    if (language_of(given) != ProgramLanguage::mlir) return given;
  }
  return name == kStandardStream ? std::nullopt : program_beside(folder, name);
}

// Internal name to structured name, which may be empty.
std::map<std::string, std::string> read_info(const SourcePtr& file) {
  const Contents info = read_pickle_file(file);
  std::map<std::string, std::string> names;
  info.graph.for_each_entry(
      expect_dict(info.graph, info.root, "the table of variables"), [&](Value key, Value fields) {
        names.emplace(expect_string(info.graph, key, "a variable's name"),
                      info.graph.text(info.graph.find(fields, "structured_name")));
      });
  return names;
}

Records records_of(const SourcePtr& file, Contents& contents) {
  Records records = read_records(file);
  if (records.had_sequence_offsets) {
    contents.warn("lod-lost", "",
                  "a tensor has sequence offsets (LoD), which a rewrite leaves out");
  }
  return records;
}

void require_fit(const Contents& contents, const std::vector<Declaration>& declared) {
  const std::string mismatch =
      first_mismatch(declared, contents.graph, named_tensors(contents.graph, contents.root));
  if (!mismatch.empty())
    fail_damaged("the tensors do not go with the program {}: {}", quote(contents.program()->path),
                 mismatch);
}

void read_stream(const Input& input, const Folder& folder, const std::string& name,
                 const SourcePtr& file, Contents& contents) {
  Graph& graph = contents.graph;
  std::vector<Tensor> tensors = records_of(file, contents).tensors;
  const std::optional<Companion> program = chosen_program(input, folder, name);
  if (program) contents.set_companion(*program);
  std::map<std::string, std::string> info;
  if (const std::string info_name = name + std::string(kInfoSuffix); folder.has_file(info_name)) {
    const Companion table{std::string(kInfoSuffix), std::string(kPaddleBinary),
                          folder.path_of(info_name), folder.open(info_name)};
    contents.set_companion(table);
    info = in_file(table.path, [&] { return read_info(table.bytes); });
  }

  std::vector<Declaration> declared;
  if (program) {
    declared = persistent_variables(*program);
  } else if (!contents.companions.empty()) {
    for (const auto& entry : info) declared.push_back({entry.first});
  } else if (tensors.size() == 1 && !name.ends_with(kParametersSuffix) && name != kOldParameters) {
    contents.root = graph.add_tensor({.view = tensors[0]});
    return;
  } else {
    for (std::size_t i = 0; i < tensors.size(); ++i)
      declared.push_back({record_number(i, tensors.size())});
    contents.warn("no-names", "",
                  say("the stream holds no names and no program is beside it, so its tensors are "
                      "numbered",
                      with({{Option::input_program, "FILE"}}, "names them")));
  }
  if (declared.size() != tensors.size()) {
    fail_damaged("{}the stream has {}, but {} names {}",
                 tensors.size() < declared.size() ? "truncated, or not the right file: " : "",
                 count_of(tensors.size(), "record"),
                 program ? quote(program->path) : "its .info file", declared.size());
  }
  contents.root = graph.add_dict();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    TensorNode tensor{.view = std::move(tensors[i])};
    tensor.annotations.set_text(kStructuredName, info[declared[i].name]);
    graph.insert(contents.root, declared[i].name, graph.add_tensor(std::move(tensor)));
  }
  if (program) require_fit(contents, declared);
}

// A name with slashes is a path below the folder.
void read_variable_files(const Folder& folder, const std::string& below, int depth,
                         Contents& contents) {
  constexpr int kDeepest = 8;
  const std::vector<std::string> entries = folder.names_in(below);
  Prefetcher heads = prefetch_heads(
      folder, entries.size(), [&](std::size_t item) { return join_path(below, entries[item]); });
  for (const std::string& entry : entries) {
    heads.reach(static_cast<std::size_t>(&entry - entries.data()));
    const std::string name = join_path(below, entry);
    if (is_record_file(folder, name)) {
      const Records records =
          in_tensor(name, [&] { return records_of(folder.open(name), contents); });
      if (records.tensors.size() != 1)
        fail_unsupported("{} holds several tensors; name that file itself", quote(name));
      contents.graph.insert(contents.root, name,
                            contents.graph.add_tensor({.view = records.tensors[0]}));
    } else if (folder.type(name) == PathType::folder && depth < kDeepest) {
      read_variable_files(folder, name, depth + 1, contents);
    } else if (name != kOldProgram) {
      warn_of_stray(contents, name);
    }
  }
}

}  // namespace

std::string record_number(std::size_t index, std::size_t count) {
  return fmt::format("{:0{}}", index, std::to_string(count - 1).size());
}

std::optional<Companion> program_beside(const Folder& folder, const std::string& name) {
  if (name != kOldParameters)
    return find_paddle_program(folder, without_suffix(name, kParametersSuffix), kPaddleBinary);
  if (!folder.has_file(kOldProgram)) return std::nullopt;
  return make_program(folder.path_of(kOldProgram), folder.open(kOldProgram), kPaddleBinary);
}

Evidence probe_paddle_binary(Input& input) {
  if (input.is_file()) {
    if (starts_like_record(input.head())) return Evidence::content;
    return input.has_suffix(kParametersSuffix) && input.head()[0] == 0 ? Evidence::container
                                                                       : Evidence::none;
  }
  if (!input.exists()) {
    return input.neighbours().has_file(input.name() + std::string(kParametersSuffix))
               ? Evidence::suffix
               : Evidence::none;
  }
  if (input.folder().has_file(kOldProgram) || input.folder().has_file(kOldParameters))
    return Evidence::suffix;
  const std::vector<std::string>& names = input.entries();
  if (std::ranges::any_of(names,
                          [](const std::string& name) { return name.ends_with(".pdparams"); }))
    return Evidence::none;
  constexpr std::size_t kMostTried = 16;
  const std::size_t tried = std::min(names.size(), kMostTried);
  Prefetcher heads =
      prefetch_heads(input.folder(), tried, [&](std::size_t item) { return names[item]; });
  for (std::size_t i = 0; i < tried; ++i) {
    if (names[i].ends_with(kParametersSuffix)) break;
    heads.reach(i);
    if (is_record_file(input.folder(), names[i])) return Evidence::container;
  }
  return Evidence::none;
}

Contents read_paddle_binary(Input& input) {
  Contents contents;
  contents.framework = Framework::paddle;
  if (!input.is_folder()) {
    const std::string name = input.name() + std::string(input.exists() ? "" : kParametersSuffix);
    read_stream(input, input.neighbours(), name,
                input.exists() ? input.file() : input.neighbours().open(name), contents);
    return contents;
  }
  const Folder& folder = input.folder();
  const std::string combined(kOldParameters);
  if (folder.has_file(combined)) {
    read_stream(input, folder, combined, folder.open(combined), contents);
    return contents;
  }
  contents.root = contents.graph.add_dict();
  read_variable_files(folder, "", 0, contents);
  if (const auto program = chosen_program(input, folder, combined)) {
    contents.set_companion(*program);
    require_fit(contents, persistent_variables(*program));
  }
  return contents;
}

}  // namespace ckpt
