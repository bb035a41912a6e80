#pragma once

#include "formats/format.h"

namespace ckpt {

Format oneflow_dir_format();
Format oneflow_external_format();
Format oneflow_file_format();
Format oneflow_graph_format();

}  // namespace ckpt
