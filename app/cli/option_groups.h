#pragma once

#include <array>

#include "cli/options.h"

// The options that several commands have. They are inline because CLI11 is slow to compile.
namespace ckpt::app {

inline void add_reading(Options& options) {
  options.begin_group("Reading");
  options.value(Option::from, "FORMAT", "The input's format (default: by content)");
  options.value(Option::spec, "FILE", "Dtypes and shapes of OneFlow variables without meta");
  options.flag(Option::allow_unfinished, "Accept a folder whose save did not finish");
  options.value(Option::program, "FILE",
                "The model.mlir, .pdmodel or .json that goes with the tensors");
  options.value(Option::paddle_names, "structured|internal", "Use fc.weight or linear_0.w_0");
  options.value(Option::variant, "NAME", "Which weights of a model folder, such as fp16");
  options.value(Option::companions, "DIR", "Take the config and tokenizer from that folder");
}

inline void add_transforms(Options& options) {
  options.begin_group("Selecting (this group and the next three apply in the order shown)");
  options.value(Option::root, "NAME", "Take that subtree");
  options.flag(Option::state_dict, "Replace a pickled module by its state dict");
  options.repeated(Option::include, "GLOB", "Keep only these names");
  options.repeated(Option::exclude, "GLOB", "Leave these names out");
  options.flag(Option::tensors_only, "Flatten, and drop all but the tensors");
  options.begin_group("Changing weights");
  options.repeated(Option::view_dtype, "FROM=TO", "Keep the bits, and change the dtype's name");
  options.value(Option::dequantize, "DTYPE", "Replace quantized weights and their scales");
  options.repeated(Option::lora, "ADAPTER", "Merge a PEFT adapter folder into the weights");
  CLI::Option* recipe = options.repeated(Option::recipe, "FILE", "Run the steps in that file");
  options.flag(Option::reverse, "Undo the recipes, last step first")->needs(recipe);
  options.begin_group("Renaming and porting");
  options.repeated(Option::strip_prefix, "P", "Remove P from the names that start with it");
  options.value(Option::add_prefix, "P", "Put P before every name");
  options.repeated(Option::rename, "REGEX=NEW", "Replace every match; \\1 is the first group");
  options.value(Option::preset, "torch-to-paddle|paddle-to-torch|none",
                "Port layers' names, shapes and Linear weights");
  options.repeated(Option::transpose, "GLOB", "Transpose these 2-D tensors");
  options.repeated(Option::no_transpose, "GLOB", "Never transpose these");
  options.begin_group("Casting and matching");
  // The last match wins across both flags.
  options.ordered(Option::cast, "[GLOB=]DTYPE", "Cast; to a float type, only floats");
  options.ordered(Option::cast_dtype, "FROM=TO", "Cast the tensors of one dtype");
  options.value(Option::like, "REFERENCE", "Require its names, shapes and dtypes; take its order");
  options.flag(Option::allow_overflow, "Let a cast overflow");
  options.flag(Option::allow_unmatched, "Only warn of a pattern that matches nothing");
}

/// The options of `commands::Reading`. The group for ranks stays open for the command's own.
inline void add_input(Options& options) {
  add_reading(options);
  add_transforms(options);
  options.begin_group("Ranks ({rank} in a path stands for a rank's number)");
  options.value(Option::ranks, "N", "Merge, or cut into, the paths or the pieces of N ranks");
  options.repeated(Option::split, "GLOB=AXIS[:SECTIONS]",
                   "These tensors are cut along that axis; :3 or :8,2,2 if fused");
  options.repeated(Option::partial, "GLOB", "The parts of these tensors add up");
}

inline void add_writing(Options& options) {
  options.begin_group("Writing");
  options.value(Option::to, "FORMAT", "The output's format (default: by its name)");
  options.flag(Option::force, "Replace an existing checkpoint", "-f");
  options.flag(Option::verify, "Read the output back before it takes its name");
  options.flag(Option::dry_run, "Print the plan and write nothing");
  options.flag(Option::no_sync, "Stay atomic, but do not flush to disk");
  options.flag(Option::no_clone, "Write every byte anew, and share none with the source");
  options.value(Option::write_manifest, "FILE", "Record each tensor's digest");
  options.begin_group("Writing some formats");
  options.value(Option::max_shard_size, "SIZE", "Write a folder of shards, such as 5GB each");
  options.value(Option::tied, "copy|once", "Where ties cannot be kept: every name, or the first");
  options.value(Option::protocol, "2|3|4", "The pickle protocol (default 4; torch has only 2)");
  options.repeated(Option::metadata, "KEY=VALUE", "For safetensors");
  options.repeated(Option::config, "KEY=JSON", "For hf: set an entry of the config");
  options.repeated(Option::optimizer, "GLOB", "For paddle-static: what goes into the .pdopt");
}

inline std::array<CLI::Option*, 2> add_retention(Options& options) {
  return {options.value(Option::keep_last, "N", "Prune all but the newest N"),
          options.repeated(Option::keep_best, "N:METRIC:min|max", "Keep the best N too")};
}

}  // namespace ckpt::app
