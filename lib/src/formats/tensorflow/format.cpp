// Which checkpoint a path means: a prefix, its index, a SavedModel, or a trainer's folder.
#include "formats/tensorflow/format.h"

#include <google/protobuf/io/tokenizer.h>

#include "base/limits.h"
#include "base/text.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/table.h"
#include "model/glob.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kStateFile = "checkpoint";
constexpr std::string_view kNewestField = "model_checkpoint_path";
constexpr std::string_view kSavedVariables = "variables/variables";

std::string index_of(std::string_view prefix) {
  return fmt::format("{}{}", prefix, kBundleIndexSuffix);
}

// Its bytes are raw data, which can look like anything.
bool is_data_file_name(const std::string& name) {
  return name.find(".data-") != std::string::npos && glob_matches(R"(*.data-?????-of-?????)", name);
}

// The name of a SavedModel's graph; empty in any other folder.
std::string_view graph_file_in(const Folder& folder) {
  for (const std::string_view name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (folder.has_file(name)) return name;
  }
  return {};
}

// Orbax has a file of the same name, with data in it.
bool has_state_file(const Folder& folder) {
  if (!folder.has_file(kStateFile)) return false;
  const SourcePtr file = folder.open(kStateFile);
  std::string head = read_string(*file, 0, std::min(file->size(), kKiB));
  std::erase(head, '\0');  // It may be UTF-16.
  return head.find(kNewestField) != std::string::npos;
}

// The first key of both kinds of table is empty.
bool is_table_file(const Input& input) {
  return input.head().starts_with(std::string_view("\0\0", 2)) && ends_like_table(*input.file());
}

Evidence probe_tensorflow(Input& input) {
  // A model's folder may also have weights under the names that loaders look for, which come first.
  if (input.is_folder()) {
    const bool found = !graph_file_in(input.folder()).empty() || has_state_file(input.folder());
    return found ? Evidence::suffix : Evidence::none;
  }
  const bool found =
      input.exists()
          ? is_bundle_index(input) || is_table_file(input) || input.name() == "saved_model.pb" ||
                (input.name() == kStateFile && input.head().starts_with(kNewestField))
          : input.neighbours().has_file(index_of(input.name()));
  return found ? Evidence::content : Evidence::none;
}

Contents read_saved_model(const Folder& folder, std::string_view graph) {
  if (!folder.has_file(index_of(kSavedVariables)) &&
      (folder.type("variables") != PathType::folder || folder.names_in("variables").empty())) {
    fail_unsupported(
        "this SavedModel has no variables, and weights that are frozen into {} are not read",
        quote(graph));
  }
  folder.require_files({index_of(kSavedVariables)}, "file of the SavedModel");
  Contents contents = read_bundle(folder, std::string(kSavedVariables));
  contents.warn("graph-not-read", std::string(graph),
                fmt::format("only the variables are read: not the graph {}, nor any weights that "
                            "are frozen into it",
                            quote(graph)));
  return contents;
}

// The values of a field of strings, in protobuf's text format as TensorFlow lays it out.
std::vector<std::string> field_values(std::string_view text, std::string_view field) {
  std::vector<std::string> values;
  for (const std::string_view line : split(text, '\n')) {
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos || trim(line.substr(0, colon)) != field) continue;
    const std::string literal(trim(line.substr(colon + 1)));
    if (literal.size() < 2 || literal.find_first_of("\"'") != 0 || literal.back() != literal[0])
      fail_damaged("its {} is not a string in quotes", field);
    google::protobuf::io::Tokenizer::ParseString(literal, &values.emplace_back());
  }
  return values;
}

Contents read_newest(const Folder& folder) {
  std::size_t count = 0;
  std::string prefix = in_file(folder.path_of(kStateFile), [&] {
    const std::string text = read_text(*folder.open(kStateFile));
    count = field_values(text, "all_model_checkpoint_paths").size();
    const std::vector<std::string> paths = field_values(text, kNewestField);
    if (paths.empty() || paths.back().empty()) fail_damaged("it has no {}", kNewestField);
    return paths.back();
  });
  // TensorFlow 1 records an absolute path, and the folder may have moved since.
  if (!stays_inside(prefix) || !folder.has_file(index_of(prefix)))
    prefix.erase(0, prefix.find_last_of("/\\") + 1);
  if (!stays_inside(prefix) || !folder.has_file(index_of(prefix))) {
    fail_damaged("the file {} names {} as the newest checkpoint, but {} is missing",
                 quote(kStateFile), quote(prefix), quote(index_of(prefix)));
  }
  Contents contents = read_bundle(folder, prefix);
  contents.properties.emplace_back("checkpoint", prefix);
  if (count > 1) {
    contents.warn(
        "several-checkpoints", "",
        fmt::format("read {}, the newest of the folder's {} checkpoints", quote(prefix), count));
  }
  return contents;
}

[[noreturn]] void refuse_tensorflow_file(const Input& input) {
  const std::string& name = input.name();
  if (is_data_file_name(name)) {
    const std::string index = index_of(name.substr(0, name.rfind('.')));
    if (!input.neighbours().has_file(index))
      fail_damaged("this is one of TensorFlow's data files, and its index {} is missing",
                   quote(index));
    fail_unsupported("this is one of TensorFlow's data files; name its index, {}", quote(index));
  }
  if (name == kStateFile || name == "saved_model.pb")
    fail_unsupported("this file of TensorFlow's holds no variables; name the folder around it");
  if (!is_table_file(input)) fail_unsupported("this is not the .index of a TensorFlow checkpoint");
  // The header of an index is short, and starts with the number of shards.
  if (static_cast<unsigned char>(input.head()[2]) < 0x80 && input.head()[3] == '\x08')
    fail_unsupported(
        "this is TensorFlow's index, which must be named PREFIX.index beside its data");
  fail_unsupported(
      "this is a single-file checkpoint from before TensorFlow 1.0 (write_version=1), which ckpt "
      "does not read; load it with tf.train.load_checkpoint, and save it again");
}

Contents read_tensorflow(Input& input) {
  if (input.is_folder()) {
    const Folder& folder = input.folder();
    if (const std::string_view graph = graph_file_in(folder); !graph.empty())
      return read_saved_model(folder, graph);
    if (has_state_file(folder)) return read_newest(folder);
    fail_unsupported(
        "this folder has neither a saved_model.pb nor a file 'checkpoint'; name an .index file in "
        "it");
  }
  if (input.is_file() && input.has_suffix(kBundleIndexSuffix))
    return read_bundle(input.neighbours(), without_suffix(input.name(), kBundleIndexSuffix));
  if (!input.neighbours().has_file(index_of(input.name()))) {
    input.file();
    refuse_tensorflow_file(input);
  }
  return read_bundle(input.neighbours(), input.name());
}

}  // namespace

bool is_bundle_index(const Input& input) {
  if (!input.is_file() || !input.has_suffix(kBundleIndexSuffix)) return false;
  if (ends_like_table(*input.file())) return true;
  const std::string data = without_suffix(input.name(), kBundleIndexSuffix) + ".data-";
  return std::ranges::any_of(input.neighbours().names(),
                             [&](const std::string& name) { return name.starts_with(data); });
}

Format tensorflow_format() {
  return {.name = "tensorflow",
          .description = "TensorFlow's checkpoints, and the variables of a SavedModel",
          .abilities = {},
          .owns_name = is_data_file_name,
          .probe = probe_tensorflow,
          .read = read_tensorflow};
}

}  // namespace ckpt
