#include "save/save_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "checkpoint/integrity.h"
#include "checkpoint/rewrite.h"
#include "formats/common/capability_check.h"
#include "formats/common/kept_traits.h"
#include "formats/common/losses.h"
#include "formats/common/program.h"
#include "formats/common/shards/shards.h"
#include "formats/registry.h"
#include "formats/wrappers/names.h"
#include "model/value_text.h"
#include "storage/location.h"
#include "storage/path.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

// Also one that is only read, so that the error can say so.
const Format* format_by_suffix(const std::string& path) {
  const std::string lower = lowercase(path);
  const auto ends_it = [&](std::string_view suffix) { return lower.ends_with(suffix); };
  for (const Format& format : all_formats()) {
    if (std::ranges::any_of(format.write != nullptr ? format.suffixes : format.other_suffixes,
                            ends_it))
      return &format;
  }
  return nullptr;
}

const Format& format_for(const std::string& path, const SaveOptions& options) {
  refuse_wrapped_output(path);
  if (!options.format.empty()) return format_named(options.format);
  if (options.max_shard_size > 0) return *model_folder_formats()[0];
  if (const Format* named = format_by_suffix(path)) return *named;
  const std::string lower = lowercase(path);
  std::vector<std::string> suffixes;
  for (const Format& format : all_formats())
    suffixes.insert(suffixes.end(), format.suffixes.begin(), format.suffixes.end());
  Message message = say("{} does not say which format to write",
                        path == kStandardStream ? "a stream" : "the name",
                        use({{Option::to, "FORMAT"}}, "(see 'ckpt formats')"));
  if (path != kStandardStream) {
    const std::string suffix = lower.substr(std::min(lower.rfind('.'), lower.size()));
    message += advice(did_you_mean(suffix, suffixes,
                                   "give it a known suffix, or a final / for a OneFlow folder"));
  }
  fail_at(ErrorKind::usage, message);
}

void require_taken(const Format& format, Option option) {
  if (format.takes(option)) return;
  std::vector<std::string> takers;
  for (const Format& other : all_formats()) {
    if (other.takes(option)) takers.emplace_back(other.name);
  }
  const std::string last = takers.back();
  takers.pop_back();
  fail_usage("{} is for {}{}{}; {} has no place for it", option, join(takers, ", "),
             takers.empty() ? "" : " and ", last, format.name);
}

void require_fitting_options(const Format& format, const SaveOptions& options) {
  if (format.write == nullptr) fail_usage("{} can be read but not written", format.name);
  if (!options.metadata.empty()) require_taken(format, Option::metadata);
  if (!options.optimizer.empty()) require_taken(format, Option::optimizer);
  if (!options.config.empty()) require_taken(format, Option::config);
  if (options.ranks) require_taken(format, Option::ranks);
  if (!options.split.empty()) require_taken(format, Option::split);
  if (options.ranks == 0U) fail_usage("{} must be at least 1", Option::ranks);
  if (!options.split.empty() && !options.ranks)
    fail_usage("{} needs {}", Option::split, Setting(Option::ranks, "N"));
  if (!options.protocol) return;
  require_taken(format, Option::protocol);
  if (std::ranges::find(format.protocols, *options.protocol) == format.protocols.end()) {
    fail_usage("{} cannot be written: {} takes {}",
               Setting(Option::protocol, std::to_string(*options.protocol)), format.name,
               format.protocols.size() == 1 ? "only 2" : "2, 3 or 4");
  }
}

}  // namespace

SavePlan::SavePlan(const Contents& source, const std::string& path, const SaveOptions& options)
    : contents_(&source),
      options_(options),
      format_(format_for(path, options)),
      sharded_((options.max_shard_size > 0 && !format_.takes(Option::max_shard_size)) ||
               (format_.name == model_folder_formats()[0]->name && path.ends_with('/'))) {
  require_fitting_options(format_, options);
  if (sharded_) format_ = sharded_variant(format_);
  report_.path = path;
  report_.format = format_.name;
  const bool names_a_file = options.format.empty() && !path.ends_with('/');
  const Format* named = names_a_file ? format_by_suffix(path) : nullptr;
  if (named != nullptr && named->name != format_.name) {
    report_.warnings.push_back(
        make_warning("misleading-name", "",
                     say("the name suggests {}, but {} writes a folder of {}", named->name,
                         Option::max_shard_size, format_.name)));
  }
  // No error, since a step may have read the config there.
  const std::string* companions = find_pair(source.properties, "companions");
  if (companions != nullptr && source.edited_config.empty() && !format_.takes(Option::companions)) {
    report_.warnings.push_back(make_warning(
        "companions-unused", *companions,
        say("{} has no place for the files that {} names", format_.name, Option::companions,
            use({{Option::to, "hf"}}, "to write a model's folder"))));
  }
}

