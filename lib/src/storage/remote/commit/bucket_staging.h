#pragma once

#include <memory>

#include "storage/remote/commit/objects.h"
#include "storage/staging.h"

namespace ckpt {

/// A store has no rename, so a change is committed in one of three ways:
/// - one file: by completing its upload;
/// - a new folder: its files are uploaded under their own names, behind a claim, and the upload of
///   the last one is completed;
/// - anything else: its files are staged, and a journal commits them before they are copied.
std::unique_ptr<Staging> stage_in_bucket(Home home, const Runtime& runtime);

}  // namespace ckpt
