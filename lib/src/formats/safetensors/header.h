#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/graph.h"

namespace ckpt {

constexpr std::string_view kSafetensorsMetadataKey = "__metadata__";

struct HeaderEntry {
  std::string_view name;
  std::string_view dtype;
  Shape shape;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// The JSON at the start of a safetensors file. Its views last as long as it does.
class SafetensorsHeader {
 public:
  explicit SafetensorsHeader(std::string text);
  SafetensorsHeader(const SafetensorsHeader&) = delete;
  SafetensorsHeader& operator=(const SafetensorsHeader&) = delete;

  /// As they stand: names may repeat, and nothing is checked but the JSON types.
  std::vector<HeaderEntry> entries;
  std::vector<std::pair<std::string_view, std::string_view>> metadata;

 private:
  bool parse_compact();
  void parse_any();
  void take_metadata(Value object);

  std::string text_;
  Graph json_;
};

}  // namespace ckpt
