#include "formats/common/capability_check.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/numpy_types.h"
#include "codecs/python_values.h"
#include "formats/common/annotations.h"
#include "formats/common/kept_traits.h"
#include "formats/common/losses.h"
#include "formats/common/rank_pieces.h"
#include "formats/registry.h"
#include "model/facts/key_table.h"
#include "model/names.h"
#include "model/outsized.h"
#include "model/value_text.h"
#include "sources/quantized/block_types.h"

namespace ckpt {
namespace {

Remedy leave_out_tensors() {
  return use({Option::exclude}, "to leave them out");
}

Remedy leave_out_values() {
  return use({Option::tensors_only, Option::root, Option::exclude}, "to leave them out");
}

template <class List, class Item>
bool contains(const List& list, const Item& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

// The narrowest of the format's dtypes that has every value of `dtype`, or else the nearest.
std::optional<DType> substitute_for(DType dtype, const Abilities& abilities) {
  DType wider = item_size(dtype) <= 2 ? DType::int32 : DType::int64;
  if (is_inexact(dtype))
    wider = family(dtype) == Family::complex ? DType::complex64 : DType::float32;
  if (!is_numeric(dtype) || !contains(abilities.dtypes, wider)) return std::nullopt;
  return wider;
}

class CapabilityCheck {
 public:
  CapabilityCheck(const Contents& contents, const Format& format)
      : graph_(contents.graph),
        root_(contents.root),
        key_table_(format.abilities.holds_key_table ? key_table_of(contents) : kAbsent),
        format_(format),
        abilities_(format.abilities) {}

  std::vector<Obstacle> run() && {
    if (abilities_.structure == Structure::one_tensor) check_one_tensor();
    if (!is_leaf(graph_, root_) && !check_container("(the top)", root_))
      return std::move(obstacles_);
    walk(
        graph_, root_,
        {[&](const std::string& name, Value leaf) { check_leaf(name, leaf); },
         [&](const std::string& name, Value container) { return check_container(name, container); },
         [&] { leave_container(); }});
    return std::move(obstacles_);
  }

 private:
  void report(std::string_view name, std::string_view problem, const Remedy& remedy,
              const std::optional<Remedy>& other = {}) {
    auto same = std::find_if(obstacles_.begin(), obstacles_.end(),
                             [&](const Obstacle& each) { return each.problem == problem; });
    if (same == obstacles_.end()) {
      same = obstacles_.insert(same, {std::string(problem), {remedy}});
      if (other) same->remedies.push_back(*other);
    }
    if (same->count++ < 3) same->first_names.emplace_back(name);
  }

  void check_one_tensor() {
    const std::vector<Named> tensors = named_tensors(graph_, root_);
    if (tensors.empty())
      report("(the top)", "a checkpoint without a tensor", advice("choose another format"));
    for (const Named& tensor : tensors) {
      if (tensor.name == "tensor") continue;
      report(tensor.name, "names, only one bare array",
             use({{Option::root, quote(tensors[0].name)}}, "to take that tensor alone"));
    }
  }

  void check_name(const std::string& name) {
    if (abilities_.name_problem == nullptr) return;
    if (const std::string_view problem = abilities_.name_problem(name); !problem.empty()) {
      report(name, fmt::format("a name when {}", problem), use({Option::rename}));
    }
  }

  // Flattening turns a container into names, so only the other formats have to hold it.
  bool check_container(const std::string& name, Value container) {
    if (container == key_table_) return false;
    if (is_rank_piece(graph_, container) && !is_native(container)) {
      report(name, "one rank's pieces of distributed tensors",
             Remedy{"name their folder, or put {rank} in the file's name and use",
                    {{Option::ranks, "N"}},
                    "to merge them"});
      return false;
    }
    // There a tensor is an array, which Python cannot hash.
    const bool has_arrays =
        format_.framework == Framework::numpy || format_.framework == Framework::paddle;
    if (graph_.is(container, Kind::set) && abilities_.structure == Structure::python_objects &&
        has_arrays)
      report(name, "tensors in sets", leave_out_values());
    if (levels_in_objects_ > 0 || graph_.is(container, Kind::object)) ++levels_in_objects_;
    if (abilities_.structure < Structure::plain_values) {
      if (graph_.is(container, Kind::object)) check_foreign(name, container);
      return true;
    }
    if (!abilities_.needs_distinct_names) check_name(name);
    if (graph_.is(container, Kind::object)) check_foreign(name, container);
    for_each_child(graph_, container, false, [&](const Child& child) {
      if (graph_.is(container, Kind::dict))
        check_nameless(name, graph_.items(container)[child.slot - 1]);
    });
    return true;
  }

  void leave_container() { levels_in_objects_ -= levels_in_objects_ > 0 ? 1 : 0; }

  void check_leaf(const std::string& name, Value leaf) {
    const bool tensor = graph_.is(leaf, Kind::tensor);
    if (tensor || !abilities_.needs_distinct_names) check_name(name);
    if (tensor) {
      if (abilities_.needs_distinct_names && !names_.insert(name).second) {
        report(name, "two tensors of one name", use({Option::root}, "to take one of them"));
      }
      check_tensor(name, leaf);
    } else if (abilities_.structure < Structure::plain_values) {
      return report(name, "values that are not tensors", leave_out_values());
    } else if (is_leaf(graph_, leaf)) {
      check_nameless(name, leaf);
    } else if (abilities_.structure < Structure::python_objects) {
      return report(name, "values that contain themselves", leave_out_values());
    }
    // A framework's loader looks through containers, but leaves an object's insides to its class.
    const bool hidden = levels_in_objects_ > 0 && !tensor && leaf != root_;
    if (abilities_.leaf_problem == nullptr || hidden) return;
    if (const std::string_view problem = abilities_.leaf_problem(graph_, leaf); !problem.empty()) {
      report(name, problem, tensor ? leave_out_tensors() : leave_out_values());
    }
  }

  // A leaf or a key, with the parts of it that have no names of their own.
  void check_nameless(const std::string& name, Value value) {
    const DepthGuard guard(depth_);
    if (graph_.is(value, Kind::object) || graph_.is(value, Kind::symbol)) {
      check_foreign(name, value);
    } else if (graph_.is(value, Kind::tensor)) {
      if (!is_native(value)) report(name, "tensors as keys", leave_out_values());
      check_tensor(name, value);
    } else if (!graph_.items(value).empty() && seen_.insert(value).second) {
      for (const Value item : graph_.items(value)) check_nameless(name, item);
    }
  }

  bool is_native(Value value) const {
    return abilities_.structure == Structure::python_objects &&
           is_native_to(graph_.origin(value), format_.framework);
  }

  void check_foreign(const std::string& name, Value value) {
    const bool python_number = abilities_.structure == Structure::python_objects &&
                               is_call(graph_, value, "builtins", "complex");
    if (is_native(value) || python_number) return;
    const Value state = graph_.is(value, Kind::object) ? graph_.part(value, Part::state) : kAbsent;
    if (graph_.origin(value) == Framework::torchscript) {
      report(name, "TorchScript modules",
             use({Option::state_dict, Option::tensors_only}, "to take their weights"));
    } else if (is_module_state(graph_, state)) {
      report(name, "pickled modules from elsewhere",
             use({Option::state_dict}, "to take their weights"));
    } else {
      report(
          name,
          fmt::format("objects from elsewhere, of class {}", printable(class_name(graph_, value))),
          leave_out_values());
    }
  }

  void check_tensor(const std::string& name, Value value) {
    const TensorNode& tensor = graph_.tensor(value);
    const DType dtype = tensor.view.dtype;
    // The framework leaves such an array to NumPy. Paddle would take a uint16 one for bfloat16.
    const bool stays_array = tensor.has(kBareArray) && is_native(value) && is_numpy_dtype(dtype) &&
                             (dtype != DType::uint16 || format_.framework != Framework::paddle);
    if (tensor.outsized && !(format_.keeps_annotation(kKeepStrides) && tensor.has(kKeepStrides) &&
                             is_outsized(tensor.view))) {
      report(name, expansion_limit_text(), leave_out_tensors());
    } else if (stays_array) {
      return;
    } else if (tensor.layout == Layout::untyped) {
      report(name, "variables whose dtype and shape are unknown",
             {"describe them with", {{Option::spec, "FILE"}}, ""});
    } else if (tensor.layout == Layout::blocks && !contains(abilities_.layouts, tensor.layout)) {
      const BlockType& type = *block_type_of(graph_, value);
      if (type.coding != BlockCoding::none)
        return report(name, "quantized blocks", use({{Option::dequantize, "DTYPE"}}));
      report(name, fmt::format("{} blocks, which cannot be dequantized", type.name),
             leave_out_tensors());
    } else if (!contains(abilities_.layouts, tensor.layout)) {
      const TensorFacts facts = facts_of(graph_, value);
      report(name,
             tensor.layout == Layout::meta ? "meta tensors, which have no data"
             : tensor.layout == Layout::numpy_raw
                 ? fmt::format("NumPy arrays of type {}", printable(facts.dtype))
                 : facts.layout + " tensors",
             leave_out_tensors());
    } else if (tensor.layout != Layout::blocks && !contains(abilities_.dtypes, dtype)) {
      const auto substitute = substitute_for(dtype, abilities_);
      // It is often bfloat16 from Paddle, which a cast would turn into large integers.
      if (dtype == DType::uint16 && contains(abilities_.dtypes, DType::bfloat16)) {
        return report(name, "uint16 tensors",
                      use({{Option::cast_dtype, "uint16=int32"}}, "if they are integers"),
                      with({{Option::view_dtype, "uint16=bfloat16"}}, "if they are bfloat16"));
      }
      report(name, fmt::format("{} tensors", to_string(dtype)),
             substitute ? use({{Option::cast_dtype,
                                fmt::format("{}={}", to_string(dtype), to_string(*substitute))}})
                        : leave_out_tensors());
    } else if (family(dtype) == Family::quantized && tensor.layout == Layout::dense) {
      report(name, "quantized integers without their scales", leave_out_tensors());
    } else if (tensor.view.shape.size() > abilities_.max_rank) {
      report(name, fmt::format("more than {} dimensions", abilities_.max_rank),
             leave_out_tensors());
    }
  }

  const Graph& graph_;
  Value root_;
  Value key_table_;
  const Format& format_;
  const Abilities& abilities_;
  std::vector<Obstacle> obstacles_;
  std::unordered_set<std::string> names_;
  std::unordered_set<Value> seen_;
  int depth_ = 0;
  int levels_in_objects_ = 0;
};

}  // namespace

std::vector<Obstacle> find_obstacles(const Contents& contents, const Format& format) {
  return CapabilityCheck(contents, format).run();
}

Format fitting_variant(const Contents& contents, const Format& format) {
  const auto wider =
      format.wider_variant != nullptr ? format.wider_variant(contents) : std::nullopt;
  if (!wider || (find_obstacles(contents, format).empty() && !loses_traits(contents, format)))
    return format;
  return find_obstacles(contents, *wider).empty() ? *wider : format;
}

void require_holdable(const Contents& contents, const Format& format, const Contents& original) {
  const std::vector<Obstacle> obstacles = find_obstacles(contents, format);
  if (obstacles.empty()) return;
  constexpr std::size_t kMostShown = 12;
  Message message = say("{} cannot hold:", format.name);
  for (const Obstacle& obstacle :
       std::span(obstacles).first(std::min(obstacles.size(), kMostShown))) {
    const std::uint64_t more = obstacle.count - obstacle.first_names.size();
    message.add_item(say("{} ({}{})", obstacle.problem, quote_some(obstacle.first_names),
                         more > 0 ? fmt::format(" and {} more", more) : ""));
    for (const Remedy& remedy : obstacle.remedies) message += remedy;
  }
  if (obstacles.size() > kMostShown)
    message.add_item(say("and {} more kinds", obstacles.size() - kMostShown));
  if (const auto suggestion = root_suggestion(contents))
    message.add_line(say("Note that {}", *suggestion));
  std::vector<std::string> able;
  for (const Format& other : all_formats()) {
    if (other.write != nullptr &&
        (!other.needs_more_than_values || other.name == contents.format) &&
        other.name != format.name &&
        find_obstacles(original, fitting_variant(original, other)).empty()) {
      able.emplace_back(other.name);
    }
  }
  message.add_line(
      able.empty() ? Message("No other format holds it as it is.")
                   : say("Formats that hold everything ({}): {}", Option::to, join(able, ", ")));
  fail_unsupported("{}", message);
}

}  // namespace ckpt
