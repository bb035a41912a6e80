#include "ckpt/items.h"

#include <algorithm>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "checkpoint/set_value.h"
#include "ckpt/files.h"
#include "codecs/json.h"
#include "formats/model_folder/reading.h"
#include "model/expect.h"
#include "runtime/job.h"
#include "sources/generated.h"
#include "storage/location.h"
#include "storage/remote/address.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

std::vector<std::string> generators() {
  return {"random", "zeros", "ones"};
}

bool is_generator(std::string_view word) {
  return std::ranges::count(generators(), word) > 0;
}

// A file that is not there may be a misspelt generator.
SourcePtr open_raw_file(const std::string& path) {
  try {
    return resolve(path).open();
  } catch (const Error& error) {
    const std::string suggestion = suggestion_clause(path, generators());
    if (suggestion.empty() || exists_at(path)) throw;
    fail_at(error.kind(), cause_of(error) += suggestion, error.file());
  }
}

void require_field_of_item(std::string_view field) {
  const std::vector<std::string> fields{"name", "source", "dtype", "shape", "value"};
  if (std::ranges::count(fields, field) > 0) return;
  fail_usage("{} is not a field of an item; {}", quote(field),
             did_you_mean(field, fields, "those are name, source, dtype, shape and value"));
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  const std::string lower = lowercase(trim(text));
  if (lower == "scalar") return shape;
  for (const std::string_view part : split(lower, 'x')) {
    const auto dimension = parse_integer(trim(part));
    if (!dimension || *dimension < 0) {
      fail_usage("{} is not a shape; {}", quote(text),
                 did_you_mean(text, {"scalar"}, "write one like 3x4, 10 or scalar"));
    }
    shape.push_back(*dimension);
  }
  return shape;
}

// Whether the last two parts of an item are a dtype and a shape.
bool ends_with_type(const std::vector<std::string_view>& parts) {
  try {
    parse_dtype(parts[parts.size() - 2]);
    parse_shape(parts.back());
    return true;
  } catch (const Error&) {
    return false;
  }
}

class Assembler {
 public:
  Assembler(const OpenOptions& options, std::uint64_t seed) : options_(options), seed_(seed) {}

  Checkpoint take() {
    if (!options_.variant.empty() && !has_read_variant_)
      fail_usage("no item is a model's folder with {}",
                 Setting(Option::variant, quote(options_.variant)));
    if (!options_.companions.empty())
      take_companions_from(contents_of(checkpoint_), options_.companions);
    return std::move(checkpoint_);
  }

  static bool is_whole_checkpoint(const std::string& item) {
    const std::size_t equals = item.find('=');
    return equals == std::string::npos || item.find("://") < equals || exists_at(item);
  }

  Checkpoint open_part(const std::string& path) {
    OpenOptions options = options_;
    if (resolve(path).type() != PathType::folder) options.variant.clear();
    has_read_variant_ |= !options.variant.empty();
    if (without_secrets(path).ends_with(".npy")) options.format.clear();
    return open(path, options);
  }

  /// A checkpoint on its own keeps its top, whatever that is.
  void start_from(const std::string& path) { checkpoint_ = open_part(path); }

  void add_item(const std::string& item) {
    if (is_whole_checkpoint(item)) return checkpoint_.merge(open_part(item));
    const std::size_t equals = item.find('=');
    if (equals == 0) fail_usage("the item {} has no name before its '='", quote(item));
    add_named(item.substr(0, equals), item.substr(equals + 1));
  }

  void add_file(const std::string& path) {
    // Into the checkpoint's own graph, where the plain values among the items stay.
    Graph& json = contents_of(checkpoint_).graph;
    const Value root = in_user_file(path, [&] {
      const Value parsed = parse_users_json(json, read_text_file(path));
      if (!json.is(parsed, Kind::list) && !json.is(parsed, Kind::dict))
        fail_usage("the items are neither a list nor an object");
      return parsed;
    });
    if (json.is(root, Kind::dict)) {
      json.for_each_entry(root, [&](Value key, Value entry) {
        add_entry(json, std::string(json.text(key)), entry, path);
      });
      return;
    }
    for (const Value entry : json.items(root)) {
      if (json.is(entry, Kind::string)) {
        add_item(std::string(json.text(entry)));
      } else {
        const auto name = in_user_file(path, [&] {
          return expect_string(json, json.find(entry, "name"), "an item's \"name\"");
        });
        add_entry(json, std::string(name), entry, path);
      }
    }
  }

