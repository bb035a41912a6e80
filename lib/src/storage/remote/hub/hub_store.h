#pragma once

#include "storage/remote/hub/hub_location.h"
#include "storage/remote/object_store.h"

namespace ckpt {

/// The files of one commit. The first request finds which, and all of a job gets the same one.
/// Makes no request.
StorePtr hub_store(const HubRepository& repository);

/// The hash of that commit.
std::string hub_commit(const HubRepository& repository);

}  // namespace ckpt
