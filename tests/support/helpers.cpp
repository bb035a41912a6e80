#include "support/helpers.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/text.h"
#include "codecs/json.h"
#include "model/names.h"
#include "model/value_text.h"
#include "sources/generated.h"
#include "storage/local/entries.h"
#include "storage/local/input_file.h"
#include "storage/path.h"

namespace ckpt::test {

std::string s3_test_folder() {
  const char* folder = std::getenv("CKPT_TEST_S3");
  return folder != nullptr ? folder : "";
}

Scratch::Scratch(Store store) : store_(store) {
  if (store == Store::memory) {
    path_ = MemoryStore::root();
    memory_.emplace();
  } else if (store == Store::s3) {
    static int made = 0;
    REQUIRE(!s3_test_folder().empty());
    path_ = join_path(s3_test_folder(), std::to_string(++made));
  } else {
    path_ = temporary_folder() + "/ckpt-test-XXXXXX";
    REQUIRE(mkdtemp(path_.data()) != nullptr);
  }
}

Scratch::~Scratch() {
  if (store_ == Store::local) remove_tree(path_);
}

void write_file(const std::string& path, std::string_view bytes) {
  make_folder_and_parents(parent_of(path));
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string read_file(const std::string& path) {
  const SourcePtr file = open_file(path);
  return read_string(*file, 0, file->size());
}

std::string bytes_in(const Tensor& tensor) {
  return read_string(*dense_bytes(tensor), 0, byte_size(tensor));
}

Checkpoint checkpoint_of(std::string_view json) {
  Checkpoint checkpoint;
  Contents& contents = contents_of(checkpoint);
  Graph& graph = contents.graph;
  contents.root = parse_json(graph, json);
  graph.for_each_node([&](Value value) {
    const auto parts = split(graph.text(value), ':');
    const auto dtype = parts.size() == 2 ? dtype_named(parts[0]) : std::nullopt;
    if (!dtype) return;
    Shape shape;
    for (const std::string_view part : split(parts[1], 'x')) {
      if (const auto dimension = parse_integer(part)) shape.push_back(*dimension);
    }
    graph.replace(
        value, graph.add_tensor({.view = random_tensor(*dtype, shape,
                                                       static_cast<std::uint64_t>(value), json)}));
  });
  return checkpoint;
}

Checkpoint open_bytes(std::string_view bytes, std::string_view name) {
  const Scratch scratch;
  write_file(scratch / name, bytes);
  return open(scratch / name);
}

std::string names_in(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  for (Named& leaf : named_leaves(contents_of(checkpoint).graph, contents_of(checkpoint).root))
    names.push_back(std::move(leaf.name));
  return join(names, " ");
}

std::string json_of(const Checkpoint& checkpoint) {
  return to_json(contents_of(checkpoint).graph, contents_of(checkpoint).root);
}

std::string as_flag(const Setting& setting) {
  std::string flag(to_string(setting.option));
  std::replace(flag.begin(), flag.end(), '_', '-');
  return "--" + flag + (setting.value.empty() ? "" : " " + setting.value);
}

std::string error_from(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return std::string(to_string(error.kind())) + ": " + error.message(as_flag);
  }
  return "no error";
}

std::string kinds_in(const std::vector<Finding>& findings) {
  std::vector<std::string> parts;
  parts.reserve(findings.size());
  for (const Finding& finding : findings)
    parts.emplace_back(trim(finding.kind + " " + finding.name));
  return join(parts, ", ");
}

std::string differences(const Checkpoint& expected, const Checkpoint& actual) {
  return kinds_in(verify(expected, actual).findings);
}

std::string unless_it_has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos ? "it has it" : text;
}

SaveOptions to_format(std::string_view format) {
  SaveOptions options;
  options.format = format;
  options.sync = false;
  return options;
}

}  // namespace ckpt::test