 private:
  // A string is what follows "NAME=" in an item; an object has "source" or "value".
  void add_entry(const Graph& json, const std::string& name, Value entry, const std::string& path) {
    if (json.is(entry, Kind::string)) return add_named(name, std::string(json.text(entry)));
    if (const Value value = json.find(entry, "value"); value != kAbsent)
      return set_value(checkpoint_, name, value);
    std::string source;
    std::optional<std::pair<DType, Shape>> type;
    in_user_file(path, [&] {
      in_tensor(name, [&] {
        json.for_each_entry(expect_dict(json, entry, "an item that is not a string"),
                            [&](Value key, Value) { require_field_of_item(json.text(key)); });
        source = expect_string(json, json.find(entry, "source"), "its \"source\"");
        if (json.find(entry, "dtype") == kAbsent && json.find(entry, "shape") == kAbsent) return;
        type = {parse_dtype(expect_string(json, json.find(entry, "dtype"), "its \"dtype\"")),
                expect_shape(json, json.find(entry, "shape"), "its \"shape\"")};
      });
    });
    type ? add_typed(name, source, type->first, type->second) : add_named(name, source);
  }

  void add_named(const std::string& name, const std::string& source) {
    if (source.empty()) fail_usage("the item {} has nothing after its '='", quote(name));
    const std::vector<std::string_view> parts = split(source, ':');
    // A server may refuse what it lacks, so a URL is told by its spelling alone.
    const bool is_path = is_remote(source) ? !ends_with_type(parts) : exists_at(plain_path(source));
    if (is_path || (parts.size() == 1 && !is_generator(source)))
      return checkpoint_.add(name, open_part(source));
    if (parts.size() < 3) {
      fail_usage(
          "{} is neither a path that exists nor of the form SOURCE:DTYPE:SHAPE, such as "
          "random:float32:3x4",
          quote(source));
    }
    const std::string_view dtype = parts[parts.size() - 2];
    in_tensor(name, [&] {
      add_typed(name, source.substr(0, source.size() - dtype.size() - parts.back().size() - 2),
                parse_dtype(dtype), parse_shape(parts.back()));
    });
  }

  void add_typed(const std::string& name, const std::string& source, DType dtype,
                 const Shape& shape) {
    const std::uint64_t size = in_user_file({}, [&] { return byte_size(dtype, shape); });
    if (source == "random") return checkpoint_.add(name, random_tensor(dtype, shape, seed_, name));
    if (source == "zeros") return checkpoint_.add(name, zeros_tensor(dtype, shape));
    if (source == "ones") return checkpoint_.add(name, ones_tensor(dtype, shape));
    SourcePtr file = open_raw_file(source);
    if (file->size() != size) {
      throw Error(ErrorKind::usage,
                  fmt::format("the file has {} bytes, but {} takes {}", file->size(),
                              describe(dtype, shape), size),
                  source, name);
    }
    checkpoint_.add(name, make_tensor(dtype, shape, std::move(file)));
  }

  const OpenOptions& options_;
  std::uint64_t seed_;
  Checkpoint checkpoint_;
  bool has_read_variant_ = false;
};

}  // namespace

Checkpoint assemble(const Items& items, const OpenOptions& options) {
  const JobScope scope(Runtime{});
  const bool alone = items.items.size() == 1 && items.files.empty() &&
                     Assembler::is_whole_checkpoint(items.items[0]);
  Assembler assembler(options, items.seed);
  if (alone) {
    assembler.start_from(items.items[0]);
  } else {
    for (const std::string& item : items.items) assembler.add_item(item);
  }
  for (const std::string& file : items.files) assembler.add_file(file);
  return assembler.take();
}

}  // namespace ckpt
