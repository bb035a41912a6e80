#include "formats/common/model_config.h"

#include <cmath>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "codecs/json.h"
#include "formats/model_folder/reading.h"
#include "model/value_text.h"
#include "storage/location.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

void write_config_value(const Graph& graph, Value value, JsonWriter& json) {
  if (graph.is(value, Kind::dict)) {
    json.begin_object(JsonLayout::line_each);
    graph.for_each_entry(value, [&](Value key, Value item) {
      write_config_value(graph, item, json.key(graph.text(key)));
    });
    json.end();
  } else if (graph.is(value, Kind::list)) {
    json.begin_array(JsonLayout::line_each);
    for (const Value item : graph.items(value)) write_config_value(graph, item, json);
    json.end();
  } else if (graph.is(value, Kind::real) && !std::isfinite(graph.real(value))) {
    const double number = graph.real(value);
    json.raw(std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
  } else {
    json.raw(to_json(graph, value));
  }
}

void put_entry(Graph& graph, Value dict, std::string_view key, Value value) {
  for (std::size_t slot = 0; slot < graph.items(dict).size(); slot += 2) {
    if (graph.text(graph.items(dict)[slot]) == key) return graph.set_item(dict, slot + 1, value);
  }
  graph.insert(dict, key, value);
}

}  // namespace

ModelConfig::ModelConfig(std::string path, std::string_view text) : path_(std::move(path)) {
  in_user_file(path_, [&] {
    root_ = parse_json(graph_, text, RepeatedKeys::refuse, NonFinite::accept);
    if (!graph_.is(root_, Kind::dict)) fail_usage("it is not a JSON object");
  });
}

std::optional<ModelConfig> ModelConfig::of(const Contents& contents) {
  if (contents.model_folder.empty()) return std::nullopt;
  Location file = locate(*open_model_folder(contents, contents.model_folder), "config.json");
  // The companion files may be just a tokenizer.
  if (const std::string own = own_model_folder(contents);
      file.type() != PathType::file && !own.empty())
    file = locate(*open_model_folder(contents, own), "config.json");
  if (!contents.edited_config.empty()) return ModelConfig(file.path, contents.edited_config);
  if (file.type() != PathType::file) return std::nullopt;
  return ModelConfig(file.path, in_user_file(file.path, [&] { return read_text(*file.open()); }));
}

Value ModelConfig::find(std::string_view key) const {
  Value value = root_;
  for (const std::string_view part : split(key, '.')) value = graph_.find(value, part);
  return value;
}

void ModelConfig::set(std::string_view key, std::string_view json) {
  const std::vector<std::string_view> parts = split(key, '.');
  Value dict = root_;
  for (const std::string_view part : std::span(parts).first(parts.size() - 1)) {
    const Value below = graph_.find(dict, part);
    if (below == kAbsent || graph_.is(below, Kind::none)) {
      put_entry(graph_, dict, part, graph_.add_dict());
    } else if (!graph_.is(below, Kind::dict)) {
      fail_usage("{} cannot be set, since {} is not an object", quote(key), quote(part));
    }
    dict = graph_.find(dict, part);
  }
  put_entry(graph_, dict, parts.back(), parse_users_json(graph_, json));
}

void ModelConfig::erase(std::string_view key) {
  const std::size_t dot = key.rfind('.');
  const Value dict = dot == std::string_view::npos ? root_ : find(key.substr(0, dot));
  if (!graph_.is(dict, Kind::dict)) return;
  std::vector<Value> kept;
  graph_.for_each_entry(dict, [&](Value own, Value value) {
    if (graph_.text(own) != key.substr(dot + 1)) kept.insert(kept.end(), {own, value});
  });
  graph_.set_items(dict, kept);
}

std::string ModelConfig::text() const {
  JsonWriter json;
  write_config_value(graph_, root_, json);
  return json.finish() + '\n';
}

}  // namespace ckpt
