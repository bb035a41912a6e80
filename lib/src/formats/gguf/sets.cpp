// A model in several files, as llama-gguf-split makes them.
#include <set>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/parts.h"
#include "formats/gguf/file.h"
#include "formats/gguf/keys.h"
#include "model/expect.h"
#include "model/facts/key_table.h"

namespace ckpt::gguf {
namespace {

struct PlaceInSet {
  std::int64_t number = 0;  ///< From 0.
  std::int64_t count = 1;
  std::int64_t tensors = 0;  ///< In all parts.
};

PlaceInSet place_of(const Contents& file) {
  const Value table = key_table_of(file);
  const auto number = [&](std::string_view key) {
    return expect_integer(file.graph, file.graph.find(table, key), fmt::format("the key {}", key));
  };
  if (file.graph.find(table, kPartCountKey) == kAbsent) return {};
  const std::int64_t count = number(kPartCountKey);
  // llama-gguf-split leaves a count of 0 when it merges.
  if (count == 0 || count == 1) return {};
  const PlaceInSet place{number(kPartNumberKey), count, number(kTensorTotalKey)};
  if (place.number < 0 || place.number >= count || count > UINT16_MAX)
    fail_damaged("{} is {} and {} is {}", kPartNumberKey, place.number, kPartCountKey, count);
  return place;
}

std::string ending_of(std::int64_t number, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", number + 1, count);
}

void drop_split_keys(Contents& contents) {
  Graph& graph = contents.graph;
  std::vector<Value> items;
  graph.for_each_entry(key_table_of(contents), [&](Value key, Value value) {
    if (!is_split_key(graph.text(key))) items.insert(items.end(), {key, value});
  });
  set_key_table(contents, graph.add_container(Kind::dict, items));
}

/// Adds the later parts to the first, in their order.
class SetJoiner {
 public:
  SetJoiner(Contents first, const PlaceInSet& set) : whole_(std::move(first)), set_(set) {
    check_place(whole_);
    const Value table = key_table_of(whole_);
    whole_.graph.for_each_entry(whole_.root, [&](Value key, Value value) {
      if (value != table) names_.insert(whole_.graph.text(key));
    });
  }

  void add(const std::string& file, const Contents& part) {
    check_place(part);
    Graph& graph = whole_.graph;
    graph.for_each_entry(whole_.absorb(part), [&](Value key, Value value) {
      if (!graph.is(value, Kind::tensor)) return warn_of_keys(file, value);
      if (!names_.insert(graph.text(key)).second)
        fail_damaged("{} is in an earlier part too", quote(graph.text(key)));
      graph.insert(whole_.root, key, value);
    });
  }

  Contents finish() && {
    if (std::ssize(names_) != set_.tensors) {
      fail_damaged("the parts hold {}, but {} says {}", count_of(names_.size(), "tensor"),
                   kTensorTotalKey, set_.tensors);
    }
    whole_.properties.emplace_back("parts", std::to_string(set_.count));
    return std::move(whole_);
  }

 private:
  void check_place(const Contents& part) {
    const PlaceInSet place = place_of(part);
    if (place.number != next_++ || place.count != set_.count) {
      fail_damaged("it is named as part {} of {}, but its keys say part {} of {}", next_,
                   set_.count, place.number + 1, place.count);
    }
    if (place.tensors != set_.tensors) {
      fail_damaged("it is a part of a set with {} tensors, not {}", place.tensors, set_.tensors);
    }
  }

  void warn_of_keys(const std::string& file, Value table) {
    const Graph& graph = whole_.graph;
    std::vector<std::string> names;
    for (Key& key : keys_in(graph, table)) {
      if (!is_split_key(key.name) && key.name != kAlignmentKey)
        names.push_back(std::move(key.name));
    }
    if (names.empty()) return;
    whole_.warn("unlisted-key", file,
                fmt::format("only the first part's keys count, so those of {} are left out: {}",
                            quote(file), quote_some(names)));
  }

  Contents whole_;
  PlaceInSet set_;
  std::int64_t next_ = 0;
  std::unordered_set<std::string_view> names_;
};

Contents read_all_parts(Input& input, Contents named, const PlaceInSet& place) {
  const std::string ending = ending_of(place.number, place.count);
  if (!input.has_suffix(ending)) {
    fail_damaged("it is part {} of {}, so it needs a name that ends in {}, beside the other parts",
                 place.number + 1, place.count, ending);
  }
  const Folder& folder = input.neighbours();
  std::set<std::string> files;
  for (std::int64_t number = 0; number < place.count; ++number)
    files.insert(without_suffix(input.name(), ending) + ending_of(number, place.count));
  require_parts(folder, files, "part");
  const auto read = [&](const std::string& file) {
    return in_file(folder.path_of(file), [&] { return read_file(folder.open(file)); });
  };
  const std::string first = std::move(files.extract(files.begin()).value());
  SetJoiner joiner = in_file(folder.path_of(first), [&] {
    return SetJoiner(place.number == 0 ? std::move(named) : read(first), place);
  });
  read_parts(folder, files, read, [&](const std::string& file, const Contents& part) {
    in_file(folder.path_of(file), [&] { joiner.add(file, part); });
  });
  return std::move(joiner).finish();
}

}  // namespace

Contents read_set(Input& input) {
  Contents contents = read_file(input.file());
  if (const PlaceInSet place = place_of(contents); place.count > 1)
    contents = read_all_parts(input, std::move(contents), place);
  drop_split_keys(contents);
  return contents;
}

}  // namespace ckpt::gguf
