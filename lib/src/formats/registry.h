#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"

namespace ckpt {

const std::vector<Format>& all_formats();

/// Throws a usage error that lists the formats.
const Format& format_named(std::string_view name);

/// The formats that a model's folder can be in, in the order in which loaders look for them. The
/// first is that of shards, unless another is asked for.
std::vector<const Format*> model_folder_formats();

/// That of a new run folder, unless another is asked for.
const Format& default_run_format();

/// Recognises and reads whatever is at `path`.
Contents read_contents(const std::string& path, const OpenOptions& options);
/// Likewise in a folder that is open already, as for a part of a checkpoint.
Contents read_contents(const Location& location, const OpenOptions& options);
/// Likewise for an input that is open already, without the steps that follow a reader.
Contents read_input(Input& input);

/// The most that the probe of any format finds.
Evidence evidence_for(Input& input);

/// Whether the files of some format end like that.
bool has_format_suffix(std::string_view name);

/// Whether some format says with a file of this name that a folder is finished.
bool is_marker_name(std::string_view name);

/// Adds a format to the list while it lives, for tests.
class ExtraFormat {
 public:
  explicit ExtraFormat(Format format);
  ExtraFormat(const ExtraFormat&) = delete;
  ExtraFormat& operator=(const ExtraFormat&) = delete;
  ~ExtraFormat();

 private:
  std::vector<Format> longer_list_;
  const std::vector<Format>* previous_;
};

}  // namespace ckpt
