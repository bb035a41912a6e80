#pragma once

#include "storage/remote/address.h"
#include "storage/run_store.h"

namespace ckpt {

/// Writers hold a lease. Readers write nothing, so they also work in a store that is not a bucket.
std::unique_ptr<RunStore> remote_run_store(std::string folder, Address address,
                                           const Runtime& runtime);

}  // namespace ckpt
