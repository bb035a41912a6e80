// A file of `paddle.save`, and the pair of them that `paddle.static.save` writes.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/annotations.h"
#include "formats/common/pickled.h"
#include "formats/paddle/formats.h"
#include "formats/paddle/names.h"
#include "formats/paddle/pickle.h"
#include "formats/paddle/program.h"
#include "model/glob.h"

namespace ckpt {
namespace {

constexpr std::string_view kStatic = "paddle-static";

Evidence probe_file(Input& input) {
  const Contents* pickle = input.pickle();
  if (pickle == nullptr) return Evidence::none;
  if (has_paddle_markers(*pickle)) return Evidence::content;
  return has_paddle_suffix(input.name()) ? Evidence::suffix : Evidence::none;
}

Contents read_file(Input& input) {
  Contents contents = input.take_pickle();
  lift_paddle_values(contents);
  return contents;
}

OutputPlan write_file(const Contents& contents, const WriteRequest& request) {
  return single_file(request,
                     write_paddle_pickle(contents.graph, contents.root, request,
                                         {.force_names = !has_paddle_suffix(request.name)}));
}

Evidence probe_static(Input& input) {
  return !input.exists() && input.neighbours().has_file(input.name() + ".pdparams")
             ? Evidence::content
             : Evidence::none;
}

Contents read_part(const Input& input, const std::string& name) {
  return in_file(input.neighbours().path_of(name), [&] {
    const SourcePtr file = input.neighbours().open(name);
    if (file->size() == 0) fail_damaged("the file is empty");
    Contents part = read_pickle_file(file);
    lift_paddle_values(part);
    if (!part.graph.is(part.root, Kind::dict))
      fail_unsupported("the file does not hold a dict of variables");
    return part;
  });
}

void overlay_optimizer_state(Contents& contents, Contents state) {
  std::set<std::string, std::less<>> names;
  for (const Named& tensor : named_tensors(state.graph, state.root)) {
    state.graph.tensor(tensor.value).annotations.set(kOptimizerState);
    names.insert(tensor.name);
  }
  Graph& graph = contents.graph;
  std::vector<Value> items;
  graph.for_each_entry(contents.root, [&](Value key, Value value) {
    if (!names.contains(graph.text(key))) items.insert(items.end(), {key, value});
  });
  const std::span<const Value> added = graph.items(contents.absorb(state));
  items.insert(items.end(), added.begin(), added.end());
  graph.set_items(contents.root, items);
}

Contents read_static(Input& input) {
  if (input.is_file() && !input.neighbours().has_file(input.name() + ".pdparams"))
    return read_file(input);
  Contents contents = read_part(input, input.name() + ".pdparams");
  if (input.neighbours().has_file(input.name() + ".pdopt")) {
    overlay_optimizer_state(contents, read_part(input, input.name() + ".pdopt"));
  }
  if (const auto program = find_paddle_program(input.neighbours(), input.name(), kStatic))
    contents.set_companion(*program);
  return contents;
}

// The variables of the program that goes with the output; unset if none does.
std::optional<std::vector<Declaration>> fitting_program(const Contents& contents,
                                                        const WriteRequest& request,
                                                        const std::vector<Named>& tensors) {
  const bool own = program_for(contents, kStatic) != nullptr;
  const std::optional<Companion> program =
      own ? *contents.program()
      : request.neighbours != nullptr
          ? find_paddle_program(*request.neighbours, request.name, kStatic)
          : std::nullopt;
  if (!program) return std::nullopt;
  std::vector<Declaration> declared = persistent_variables(*program);
  const std::string mismatch = first_mismatch(declared, contents.graph, tensors);
  if (mismatch.empty()) return declared;
  const std::string message =
      fmt::format("the tensors do not go with the program {}: {}", quote(program->path), mismatch);
  if (!request.options.program.empty()) fail_unsupported("{}", message);
  // Paddle loads into the program that is in memory, and never opens this one.
  request.warnings.push_back(
      {"program-left-behind", "", message + (own ? "; it is left behind" : "")});
  return std::nullopt;
}

std::vector<bool> chosen_as_state(const Contents& contents, const std::vector<std::string>& globs,
                                  std::size_t tensors) {
  std::vector<bool> chosen(tensors);
  std::vector<bool> used(globs.size());
  for_each_match(contents.graph, contents.root, globs,
                 [&](std::size_t tensor, std::size_t glob) { chosen[tensor] = used[glob] = true; });
  for (std::size_t i = 0; i < globs.size(); ++i) {
    if (used[i]) continue;
    fail_usage("{} matches no tensor; {}", Setting(Option::optimizer, quote(globs[i])),
               nearest_names(contents.graph, contents.root, globs[i]));
  }
  return chosen;
}

// Paddle's optimizers name a variable after its parameter, what it accumulates, and a counter.
bool is_named_like_state(std::string_view name) {
  const std::size_t last = name.rfind('_');
  if (last == std::string_view::npos || !parse_integer(name.substr(last + 1))) return false;
  const std::string_view stem = name.substr(0, last);
  constexpr std::string_view kEndings[] = {
      "_moment",      "_moment1",     "_moment2",          "_moment2_max",
      "_pow_acc",     "_velocity",    "_momentum",         "_mean_square",
      "_mean_grad",   "_inf_norm",    "_avg_squared_grad", "_avg_squared_update",
      "_fp32_master", "learning_rate"};
  return std::any_of(std::begin(kEndings), std::end(kEndings),
                     [&](std::string_view ending) { return stem.ends_with(ending); });
}

void warn_of_misplaced_state(const Graph& graph, Value parameters, const WriteRequest& request) {
  std::vector<std::string> names;
  graph.for_each_entry(parameters, [&](Value key, Value) {
    if (is_named_like_state(graph.text(key))) names.emplace_back(graph.text(key));
  });
  if (names.empty()) return;
  request.warnings.push_back(make_warning(
      "optimizer-state-misplaced", names[0],
      say("{}: named like optimizer state, but written to the .pdparams, while Paddle "
          "resumes from the .pdopt",
          quote_some(names),
          with({{Option::optimizer, "GLOB"}, Option::like, Option::program}, "puts it there"))));
}

OutputPlan write_static(const Contents& contents, const WriteRequest& request) {
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const std::vector<bool> chosen =
      chosen_as_state(contents, request.options.optimizer, tensors.size());
  const auto declared = fitting_program(contents, request, tensors);
  std::set<std::string> declared_state;
  for (const Declaration& variable : declared.value_or(std::vector<Declaration>{})) {
    if (variable.optimizer_state) declared_state.insert(variable.name);
  }
  Graph graph;
  const Value parameters = graph.add_dict();
  const Value state = graph.add_dict();
  std::size_t index = 0;
  for (const Named& each : tensors) {
    const TensorNode& tensor = contents.graph.tensor(each.value);
    const bool is_state =
        chosen[index++] || tensor.has(kOptimizerState) || declared_state.contains(each.name);
    graph.insert(is_state ? state : parameters, each.name, graph.add_tensor({.view = tensor.view}));
  }
  PlannedBytes parameter_file =
      write_paddle_pickle(graph, parameters, request, {.with_names = false});
  if (request.name.ends_with(".pdparams")) {
    if (graph.items(state).empty()) return single_file(request, std::move(parameter_file));
    fail_usage(
        "a .pdparams path means that file alone, but there is optimizer state; name the prefix {}",
        quote(without_suffix(request.name, ".pdparams")));
  }
  warn_of_misplaced_state(graph, parameters, request);
  OutputPlan plan;
  if (declared) plan_paddle_program(contents, request, request.name, kStatic, plan);
  // Paddle never joins slices in a .pdopt.
  plan.push_back(
      {request.name + ".pdopt",
       write_paddle_pickle(graph, state, request, {.with_names = false, .with_slices = false})});
  plan.push_back({request.name + ".pdparams", std::move(parameter_file)});
  return plan;
}

}  // namespace

Format paddle_format() {
  return {.name = "paddle",
          .description = "the pickle of paddle.save",
          .suffixes = {".pdparams", ".pdopt", ".pdtensor"},
          .other_suffixes = {".pdema", ".pdstates"},
          .framework = Framework::paddle,
          .abilities = paddle_pickle_abilities(),
          .protocols = {2, 3, 4},
          .options = {Option::protocol},
          .model_file = "model_state.pdparams",
          .probe = probe_file,
          .read = read_file,
          .wider_variant = paddle_with_name_table,
          .write = write_file};
}

Format paddle_static_format() {
  Abilities abilities = paddle_pickle_abilities();
  abilities.structure = Structure::flat_tensors;
  abilities.needs_distinct_names = true;
  abilities.keeps_internal_names = false;
  return {.name = kStatic,
          .description = "PREFIX.pdparams and PREFIX.pdopt, named by the prefix",
          .framework = Framework::paddle,
          .footprint = Footprint::siblings,
          .abilities = std::move(abilities),
          .protocols = {2, 3, 4},
          .options = {Option::protocol, Option::optimizer, Option::program},
          .keeps = {&kOptimizerState},
          .probe = probe_static,
          .read = read_static,
          .adapt = with_internal_names,
          .write = write_static};
}

}  // namespace ckpt
