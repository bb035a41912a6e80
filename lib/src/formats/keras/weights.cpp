#include "formats/keras/weights.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/pickled.h"
#include "formats/keras/config.h"
#include "formats/keras/hdf5/library.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

using hdf5::Object;

// A long list goes on in `layer_names0`, `layer_names1` and so on.
constexpr const char* kOrderAttributes[] = {"layer_names", "weight_names"};
constexpr const char* kModelAttribute = "model_config";
constexpr const char* kTrainingAttribute = "training_config";

bool is_order_attribute(std::string_view name) {
  return std::ranges::any_of(kOrderAttributes,
                             [&](std::string_view start) { return name.starts_with(start); });
}

// The first string of an attribute; null if there is none.
const std::string* attribute_text(const Object& object, const std::string& name) {
  const auto found = object.attributes.find(name);
  return found == object.attributes.end() || found->second.empty() ? nullptr : found->second.data();
}

bool is_marked_bfloat16(const Object& object) {
  const std::string* dtype = attribute_text(object, "dtype");
  return object.dataset && object.dataset->is_opaque && dtype != nullptr && *dtype == "bfloat16";
}

bool is_keras_attribute(const Object& object, const std::string& name) {
  if (object.dataset) return name == "dtype" && is_marked_bfloat16(object);
  if (name == "name") return object.path == "vars" || object.path.ends_with("/vars");
  if (name == kModelAttribute || name == kTrainingAttribute)
    return object.path.empty() && attribute_text(object, name) != nullptr;
  return is_order_attribute(name) || name == "backend" || name == "keras_version";
}

std::set<std::string> imports_in(const Object& root) {
  std::set<std::string> imports;
  for (const char* name : {kModelAttribute, kTrainingAttribute}) {
    if (const std::string* json = attribute_text(root, name))
      imports.merge(in_tensor(name, [&] { return keras_config_imports(*json); }));
  }
  return imports;
}

// Text that sorts `dense_2` before `dense_10`.
std::string with_wide_numbers(std::string_view text) {
  std::string wide;
  while (!text.empty()) {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    if (digits > 0) wide.append({'0', static_cast<char>(std::min<std::size_t>(digits, 127))});
    wide += text.substr(0, std::max<std::size_t>(digits, 1));
    text.remove_prefix(std::max<std::size_t>(digits, 1));
  }
  return wide;
}

// HDF5 lists by name. Keras loads by position, so its own order is the useful one.
std::vector<const Object*> datasets_in_order(const hdf5::Listing& listing) {
  std::unordered_map<std::string, std::size_t> positions;
  for (const Object& group : listing.objects) {
    std::map<std::string, const hdf5::Strings*> lists;
    for (const auto& [name, members] : group.attributes) {
      if (is_order_attribute(name)) lists.emplace(with_wide_numbers(name), &members);
    }
    for (const auto& list : lists) {
      for (const std::string& member : *list.second)
        positions.emplace(group.path.empty() ? member : group.path + '/' + member,
                          positions.size());
    }
  }
  std::vector<std::pair<std::string, const Object*>> keyed;
  for (const Object& object : listing.objects) {
    if (!object.dataset) continue;
    // The listed groups around it, and then itself. A weight's name can have slashes.
    std::string key;
    std::size_t done = 0;
    for (std::size_t end = 0; end != std::string::npos;) {
      end = object.path.find('/', end + 1);
      const auto found = positions.find(object.path.substr(0, end));
      if (found == positions.end()) continue;
      key += fmt::format("\1{}", found->second);
      done = std::min(end, object.path.size());
    }
    keyed.emplace_back(with_wide_numbers(key + object.path.substr(done)), &object);
  }
  std::ranges::sort(keyed);
  std::vector<const Object*> datasets;
  datasets.reserve(keyed.size());
  for (const auto& each : keyed) datasets.push_back(each.second);
  return datasets;
}

}  // namespace

std::set<std::string> keras_file_imports(const Source& file) {
  return imports_in(
      hdf5::list_file(file, {{kModelAttribute, kTrainingAttribute}, true}).objects.at(0));
}

std::vector<std::string> KerasWeights::add_file(const SourcePtr& file, const std::string& path) {
  const hdf5::Listing listing = hdf5::list_file(
      *file,
      {{kOrderAttributes[0], kOrderAttributes[1], kModelAttribute, kTrainingAttribute, "dtype"}});
  Graph& graph = contents_.graph;
  std::vector<std::string> paths;
  std::unordered_map<std::uint64_t, Value> first_of;
  for (const Object* object : datasets_in_order(listing)) {
    const hdf5::Dataset& dataset = *object->dataset;
    const std::string name = hdf5::name_of_path(object->path);
    in_tensor(name, [&] {
      Value& value = first_of[object->identity];
      if (value == kAbsent && dataset.dtype) {
        value = graph.add_tensor({.view = hdf5::dataset_tensor(file, *object, spool_)});
      } else if (value == kAbsent) {
        std::size_t next = 0;
        value = add_string_array(graph, dataset.shape, [&] { return dataset.strings.at(next++); });
      }
      values_.add(name, value);
      if (!dataset.is_opaque || is_marked_bfloat16(*object)) return;
      if (const std::string* other = attribute_text(*object, "dtype"))
        fail_unsupported("its dtype {} is not supported", quote(*other));
      guessed_.push_back(name);
    });
    paths.push_back(object->path);
  }
  for (const Object& object : listing.objects) {
    for (const auto& attribute : object.attributes) {
      if (!is_keras_attribute(object, attribute.first))
        attributes_left_.push_back(hdf5::name_of_path(object.path) + '#' + attribute.first);
    }
  }
  const Object& root = listing.objects.at(0);
  imports_.merge(imports_in(root));
  if (const std::string* json = attribute_text(root, kModelAttribute))
    contents_.set_companion(
        {std::string(kProgram), "keras", path + '#' + kModelAttribute, memory_source(*json)});
  if (listing.begin > 0) {
    contents_.warn("user-block", "",
                   fmt::format("the first {} are an HDF5 user block, which is not read",
                               format_size(listing.begin)));
  }
  warn_of_trailing_bytes(contents_, listing.end, file->size());
  return paths;
}

void KerasWeights::add_config(std::string_view json, const std::string& path) {
  imports_.merge(keras_config_imports(json));
  contents_.set_companion({std::string(kProgram), "keras", path, memory_source(std::string(json))});
}

Contents KerasWeights::finish() {
  contents_.foreign_classes.assign(imports_.begin(), imports_.end());
  for (const std::string& name : imports_) {
    if (!keras_import_runs_code(name)) continue;
    contents_.warn("runs-code", name,
                   fmt::format("loading this model in Keras would use {}, which can run any code",
                               quote(name)));
  }
  if (!guessed_.empty()) {
    contents_.warn(
        "dtype-guessed", guessed_[0],
        fmt::format(
            "the file gives only the width of {}; read as bfloat16, which Keras stores that way",
            quote_some(guessed_)));
  }
  if (!attributes_left_.empty()) {
    contents_.warn("attributes-not-read", attributes_left_[0],
                   fmt::format("HDF5 attributes that are not Keras's own are not read: {}",
                               quote_some(attributes_left_)));
  }
  return std::move(contents_);
}

}  // namespace ckpt
