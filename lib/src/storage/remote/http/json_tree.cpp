#include <algorithm>
#include <nlohmann/json.hpp>

#include "storage/remote/http/plumbing.h"

namespace ckpt::http {
namespace {

constexpr std::size_t kMostJsonValues = 500'000;
constexpr std::size_t kDeepestJson = 64;

class JsonBuilder final : public nlohmann::json::json_sax_t {
 public:
  bool null() override { return add(Kind::null, {}); }
  bool boolean(bool value) override { return add(Kind::boolean, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) override {
    return add(Kind::number, std::to_string(value));
  }
  bool number_unsigned(std::uint64_t value) override {
    return add(Kind::number, std::to_string(value));
  }
  bool number_float(double /*value*/, const std::string& text) override {
    return add(Kind::number, text);
  }
  bool string(std::string& text) override { return add(Kind::string, text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool key(std::string& name) override {
    name_ = name;
    return true;
  }
  bool start_object(std::size_t /*size*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Kind::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

  JsonValue take_root() { return std::move(document_.children.front()); }

 private:
  using Kind = JsonValue::Kind;

  bool add(Kind kind, std::string text) {
    open_.back()->children.push_back({kind, std::move(name_), std::move(text), {}});
    name_.clear();
    return ++count_ <= kMostJsonValues;
  }

  // Nothing is added beside a value while it is open, so it stays where it is.
  bool open(Kind kind) {
    const bool added = add(kind, {});
    open_.push_back(&open_.back()->children.back());
    return added && open_.size() <= kDeepestJson;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  JsonValue document_;
  std::vector<JsonValue*> open_{&document_};
  std::string name_;
  std::size_t count_ = 0;
};

}  // namespace

const JsonValue* JsonValue::child(std::string_view child_name) const {
  if (kind != Kind::object) return nullptr;
  const auto found = std::ranges::find(children, child_name, &JsonValue::name);
  return found != children.end() ? &*found : nullptr;
}

std::string_view JsonValue::text_of(std::string_view child_name) const {
  const JsonValue* found = child(child_name);
  return found != nullptr ? std::string_view(found->text) : std::string_view();
}

std::optional<JsonValue> parse_json_tree(std::string_view text) {
  JsonBuilder builder;
  if (!nlohmann::json::sax_parse(text.begin(), text.end(), &builder)) return std::nullopt;
  return builder.take_root();
}

std::optional<std::map<std::string, std::string>> parse_flat_json(std::string_view text) {
  std::optional<JsonValue> tree = parse_json_tree(text);
  if (!tree || tree->kind != JsonValue::Kind::object) return std::nullopt;
  std::map<std::string, std::string> members;
  for (JsonValue& member : tree->children) members.emplace(member.name, std::move(member.text));
  return members;
}

}  // namespace ckpt::http