Contents& SavePlan::own_copy() {
  if (!changed_) contents_ = &changed_.emplace(*contents_);
  return changed_.value();
}

// What the options and the format require of the checkpoint itself. The output equals the result.
void SavePlan::adapt(const WriteRequest& request) {
  // One that the checkpoint has already may have been given for reading it.
  if (!options_.program.empty() &&
      (format_.takes(Option::program) || contents_->program() == nullptr)) {
    require_taken(format_, Option::program);
    if (contents_->format != format_.name) own_copy().companions.clear();
    own_copy().set_companion(
        make_program(options_.program, resolve(options_.program).open(), format_.name));
  }
  if (options_.tied == Tied::once && !format_.abilities.shares_ties) {
    const Transforms transforms;
    Transformation job{own_copy(), transforms};
    drop_tied_names(job);
    for (const Decision& each : job.decisions) {
      report_.warnings.push_back(
          {"tied", each.name,
           fmt::format("{} is left out: it is {}", quote(each.name), printable(each.reason))});
    }
  }
  if (format_.adapt == nullptr) return;
  if (auto adapted = format_.adapt(*contents_, request))
    contents_ = &changed_.emplace(std::move(*adapted));
}

void SavePlan::make(const std::string& name, const Folder* neighbours, const Runtime& runtime) {
  const WriteRequest request{name, options_, runtime, report_.warnings, neighbours};
  const Contents& original = *contents_;
  require_finished_and_typed(original);
  adapt(request);
  drop_unwanted_arrays();
  if (!sharded_) format_ = fitting_variant(*contents_, format_);
  require_holdable(*contents_, format_, original);
  if (loses_traits(*contents_, format_)) drop_lost_traits(own_copy(), format_, report_.warnings);
  warn_of_losses(*contents_, format_, report_.warnings);
  if (format_.add_warnings != nullptr) format_.add_warnings(*contents_, request);
  count_tensors();
  files_ =
      sharded_ ? write_sharded(*contents_, format_, request) : format_.write(*contents_, request);
}

void SavePlan::warn_of_data(const Runtime& runtime) {
  warn_of_zeroed(*contents_, runtime, report_.warnings);
}

void SavePlan::free_file_contents() {
  for (PlannedFile& file : files_) file.bytes.keep_only_size();
}

void SavePlan::drop_unwanted_arrays() {
  const auto is_unwanted = [&](Value value) {
    return is_unwanted_array(*contents_, value, format_);
  };
  const std::span<const Value> items = contents_->graph.items(contents_->root);
  if (std::none_of(items.begin(), items.end(), is_unwanted)) return;
  Contents& contents = own_copy();
  std::vector<std::string> names;
  const Value rest = rewrite(contents.graph, contents.root,
                             [&](const std::string& name, Value value, bool, Marks&) {
                               if (!is_unwanted(value)) return value;
                               names.push_back(name);
                               return kAbsent;
                             });
  // With nothing left, they are better refused.
  if (rest == kAbsent) return;
  contents.root = rest;
  contents.dropped += names.size();
  report_.warnings.push_back(
      {"arrays-dropped", names[0],
       fmt::format("{} cannot hold arrays that are not of numbers, so these are left out: {}",
                   format_.name, quote_some(names))});
}

void SavePlan::count_tensors() {
  const std::vector<Named> tensors = named_tensors(contents_->graph, contents_->root);
  const Graph& graph = contents_->graph;
  const std::vector<std::size_t> ties =
      format_.abilities.shares_ties ? first_ties(graph, tensors) : std::vector<std::size_t>();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!ties.empty() && ties[i] != i) continue;
    const TensorNode& tensor = graph.tensor(tensors[i].value);
    report_.total_bytes += tensor.layout == Layout::dense ? byte_size(tensor.view)
                                                          : facts_of(graph, tensors[i].value).bytes;
  }
  report_.tensors = tensors.size();
  report_.dropped = contents_->dropped;
}

}  // namespace ckpt
