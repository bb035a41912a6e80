#include "formats/safetensors/header.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/json.h"
#include "model/expect.h"

namespace ckpt {
namespace {

/// Takes the pieces of a header as the reference writer spells it. Each returns false on any other.
class CompactText {
 public:
  explicit CompactText(std::string_view text) : rest_(text) {}

  std::string_view rest() const { return rest_; }

  // With its size known, the comparison is a few instructions.
  template <std::size_t kSize>
  bool take(const char (&literal)[kSize]) {
    constexpr std::size_t kLength = kSize - 1;
    return rest_.size() >= kLength && std::memcmp(rest_.data(), literal, kLength) == 0 &&
           skip(kLength);
  }

  bool take_ascii(std::string_view& text) {
    if (!take("\"")) return false;
    const auto* end = std::find_if(rest_.begin(), rest_.end(), [](char c) {
      return c < ' ' || c > '~' || c == '"' || c == '\\';
    });
    text = {rest_.begin(), end};
    return skip(text.size()) && take("\"");
  }

  bool take_count(std::int64_t& number) {
    const auto [end, problem] = std::from_chars(rest_.begin(), rest_.end(), number);
    if (problem != std::errc() || rest_[0] == '-' || (rest_[0] == '0' && end != rest_.begin() + 1))
      return false;
    return skip(static_cast<std::size_t>(end - rest_.begin()));
  }

  bool take_entry(HeaderEntry& entry) {
    if (!take("{\"dtype\":") || !take_ascii(entry.dtype) || !take(",\"shape\":[")) return false;
    entry.shape.reserve(2);
    while (!take("]")) {
      if (entry.shape.size() == limits::kRank || (!entry.shape.empty() && !take(",")) ||
          !take_count(entry.shape.emplace_back()))
        return false;
    }
    return take(",\"data_offsets\":[") && take_count(entry.begin) && take(",") &&
           take_count(entry.end) && take("]}");
  }

  /// Up to the first closing brace that is outside a string. It is not checked.
  bool take_flat_object(std::string_view& object) {
    bool in_string = false;
    for (std::size_t at = 1; rest_.starts_with('{') && at < rest_.size(); ++at) {
      if (rest_[at] == '\\') {
        ++at;
      } else if (rest_[at] == '"') {
        in_string = !in_string;
      } else if (!in_string && (rest_[at] == '{' || rest_[at] == '}')) {
        object = rest_.substr(0, at + 1);
        return rest_[at] == '}' && skip(object.size());
      }
    }
    return false;
  }

 private:
  bool skip(std::size_t count) {
    rest_.remove_prefix(count);
    return true;
  }

  std::string_view rest_;
};

}  // namespace

SafetensorsHeader::SafetensorsHeader(std::string text) : text_(std::move(text)) {
  if (!trim(text_).starts_with('{')) fail_damaged("the header is not a JSON object");
  if (parse_compact()) return;
  entries.clear();
  parse_any();
}

// Nearly every file is spelled this way. This takes a third of simdjson's time, and nlohmann is
// slower still.
bool SafetensorsHeader::parse_compact() {
  CompactText text(trim(text_));
  std::string_view metadata_text;
  constexpr std::size_t kShortestEntry = 64;
  entries.reserve(text_.size() / kShortestEntry);
  for (bool more = text.take("{"); more; more = text.take(",")) {
    std::string_view name;
    if (!text.take_ascii(name) || !text.take(":")) return false;
    const bool taken = name == kSafetensorsMetadataKey
                           ? metadata_text.empty() && text.take_flat_object(metadata_text)
                           : text.take_entry(entries.emplace_back(HeaderEntry{name, {}, {}}));
    if (!taken) return false;
  }
  if (text.rest() != "}") return false;
  if (!metadata_text.empty())
    take_metadata(parse_json(json_, metadata_text, RepeatedKeys::keep_all));
  return true;
}

void SafetensorsHeader::parse_any() {
  const Value root = parse_json(json_, text_, RepeatedKeys::keep_all);
  json_.for_each_entry(root, [&](Value key, Value fields) {
    const std::string_view name = json_.text(key);
    if (name == kSafetensorsMetadataKey) return;
    const auto field = [&](std::string_view wanted, std::size_t position) {
      return json_.is(fields, Kind::list) ? expect_sequence(json_, fields, "its entry", 3)[position]
                                          : json_.find(fields, wanted);
    };
    in_tensor(name, [&] {
      const std::string_view dtype = expect_string(json_, field("dtype", 0), "its dtype");
      const Shape offsets = expect_shape(json_, field("data_offsets", 2), "its data_offsets");
      if (offsets.size() != 2)
        fail_damaged("its data_offsets {} are not a range", format_shape(offsets));
      entries.push_back({name, dtype, expect_shape(json_, field("shape", 1), "its shape"),
                         offsets[0], offsets[1]});
    });
  });
  const Value object = json_.find(root, kSafetensorsMetadataKey);
  if (object != kAbsent && !json_.is(object, Kind::none)) take_metadata(object);
}

void SafetensorsHeader::take_metadata(Value object) {
  json_.for_each_entry(
      expect_dict(json_, object, kSafetensorsMetadataKey), [&](Value key, Value value) {
        metadata.emplace_back(json_.text(key), expect_string(json_, value, "a metadata value"));
      });
}

}  // namespace ckpt
