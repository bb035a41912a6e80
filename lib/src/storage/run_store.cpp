#include "storage/run_store.h"

#include "base/error.h"
#include "storage/local/commit/local_run_store.h"
#include "storage/local/local_folder.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/remote/remote_folder.h"
#include "storage/remote/runs/remote_run_store.h"

namespace ckpt {

std::string RunStore::path_of(std::string_view name) const {
  return join_path(join_path(folder_, kHiddenFolder), name);
}

std::unique_ptr<RunStore> run_store_at(const std::string& folder, const Runtime& runtime,
                                       bool flush) {
  const FolderPtr opened = folder_at(folder);
  if (const auto* remote = dynamic_cast<const RemoteFolder*>(opened.get()))
    return remote_run_store(folder, remote->address(), runtime);
  if (dynamic_cast<const LocalFolder*>(opened.get()) == nullptr)
    throw Error(ErrorKind::usage, "this store cannot hold a run", folder);
  return local_run_store(folder, runtime, flush);
}

void fail_not_a_run(std::string path) {
  throw Error(ErrorKind::usage, "a run is a folder, and this is not one", std::move(path));
}

}  // namespace ckpt
