#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/error.h"
#include "ckpt/runtime.h"

// The library's care for files, for what a program does around its checkpoints.
namespace ckpt {

/// The path that `location` names: itself, or that of a `file://` URL. Any other URL is a usage
/// error, a remote one too.
std::string local_path(const std::string& location);

/// A location as it may be printed or stored: a URL loses its `user:password@`, and a web URL its
/// query too. `text` may have something before the URL, as `NAME=URL` has.
std::string without_secrets(std::string_view text);

/// Runs `opening`, which opens checkpoints that belong together, such as the parts of several
/// ranks. If one is replaced meanwhile it is run again, so it must have no other effect. If ranks
/// share `runtime`, all call this, and what they open is of one version too.
void open_together(const std::function<void()>& opening, const Runtime& runtime = {});

/// Writes a report as a checkpoint is written: flushed, and whole or not at all. It replaces any
/// file at `path`. A pipe or device is written to; so, with a warning, is a file that no rename can
/// replace.
std::vector<Warning> save_text(const std::string& path, std::string_view text);

/// Up to `size` first bytes of the file that `save_text` would replace, for a caller that replaces
/// only its own kind. Empty if there is none, or a pipe. Throws if no report can go to `path`.
std::string start_of_replaced_file(const std::string& path, std::size_t size);

}  // namespace ckpt
