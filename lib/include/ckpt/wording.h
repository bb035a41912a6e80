#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Messages name options as data, so that each front end can write them as its own users know them:
// as a flag, as a keyword, or as the member of a struct.

namespace ckpt {

/// Something that a caller can set. Later releases only add to the end.
enum class Option : std::uint8_t {
  from,
  spec,
  input_program,
  allow_unfinished,
  paddle_names,
  to,
  protocol,
  force,
  verify,
  max_shard_size,
  metadata,
  optimizer,
  program,
  global_dst_rank,
  root,
  state_dict,
  include,
  exclude,
  tensors_only,
  view_dtype,
  strip_prefix,
  add_prefix,
  rename,
  preset,
  transpose,
  no_transpose,
  cast,
  cast_dtype,
  like,
  allow_overflow,
  allow_unmatched,
  set,
  finite,
  nonzero,
  both,
  split,
  partial,
  mpi,
  keep_last,
  keep_best,
  actual_from,
  atol,
  rtol,
  manifest,
  write_manifest,
  roundtrip,
  work_dir,
  device,
  dry_run,
  no_sync,
  tied,
  ranks,
  stats,
  show,
  items,
  seed,
  run,
  id,
  metric,
  dequantize,
  lora,
  recipe,
  reverse,
  weights,
  last,
  to_ranks,
  variant,
  companions,
  config,
  safe,
  allow,
  each,
  depth,
  no_clone,
};

/// Its name above, such as "allow_unfinished".
std::string_view to_string(Option option);

struct Setting {
  Setting() = default;
  Setting(Option which, std::string given = {}) : option(which), value(std::move(given)) {}

  Option option = Option::from;
  /// May be empty. A word in capitals, such as FILE, stands for one that the caller chooses.
  std::string value;
};

/// A way out, read as "ACTION one of the settings EFFECT": "use force to replace it".
struct Remedy {
  std::string action;
  std::vector<Setting> any_of;  ///< Empty for advice that needs no option.
  std::string effect;
};

/// One line of a message.
struct Problem {
  std::vector<std::string> text;  ///< The pieces before, between and after the settings of `about`.
  std::vector<Setting> about;
  std::vector<Remedy> remedies;
};

using Wording = std::vector<Problem>;

/// How a front end writes a setting. Empty if its callers have no such option.
using Spelling = std::function<std::string(const Setting&)>;

/// As the members of this library's structs: "SaveOptions::force".
std::string library_spelling(const Setting& setting);

/// The message in a front end's terms, without the remedies that its callers have no option for.
std::string spell(const Wording& wording, const Spelling& spelling = library_spelling);

}  // namespace ckpt
