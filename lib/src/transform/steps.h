#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/runtime.h"
#include "ckpt/transform.h"
#include "model/contents.h"
#include "model/glob.h"

// The steps of `transform`. One that changes tensors does so through `apply_edits`.
namespace ckpt {

struct Transformation {
  Contents& contents;
  const Transforms& options;
  std::vector<Decision> decisions = {};

  /// For a pattern or rule that matched nothing: an error, or a warning if the user allows it.
  void report_unmatched(const Setting& pattern, std::string_view what = "nothing") const;
  void report_unmatched(Option option, const GlobSet& globs) const;
  /// For a rule that goes by dtypes.
  void report_unmatched_rule(const Setting& rule) const;
};

using Step = std::function<void(Transformation&)>;

/// Where several checkpoints become one, the first stages apply to each and the rest to the whole.
/// So what is left out need not agree.
enum class Stage { selection, dequantizing, changes };

/// From one stage to another, both included.
struct Stages {
  Stage first = Stage::selection;
  Stage last = Stage::changes;
};

/// Those that the options ask for, in their order.
std::vector<Step> steps_for(const Transforms& options, Stages stages);

std::vector<Decision> transform(Checkpoint& checkpoint, const Transforms& transforms,
                                Stages stages);

void take_root(Transformation& job);
void take_state_dicts(Transformation& job);
void select_names(Transformation& job);
void keep_only_tensors(Transformation& job);
void view_dtypes(Transformation& job);
void dequantize_weights(Transformation& job);
void merge_adapters(Transformation& job);
void run_recipes(Transformation& job);
void rename_values(Transformation& job);
void take_reference_names(Transformation& job);
void orient_weights(Transformation& job);
void port_layers(Transformation& job);
void apply_casts(Transformation& job);
void drop_tied_names(Transformation& job);
void conform_to_reference(Transformation& job);

/// Whether the rule casts a tensor of that dtype, if it matches its name.
bool cast_applies(const CastRule& rule, DType from);

/// A state dict's `_metadata` is keyed by module, so it has to follow the names. `rename` is given
/// each module's prefix, with its last dot.
void rename_modules(Graph& graph, Value dict, const std::function<void(std::string&)>& rename);

/// For a pattern that matched nothing: a usage error, or if `allowed`, a warning.
void report_unmatched(const Contents& contents, const Setting& pattern, std::string_view what,
                      bool allowed, std::vector<Warning>& warnings);

/// Warns of the tensors of which a cast left only zeros. That is known once they have been read.
/// Every rank of a rank group must call it.
void warn_of_zeroed(const Contents& contents, const Runtime& runtime,
                    std::vector<Warning>& warnings);

}  // namespace ckpt
